"""The belief models of a latent class: the quantum model and its three baselines.

Each class has `local` parameters, of shape (..., class, local), and all classes have the same
`shared` parameters, of shape (..., shared). Leading axes are a batch of starts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np

from qcog import limits
from qcog.arrays import FloatArray
from qcog.errors import InputError
from qcog.language.tree import Literal
from qcog.models.population import projectors
from qcog.models.population.matrices import Matrices
from qcog.models.population.projectors import ProjectorParameterization, QuestionPairs
from qcog.models.population.sequences import SequenceModel
from qcog.models.rating_mixture.design import GATE_WIDTH, Formulas

_MIN_DIMENSION_FOR_COMMUTING_START = 5


@dataclass(frozen=True, eq=False)
class BeliefModel(ABC):
    """A map from parameters to each class's probability of each of the `formulas`."""

    name: ClassVar[str]
    is_classical: ClassVar[bool] = False
    is_saturated: ClassVar[bool] = False  # whether every cell has a free probability
    formulas: Formulas

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """The numbers of local and of shared parameters."""

    @property
    def elements_per_class(self) -> int:
        """The approximate number of array elements for the Jacobian and Hessian of one class."""
        column_count = 3 * sum(self.sizes)
        return (len(self.formulas) + column_count) * (len(self.formulas.sequences) + column_count)

    @property
    def start_model(self) -> BeliefModel | None:
        """A simpler model whose fitted classes are an additional start for this one, if any."""
        return None

    @abstractmethod
    def linearize_probabilities(
        self, local: FloatArray, shared: FloatArray, gate_width: float = GATE_WIDTH
    ) -> tuple[FloatArray, FloatArray]:
        """Evaluate the model at `local`, (..., class, local), and `shared`, (..., shared).

        Returns:
            The probabilities, (..., class, cell), and their Jacobian,
            (..., class, cell, local + shared).
        """

    def predict_probabilities(self, local: FloatArray, shared: FloatArray) -> FloatArray:
        """Map `local`, (..., class, local), and `shared`, (..., shared), to (..., class, cell)."""
        return self.linearize_probabilities(local, shared)[0]

    def fix_shared_parameters(self, shared: FloatArray) -> BeliefModel:
        """Return this model with its shared parameters fixed at `shared`, of shape (shared,)."""
        return self

    def normalize_parameters(self, local: FloatArray) -> FloatArray:
        """Rescale `local`, (..., class, local), to order 1, with unchanged probabilities."""
        return local


class UnconstrainedModel(BeliefModel):
    """A free probability sin²θ for each cell."""

    name = "unconstrained"
    is_saturated = True

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.formulas), 0

    def linearize_probabilities(
        self, local: FloatArray, shared: FloatArray, gate_width: float = GATE_WIDTH
    ) -> tuple[FloatArray, FloatArray]:
        return np.sin(local) ** 2, np.sin(2 * local)[..., None] * np.eye(local.shape[-1])


