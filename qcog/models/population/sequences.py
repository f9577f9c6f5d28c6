"""Probabilities of answer sequences for several states on shared projectors, with derivatives.

A state is ρ = TT†/tr(TT†) with a free d × r factor T, and by Lüders' rule a sequence has
probability ‖Pₙ…P₁T‖²/‖T‖². The parameters are the entries of every T, then the projectors' angles.
Their leading axes are a batch, so that many starts or resamples are optimized together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.inference import identifiability
from qcog.models.population.matrices import Matrices, compute_adjoint, flatten_matrices
from qcog.models.population.projectors import EvaluatedProjectors, ProjectorParameterization
from qcog.optimize.levenberg_marquardt import split_into_batches

GENERIC_POINT_COUNT = 3
DIFFERENCE_STEP = 1e-5  # central differences then have an error of about 1e-9


@dataclass(frozen=True, eq=False)
class SequenceModel:
    """Several states of at most `rank`, each measured by `sequences` of event indices.

    >>> from qcog.models.population.projectors import build_balanced_assignments
    >>> (assignment,) = build_balanced_assignments({"A": 2, "B": 2}, 2)
    >>> parameterization = ProjectorParameterization.from_assignment(assignment, real=True)
    >>> model = SequenceModel(parameterization, ((0, 2), (2, 0)), 1, rank=1)
    >>> model.predict_probabilities(np.array([1, 0, np.pi / 4])).round(3)
    array([[0.5 , 0.25]])
    """

    parameterization: ProjectorParameterization
    sequences: tuple[tuple[int, ...], ...]
    state_count: int
    rank: int

    @property
    def dimension(self) -> int:
        """The dimension d of the space."""
        return self.parameterization.dimension

    @property
    def state_size(self) -> int:
        """The number of parameters of one state."""
        return self.dimension * self.rank * (1 if self.parameterization.real else 2)

    @property
    def block_size(self) -> int:
        """The number of parameters on which one state's probabilities depend."""
        return self.state_size + self.parameterization.angle_count

    @property
    def size(self) -> int:
        """The number of parameters, including those that only select a gauge."""
        return self.state_count * self.state_size + self.parameterization.angle_count

    @property
    def elements_per_point(self) -> int:
        """The approximate number of array elements for the Jacobian and Hessian at one point."""
        elements_per_sequence = 8 * len(self.step_events) * self.dimension**2 + 3 * self.block_size
        return self.state_count * (
            len(self.sequences) * elements_per_sequence + 8 * self.block_size**2
        )

    @cached_property
    def step_events(self) -> IndexArray:
        """Shape (step, sequence). A short sequence repeats its last event, because PP = P."""
        length = max(map(len, self.sequences))
        return np.array([steps + steps[-1:] * (length - len(steps)) for steps in self.sequences]).T

    @cached_property
    def block_crossings(self) -> FloatArray:
        """Shape (block, step, sequence): +1 where a sequence leaves a block, -1 where it enters."""
        incidence = self.parameterization.block_incidence
        return -np.diff(incidence[:, self.step_events], axis=1, prepend=0)

    @cached_property
    def reference_effects(self) -> Matrices:
        """Shape (sequence, d, d): E = K†K with K = Pₙ…P₁ at zero angles, so that p = tr(Eρ)."""
        projector_product = self.parameterization.reference_projectors[self.step_events[0]]
        for events in self.step_events[1:]:
            projector_product = (
                self.parameterization.reference_projectors[events] @ projector_product
            )
        return np.asarray(compute_adjoint(projector_product) @ projector_product)

    def draw_parameters(self, rng: np.random.Generator, *batch_shape: int) -> FloatArray:
        """Draw the parameters, (*batch_shape, parameter), of random states and projectors."""
        return self.normalize_factors(rng.standard_normal((*batch_shape, self.size)))

    def split_parameters(self, parameters: FloatArray) -> tuple[Matrices, FloatArray]:
        """Split (..., parameter) into unnormalized factors, (..., state, d, rank), and angles."""
        entries, angles = np.split(parameters, [self.state_count * self.state_size], axis=-1)
        factors = np.ascontiguousarray(entries, float).view(self.parameterization.dtype)
        shape = *angles.shape[:-1], self.state_count, self.dimension, self.rank
        return factors.reshape(shape), angles

    def join_parameters(self, factors: Matrices, angles: FloatArray) -> FloatArray:
        """Join `factors`, (..., state, d, rank), and `angles`, (..., angle), to (..., parameter).

        This inverts `split_parameters`. Factors of a lower rank are padded with zeros.
        """
        padded_factors = np.zeros((*factors.shape[:-1], self.rank), self.parameterization.dtype)
        padded_factors[..., : factors.shape[-1]] = factors
        shape = *angles.shape[:-1], self.state_count * self.state_size
        return np.concatenate([flatten_matrices(padded_factors).reshape(shape), angles], axis=-1)

    def normalize_factors(self, parameters: FloatArray) -> FloatArray:
        """Rescale `parameters`, (..., parameter), to ‖T‖ = 1, which gives all of them one scale."""
        factors, angles = self.split_parameters(parameters)
        return self.join_parameters(factors / _compute_norms(factors), angles)

    def predict_probabilities(self, parameters: FloatArray) -> FloatArray:
        """Map (..., parameter) to probabilities, (..., state, sequence), in bounded memory."""
        points = parameters.reshape(-1, self.size)
        elements_per_step = 2 * self.dimension * (self.state_count * self.rank + self.dimension)
        probabilities = np.empty((len(points), self.state_count, len(self.sequences)))
        for batch in split_into_batches(len(points), self.step_events.size * elements_per_step):
            probabilities[batch] = self.compute_prediction(points[batch]).probabilities
        return probabilities.reshape(*parameters.shape[:-1], *probabilities.shape[1:])

    def compute_prediction(self, parameters: FloatArray) -> Prediction:
        """Compute the states and projectors at `parameters`, of shape (..., parameter)."""
        factors, angles = self.split_parameters(parameters)
        norms = _compute_norms(factors)
        projectors = self.parameterization.evaluate_projectors(angles)
        return Prediction(self, factors / norms, norms, projectors)

    def draw_generic_points(self) -> FloatArray:
        """Draw parameters, (point, parameter). The seed is fixed and does not affect the rank."""
        return self.draw_parameters(np.random.default_rng(0), GENERIC_POINT_COUNT)

    def count_parameters(self, is_observed: BoolArray) -> int:
        """Return the Jacobian's rank on the cells where `is_observed`, (state, sequence)."""
        return identifiability.compute_rank(self._compute_generic_jacobians(is_observed))

    def find_identified(
        self, compute_quantities: Callable[[FloatArray], FloatArray], is_observed: BoolArray
    ) -> BoolArray:
        """Return a mask, (...), of the quantities that the observed cells identify locally.

        `compute_quantities` maps (batch, parameter) to (batch, ...). `is_observed` is
        (state, sequence).
        """
        steps, points = np.full(self.size, DIFFERENCE_STEP), self.draw_generic_points()
        differentiate = partial(identifiability.compute_jacobian, compute_quantities)
        gradients = np.array([differentiate(point, steps) for point in points])
        rows = gradients.reshape(len(points), -1, self.size)
        jacobians = self._compute_generic_jacobians(is_observed)
        mask = identifiability.find_identified_quantities(jacobians, rows)
        return mask.reshape(gradients.shape[1:-1])

    def _compute_generic_jacobians(self, is_observed: BoolArray) -> FloatArray:
        """Return Jacobians, (point, cell, parameter), where `is_observed`, (state, sequence)."""
        prediction = self.compute_prediction(self.draw_generic_points())
        return prediction.compute_jacobian()[:, is_observed]


