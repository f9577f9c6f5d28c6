"""Evidence in several steps, which can reach posteriors that no single projection can."""

from dataclasses import dataclass

import numpy as np
lazy from qutip import Qobj

from qcog import display
from qcog.arrays import ComplexArray, FloatArray
from qcog.updating.construction import construct_basis
from qcog.updating.phases import compute_phase
from qcog.updating.request import InfeasibleError, ProjectorRequest


@dataclass(frozen=True, eq=False, repr=False)
class ProjectorSequence:
    """A projector for each step through `distributions`, or the `reason` why there is none.

    `distributions` has shape (step + 1, hypothesis), and each of `bases` (hypothesis, rank).
    `evidence` holds each step's probability, given the steps before it.
    """

    distributions: FloatArray
    bases: tuple[ComplexArray, ...] = ()
    evidence: tuple[float, ...] = ()
    reason: str | None = None

    @property
    def feasible(self) -> bool:
        """Whether every step has a projector."""
        return self.reason is None

    @property
    def joint(self) -> float | None:
        """The probability of all the evidence, in this order."""
        return float(np.prod(self.evidence)) if self.feasible else None

    @property
    def state(self) -> Qobj:
        """The first belief, as a ket."""
        return Qobj(np.sqrt(self.distributions[0]))

    @property
    def projectors(self) -> list[Qobj]:
        """The projectors, in the order in which they act."""
        return [Qobj(basis @ basis.conj().T, isherm=True) for basis in self.bases]

    def __repr__(self) -> str:
        if not self.feasible:
            return f"infeasible   {self.reason}"
        steps = display.format_table(["step", "P(evidence)"], enumerate(self.evidence, start=1))
        return f"feasible   These steps have a joint probability of {self.joint:.6g}.\n{steps}"


def compute_angle(prior: FloatArray, posterior: FloatArray) -> float:
    """Return the angle in radians between √`prior` and √`posterior`, of shape (hypothesis,)."""
    # The chord length keeps a small angle accurate, which arccos does not.
    return float(2 * np.arcsin(np.linalg.norm(np.sqrt(prior) - np.sqrt(posterior)) / 2))


def compute_max_joint(angle: float, step_count: int) -> float:
    """Return cos(angle / n)^(2n), the maximum joint probability of n = `step_count` steps.

    >>> round(compute_max_joint(np.pi / 2, 2), 12)
    0.25
    """
    return float(np.cos(angle / step_count) ** (2 * step_count))


def interpolate_geodesic(
    prior: FloatArray, posterior: FloatArray, step_count: int
) -> list[FloatArray]:
    """Return the path of equal steps on the great circle from √`prior` to √`posterior`.

    It includes both ends and attains `compute_max_joint`. Each array has shape (hypothesis,).
    """
    angle, path = compute_angle(prior, posterior), [prior]
    for fraction in np.arange(1, step_count) / step_count:
        # sin(fraction·angle) / angle, in a form that is defined at angle = 0.
        weights = [
            arc_fraction * np.sinc(arc_fraction * angle / np.pi)
            for arc_fraction in (1 - fraction, fraction)
        ]
        squared_amplitudes = (weights[0] * np.sqrt(prior) + weights[1] * np.sqrt(posterior)) ** 2
        path.append(squared_amplitudes / squared_amplitudes.sum())
    return [*path, posterior]


def construct_sequence(requests: list[ProjectorRequest]) -> ProjectorSequence:
    """Construct a projector for each step, rotated to the phases of the preceding state."""
    distributions = np.array([requests[0].prior, *(request.posterior for request in requests)])
    bases, evidence, state = [], [], np.sqrt(distributions[0]).astype(np.complex128)
    for step_number, request in enumerate(requests, start=1):
        try:
            bases.append(compute_phase(state)[:, np.newaxis] * construct_basis(request))
        except InfeasibleError as error:
            return ProjectorSequence(distributions, reason=f"Step {step_number}. {error}")
        evidence.append(float(abs(np.vdot(bases[-1][:, 0], state)) ** 2))
        state = bases[-1][:, 0]
    return ProjectorSequence(distributions, tuple(bases), tuple(evidence))