class CommutingModel(BeliefModel):
    """One joint distribution, the squares of the parameters, for each set of linked events."""

    name = "commuting"
    is_classical = True

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._indicators[0]), 0

    def linearize_probabilities(
        self, local: FloatArray, shared: FloatArray, gate_width: float = GATE_WIDTH
    ) -> tuple[FloatArray, FloatArray]:
        sequences, sequence_jacobian = self._linearize_sequences(local)
        probabilities, jacobian = self.formulas.linearize_probabilities(sequences, gate_width)
        return probabilities, jacobian @ sequence_jacobian

    def _linearize_sequences(self, amplitudes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map (..., joint answer) to probabilities, (..., sequence), and their Jacobian."""
        is_true, is_linked = self._indicators
        totals = amplitudes**2 @ is_linked
        probabilities = amplitudes**2 @ is_true / totals
        jacobian = (is_true.T - probabilities[..., None] * is_linked.T) / totals[..., None]
        return probabilities, 2 * amplitudes[..., None, :] * jacobian

    @cached_property
    def _indicators(self) -> tuple[FloatArray, FloatArray]:
        """Shape (joint answer, sequence): whether the sequence is true, and uses those events."""
        is_true, is_linked, sequences = [], [], self.formulas.sequences
        for events in self.formulas.linked_events:
            for joint_answer in product((False, True), repeat=len(events)):
                true_literals = set(map(Literal, events, joint_answer, strict=True))
                is_true.append([true_literals.issuperset(sequence) for sequence in sequences])
                is_linked.append([sequence[0].event in events for sequence in sequences])
        return np.array(is_true, dtype=float), np.array(is_linked, dtype=float)


class AveragingModel(CommutingModel):
    """The commuting model with `linearize_averaging` applied. Its angle is the last parameter."""

    name = "averaging"

    @property
    def sizes(self) -> tuple[int, int]:
        return super().sizes[0] + 1, 0

    def linearize_probabilities(
        self, local: FloatArray, shared: FloatArray, gate_width: float = GATE_WIDTH
    ) -> tuple[FloatArray, FloatArray]:
        sequences, jacobian = self._linearize_sequences(local[..., :-1])
        return linearize_averaging(self.formulas, sequences, jacobian, local[..., -1:], gate_width)


def linearize_averaging(
    formulas: Formulas,
    sequences: FloatArray,
    sequence_jacobian: FloatArray,
    angle: FloatArray,
    gate_width: float,
) -> tuple[FloatArray, FloatArray]:
    """Compute each compound as (1 - h) P(X and Y) + h (P(X) + P(Y))/2, with h = sin²(angle).

    X and Y are the operands of the compound question, and h is the averaging weight.
    `sequences` holds probabilities, (..., sequence), `sequence_jacobian` is
    (..., sequence, parameter) and `angle` is (..., 1).

    Returns:
        The probabilities, (..., cell), and their Jacobian, whose last column is the angle's.
    """
    joint_probabilities, joint_jacobian = formulas.linearize_probabilities(sequences, gate_width)
    mean_jacobian = np.eye(len(formulas.sequences))[formulas.terms[-2:]].mean(axis=0)
    mean_jacobian *= formulas.signs[:, None]
    shift = (
        formulas.is_complement + sequences @ mean_jacobian.T - joint_probabilities
    ) * formulas.is_compound
    averaging_weight = np.sin(angle) ** 2 * formulas.is_compound
    jacobian = joint_jacobian + averaging_weight[..., None] * (mean_jacobian - joint_jacobian)
    angle_column = (shift * np.sin(2 * angle))[..., None]
    return joint_probabilities + averaging_weight * shift, np.concatenate(
        [jacobian @ sequence_jacobian, angle_column], axis=-1
    )


@dataclass(frozen=True, eq=False)
class QuantumModel(BeliefModel):
    """A pure state for each class, on shared projectors. Answer 0 affirms an event."""

    name = "quantum"
    parameterization: ProjectorParameterization

    @property
    def sizes(self) -> tuple[int, int]:
        return self.build_sequence_model(1).state_size, self.parameterization.angle_count

    @property
    def start_model(self) -> BeliefModel | None:
        # A large space contains the commuting model, exactly or nearly.
        is_large = self.parameterization.dimension >= _MIN_DIMENSION_FOR_COMMUTING_START
        return CommutingModel(self.formulas) if is_large and _allows_joint(self.formulas) else None

    def build_sequence_model(self, class_count: int) -> SequenceModel:
        """Build the model of the answer sequences that the formulas use."""
        return SequenceModel(self.parameterization, self._event_indices, class_count, rank=1)

    def compute_states(self, local: FloatArray) -> Matrices:
        """Map `local`, (..., class, local), to unit state vectors, (..., class, d)."""
        states = np.ascontiguousarray(self.normalize_parameters(local))
        return states.view(self.parameterization.dtype)

    def predict_probabilities(self, local: FloatArray, shared: FloatArray) -> FloatArray:
        model, points = self.build_sequence_model(local.shape[-2]), join_parameters(local, shared)
        return self.formulas.compute_probabilities(model.predict_probabilities(points))

    def linearize_probabilities(
        self, local: FloatArray, shared: FloatArray, gate_width: float = GATE_WIDTH
    ) -> tuple[FloatArray, FloatArray]:
        model, points = self.build_sequence_model(local.shape[-2]), join_parameters(local, shared)
        prediction = model.compute_prediction(points)
        values, formula_jacobian = self.formulas.linearize_probabilities(
            prediction.probabilities, gate_width
        )
        return values, formula_jacobian @ prediction.compact_jacobian

    def fix_shared_parameters(self, shared: FloatArray) -> QuantumModel:
        return QuantumModel(self.formulas, self.parameterization.fix_angles(shared))

    def normalize_parameters(self, local: FloatArray) -> FloatArray:
        return np.asarray(local / np.linalg.norm(local, axis=-1, keepdims=True))

    @cached_property
    def _event_indices(self) -> tuple[tuple[int, ...], ...]:
        get_index, sequences = self.parameterization.get_event_index, self.formulas.sequences
        return tuple(
            tuple(get_index(literal.event, not literal.affirmed) for literal in sequence)
            for sequence in sequences
        )


BASELINES: tuple[type[BeliefModel], ...] = (CommutingModel, AveragingModel, UnconstrainedModel)
CLASSICAL_MODEL_NAMES = frozenset(model.name for model in BASELINES if model.is_classical)


def build_baselines(formulas: Formulas) -> list[BeliefModel]:
    """Build the baselines, without the classical ones if their joint distribution is too large."""
    allows_joint = _allows_joint(formulas)
    return [model(formulas) for model in BASELINES if allows_joint or not model.is_classical]


def _allows_joint(formulas: Formulas) -> bool:
    """Return whether the joint distribution of each set of linked events is within the limit."""
    return max(map(len, formulas.linked_events)) <= limits.LINKED_EVENTS


def join_parameters(local: FloatArray, shared: FloatArray) -> FloatArray:
    """Join `local`, (..., class, local), and `shared`, (..., shared), to (..., parameter)."""
    return np.concatenate([local.reshape(*local.shape[:-2], -1), shared], axis=-1)


def build_parameterization(
    events: Sequence[str], dimension: int, *, real: bool = False, commute: QuestionPairs = ()
) -> ProjectorParameterization:
    """Build free projectors whose rank is half of `dimension`, rounded up."""
    assignments = projectors.build_balanced_assignments(
        dict.fromkeys(events, 2), dimension, commute
    )
    if not assignments:
        raise InputError(
            "--dimension must give each joint answer of the --commute events a basis vector, "
            f"found {dimension}. Raise --dimension to a larger power of 2, or remove a pair."
        )
    return ProjectorParameterization.from_assignment(assignments[0], real=real)