@dataclass(frozen=True)
class Prediction:
    """A model at some parameters. `factors`, (..., state, d, rank), are divided by `norms`."""

    model: SequenceModel
    factors: Matrices
    norms: FloatArray
    evaluated_projectors: EvaluatedProjectors

    @property
    def densities(self) -> Matrices:
        """The density matrices, of shape (..., state, d, d)."""
        return self.factors @ compute_adjoint(self.factors)

    @property
    def projectors(self) -> Matrices:
        """The projectors, of shape (..., event, d, d)."""
        return self.evaluated_projectors.projectors

    @cached_property
    def probabilities(self) -> FloatArray:
        """The probabilities, of shape (..., state, sequence)."""
        if not self.model.parameterization.angle_count:
            effects = flatten_matrices(self.model.reference_effects)
            return np.maximum(flatten_matrices(self.densities) @ effects.T, 0)
        amplitudes = flatten_matrices(self._split_states(self._forward_vectors[-1]))
        return np.asarray(np.vecdot(amplitudes, amplitudes))

    def compute_state_gradient(self, factor_gradient: Matrices) -> FloatArray:
        """Convert `factor_gradient`, (..., state, d, rank), to a real (..., state, parameter).

        `factor_gradient` is the gradient with respect to `factors`, stored as Re + i Im.
        """
        unit_factors, gradient = flatten_matrices(self.factors), flatten_matrices(factor_gradient)
        tangential_gradient = gradient - unit_factors * np.vecdot(unit_factors, gradient)[..., None]
        return np.asarray(tangential_gradient / self.norms[..., 0])

    def compute_jacobian(self) -> FloatArray:
        """Return ∂probabilities/∂parameters, of shape (..., state, sequence, parameter)."""
        model, state_size = self.model, self.model.state_size
        jacobian = np.zeros((*self.compact_jacobian.shape[:-1], model.size))
        jacobian[..., model.state_count * state_size :] = self.compact_jacobian[..., state_size:]
        for state in range(model.state_count):
            columns = slice(state * state_size, (state + 1) * state_size)
            jacobian[..., state, :, columns] = self.compact_jacobian[..., state, :, :state_size]
        return jacobian

    @cached_property
    def compact_jacobian(self) -> FloatArray:
        """The nonzero Jacobian blocks, (..., state, sequence, state parameter + angle)."""
        model = self.model
        if model.parameterization.angle_count:
            backward_vectors = [
                self._split_states(vectors) for vectors in self._compute_backward_vectors()
            ]
        else:
            rows = model.reference_effects.reshape(-1, model.dimension)
            backward_vectors = [
                (rows @ self.factors).reshape(*self.probabilities.shape, -1, model.rank)
            ]
        radial_gradient = (
            self.probabilities[..., None] * flatten_matrices(self.factors)[..., None, :]
        )
        columns = [(flatten_matrices(backward_vectors[0]) - radial_gradient) * (2 / self.norms)]
        if tangents := self.evaluated_projectors.compute_tangents():
            outer_products = [
                flatten_matrices(
                    backward_vector @ compute_adjoint(self._split_states(forward_vector))
                )
                for backward_vector, forward_vector in zip(
                    backward_vectors, self._forward_vectors[:-1], strict=True
                )
            ]
            for block, block_tangents in tangents.items():
                weights = 2 * model.block_crossings[block, ..., None]
                gradient = sum(map(np.multiply, weights, outer_products, strict=True))
                columns.append(gradient @ flatten_matrices(block_tangents).mT[..., None, :, :])
        return np.concatenate(columns, axis=-1)

    @cached_property
    def _step_projectors(self) -> list[Matrices]:
        return [self.projectors[..., events, :, :] for events in self.model.step_events]

    @cached_property
    def _forward_vectors(self) -> list[Matrices]:
        """Vₜ = Pₜ…P₁T for t = 0…n, each of shape (..., sequence, d, state × rank)."""
        columns = self.factors.swapaxes(-3, -2)
        vectors = [columns.reshape(*columns.shape[:-3], 1, columns.shape[-3], -1)]
        for projectors in self._step_projectors:
            vectors.append(projectors @ vectors[-1])
        return vectors

    def _compute_backward_vectors(self) -> list[Matrices]:
        """Return ½ ∂p/∂Vₜ = Pₜ₊₁…PₙVₙ for t = 0…n - 1, each with the shape of Vₙ."""
        vectors = [self._forward_vectors[-1]]
        for projectors in reversed(self._step_projectors[:-1]):
            vectors.append(projectors @ vectors[-1])
        return vectors[::-1]

    def _split_states(self, vectors: Matrices) -> Matrices:
        """Reshape (..., sequence, d, state × rank) to (..., state, sequence, d, rank)."""
        vectors_by_state = vectors.reshape(
            *vectors.shape[:-1], self.model.state_count, self.model.rank
        )
        return vectors_by_state.swapaxes(-2, -3).swapaxes(-3, -4)


def _compute_norms(factors: Matrices) -> FloatArray:
    """Return the Frobenius norms, (..., 1, 1), of `factors`, (..., d, rank)."""
    entries = flatten_matrices(factors)
    return np.asarray(np.sqrt(np.vecdot(entries, entries))[..., None, None])
