"""Lüders' rule on arrays: the numeric semantics of the language.

A pure state is a vector, so its probabilities are sums of squares: never negative, and accurate
however small they are.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from qutip import Qobj

from qcog.errors import InputError
from qcog.language.tree import Answers, Question, build_order_rule, evaluate_question
from qcog.quantum.validation import DOUBLE_EPSILON, HilbertSpace, Matrix, TensorDims, create_qobj


@dataclass(frozen=True, eq=False)
class HilbertModel:
    """A state and a projector for each event.

    Attributes:
        state_array: A unit vector of shape (n,), or a density matrix of shape (n, n).
        projector_arrays: Each event's projector, of shape (n, n).
        dims: The dimensions of the tensor factors, if there are several.
        epsilon: The machine epsilon of the arrays that the model was built from.

    >>> from qcog.language.parser import parse_question
    >>> events = {"A": [[0.5, 0.5], [0.5, 0.5]], "B": np.diag([0, 1])}
    >>> model = HilbertModel.from_inputs([1, 0], events)
    >>> model.compute_probability(parse_question("A then B"))
    0.25
    """

    state_array: Matrix
    projector_arrays: dict[str, Matrix]
    dims: TensorDims = None
    epsilon: float = DOUBLE_EPSILON

    @classmethod
    def from_inputs(cls, state: Any, events: Mapping[str, Any]) -> HilbertModel:
        """Validate a state, (n,) or (n, n), and projectors, (n, n), and build their model."""
        space = HilbertSpace()
        return cls(space.read_state(state), space.read_events(events), space.dims, space.epsilon)

    @property
    def dimension(self) -> int:
        """The dimension of the space."""
        return len(self.state_array)

    @property
    def state(self) -> Qobj:
        """The state, as a QuTiP ket or density matrix."""
        return create_qobj(self.state_array, self.dims)

    @property
    def projectors(self) -> dict[str, Qobj]:
        """The events, as QuTiP operators."""
        arrays = self.projector_arrays
        return {name: create_qobj(array, self.dims) for name, array in arrays.items()}

    def compute_sequence_probability(self, answers: Answers) -> float:
        """Compute the probability of `answers`, in the order in which they were asked."""
        projectors = self._get_projectors(answers)
        return min(compute_sequence_probability(self.state_array, projectors), 1.0)

    def compute_probability(self, question: Question) -> float:
        """Compute the probability of `question`. A condition of probability 0 is an error."""
        conditions = self._get_projectors(question.given)
        if conditions and is_impossible(self.state_array, conditions, self.epsilon):
            raise create_conditional_error(question)
        # Marginals that differ by rounding error alone must not decide an order.
        compute_sequence, tolerance = (
            self.compute_sequence_probability,
            max(1e-14, 8 * self.epsilon),
        )
        is_first = build_order_rule(compute_sequence, tolerance=tolerance)
        return min(evaluate_question(question, compute_sequence, is_first), 1.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the dimension, the state and the projectors, for conversion to JSON."""
        arrays = {"state": self.state_array, "projectors": self.projector_arrays}
        return {"dimension": self.dimension} | arrays

    def _get_projectors(self, answers: Answers) -> list[Matrix]:
        pairs = ((self.projector_arrays[answer.event], answer.affirmed) for answer in answers)
        return [matrix if affirmed else compute_complement(matrix) for matrix, affirmed in pairs]


def apply_projectors(array: Matrix, projectors: Iterable[Matrix]) -> Matrix:
    """Return Pₖ ⋯ P₁ @ array, in the shape of `array`, (n,) or (n, m).

    P₁, ..., Pₖ are `projectors`, each of shape (n, n).
    """
    for projector in projectors:
        array = projector @ array
    return array


def compute_projected_norm(factor: Matrix, projectors: Iterable[Matrix]) -> float:
    """Compute ‖Pₖ ⋯ P₁ T‖², where P₁, ..., Pₖ are `projectors`, each of shape (n, n).

    T is `factor`: a unit vector, (n,), or a factor of the density matrix ρ = TT†, (n, rank).
    """
    projected = apply_projectors(factor, projectors)
    return float(np.vdot(projected, projected).real)


def compute_sequence_probability(state: Matrix, projectors: list[Matrix]) -> float:
    """Compute tr(KρK†), where K = Pₖ ⋯ P₁ is the product of `projectors`, each (n, n).

    ρ is the density matrix of `state`, which has shape (n,) or (n, n).

    >>> a, b = np.diag([1.0, 0.0]), np.full((2, 2), 0.5)
    >>> compute_sequence_probability(np.array([1.0, 0.0]), [b, a])
    0.25
    """
    if state.ndim == 1:
        return compute_projected_norm(state, projectors)
    kraus = apply_projectors(projectors[0], projectors[1:])
    return max(float(np.vdot(kraus, kraus @ state).real), 0.0)


def is_impossible(state: Matrix, projectors: list[Matrix], epsilon: float) -> bool:
    """Return whether a sequence of projectors, each (n, n), has probability 0 within rounding.

    The rounding error scales with the terms that cancelled, so there is no fixed threshold, and
    a prior of 1e-30 can still be conditioned on. `state` has shape (n,) or (n, n).
    """
    magnitude = compute_sequence_probability(np.abs(state), list(map(np.abs, projectors)))
    relative_error = (8 * epsilon) ** 2 if state.ndim == 1 else 8 * epsilon
    return compute_sequence_probability(state, projectors) <= relative_error * magnitude


def compute_complement(projector: Matrix) -> Matrix:
    """Return the identity minus `projector`, for the negated event. Both have shape (n, n)."""
    return np.eye(len(projector)) - projector


def compute_span_projector(vectors: Matrix, *, epsilon: float = DOUBLE_EPSILON) -> Matrix:
    """Return the projector, (n, n), onto the span of the columns of `vectors`, (n, vector).

    >>> compute_span_projector(np.array([[1.0], [1.0]]))
    array([[0.5, 0.5],
           [0.5, 0.5]])
    """
    rank = np.linalg.matrix_rank(vectors, rtol=max(vectors.shape) * epsilon)
    basis = np.linalg.svd(vectors, full_matrices=False).U[:, :rank]
    return np.asarray(basis @ basis.conj().T)


def create_conditional_error(question: Question) -> InputError:
    """Create the error for a `question` whose condition has probability 0."""
    return InputError(f"{question} is undefined in this state: {Question(question.given)} is 0.")
