"""One evidence projector for a mixed state, or for participants who each have a pure state."""

from dataclasses import dataclass

import numpy as np
lazy from qutip import Qobj
lazy from scipy.optimize import root_scalar

from qcog.arrays import ComplexArray, FloatArray
from qcog.optimize.result import LocalMinima, OptimizationResult
from qcog.quantum.validation import DOUBLE_EPSILON, HilbertSpace, TensorDims, create_qobj
from qcog.updating.bounds import Interval, compute_evidence_range, is_within
from qcog.updating.phases import compute_phase
from qcog.updating.request import InfeasibleError, ProjectorRequest, UndecidedError, format_distinct

START_COUNT, ITERATION_COUNT = 16, 300


@dataclass(frozen=True, eq=False)
class GroupUpdate:
    """The effect of one projector on several participants, with three different summaries.

    Attributes:
        evidence: Each participant's P(evidence), of shape (participant,).
        posteriors: Their posteriors, of shape (participant, hypothesis).
        mean: The mean posterior, as observed if every participant receives the evidence.
        pooled: The diagonal of FρF / tr(Fρ), or mean + Cov(evidence, posterior) / mean(evidence).
        of_mean: The posterior of the pure state whose prior is the mean prior.
    """

    evidence: FloatArray
    posteriors: FloatArray
    mean: FloatArray
    pooled: FloatArray
    of_mean: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class SharedProjector:
    """Whether one projector gives every update. `feasible` is None if the test is inconclusive.

    `ranks` are the minimum and maximum feasible rank, and `evidence` has shape (participant,).
    """

    feasible: bool | None
    reason: str | None = None
    matrix: ComplexArray | None = None
    ranks: tuple[int, int] | None = None
    evidence: FloatArray | None = None
    dims: TensorDims = None

    @property
    def projector(self) -> Qobj | None:
        """The shared projector of least rank."""
        return None if self.matrix is None else create_qobj(self.matrix, self.dims, isherm=True)

    def __repr__(self) -> str:
        if self.ranks is None:
            return f"{'unknown' if self.feasible is None else 'infeasible'}   {self.reason}"
        low, high = self.ranks
        ranks = f"rank {low}" if low == high else f"any rank from {low} to {high}"
        return f"feasible   One projector, of {ranks}, gives every person's update."


def update_group(
    states: ComplexArray,
    projector: ComplexArray,
    weights: FloatArray,
    epsilon: float = DOUBLE_EPSILON,
) -> GroupUpdate:
    """Apply Lüders' rule to each state. If P(evidence) is 0, the posterior equals the prior.

    Args:
        states: Unit vectors, of shape (participant, hypothesis).
        projector: The evidence, of shape (hypothesis, hypothesis).
        weights: Weights that sum to 1, of shape (participant,).
        epsilon: The machine epsilon of the inputs.

    Returns:
        Each participant's P(evidence) and posterior, and the three aggregate posteriors.
    """
    priors = np.abs(states) ** 2
    priors = np.vstack([priors, weights @ priors])
    states = np.vstack([states, np.sqrt(priors[-1])])
    joint_probabilities = np.abs(states @ projector.T) ** 2
    # A P(evidence) within the cancellation error of the matrix product is set to 0.
    rounding_error = np.sum((8 * epsilon * np.abs(states) @ np.abs(projector.T)) ** 2, axis=1)
    joint_probabilities[joint_probabilities.sum(axis=1) <= rounding_error] = 0
    evidence = joint_probabilities.sum(axis=1, keepdims=True)
    posteriors = np.divide(joint_probabilities, evidence, out=priors, where=evidence > 1e-30)
    mean_posterior, pooled_posterior = weights @ posteriors[:-1], weights @ joint_probabilities[:-1]
    pooled_posterior = (
        pooled_posterior / pooled_posterior.sum()
        if pooled_posterior.sum() > 1e-30
        else mean_posterior
    )
    return GroupUpdate(
        evidence[:-1, 0], posteriors[:-1], mean_posterior, pooled_posterior, posteriors[-1]
    )


def find_shared_projector(
    priors: ComplexArray, posteriors: ComplexArray, space: HilbertSpace, *, has_phases: bool
) -> SharedProjector:
    """Test whether one projector F maps each row ψ_j of `priors` to row φ_j of `posteriors`.

    Both arrays have shape (participant, hypothesis). The result holds F, or the failure's reason.
    Fψ_j must be u_j = <φ_j|ψ_j> φ_j, so F fixes every u_j and annihilates every v_j = ψ_j - u_j.
    That is possible exactly when no u_j is 0 and each is orthogonal to every v_l. Unless
    `has_phases`, the phases were assumed, and a failure is inconclusive.
    """
    overlaps = np.sum(posteriors.conj() * priors, axis=1)
    if not overlaps.all() or (has_phases and np.abs(overlaps).min() < 4.5 * space.epsilon):
        participant_number = np.argmin(np.abs(overlaps)) + 1
        return SharedProjector(
            False, f"Person {participant_number}'s posterior is orthogonal to their prior."
        )
    residuals = priors - overlaps[:, np.newaxis] * posteriors
    basis, singular_values, _ = np.linalg.svd(posteriors.T, full_matrices=False)
    basis = basis[:, singular_values > space.tolerance]
    errors = np.linalg.norm(residuals @ basis.conj(), axis=1)
    if errors.max() > 10 * space.tolerance:
        reason = (
            f"What person {np.argmax(errors) + 1} discards is not orthogonal to the posteriors "
            f"(overlap {errors.max():.3g})."
        )
        reason += "" if has_phases else " Other phases than all positive ones may still work."
        return SharedProjector(False if has_phases else None, reason)
    ranks = basis.shape[1], len(basis) - int(np.linalg.matrix_rank(residuals, space.tolerance))
    evidence = np.abs(overlaps) ** 2
    return SharedProjector(True, None, basis @ basis.conj().T, ranks, evidence, space.dims)


def construct_for_mixture(
    request: ProjectorRequest, factor: ComplexArray
) -> tuple[Interval, ComplexArray | InfeasibleError, bool]:
    """Search for a projector of rank one for the mixed prior ρ = TT†.

    F = φφ† gives the posterior |φ|² whatever the state, with r = <φ|ρ|φ>. The least and greatest r
    are searched over the phases of φ, and any value between them lies on the path that joins the
    two. Only r ≤ B² is known to be necessary, so a request outside that range is undecided.

    Args:
        request: The update.
        factor: T, of shape (hypothesis, rank of ρ).

    Returns:
        The range of r that was found; φ, of shape (hypothesis, 1), or the error; and whether the
        searches for both ends of the range converged.
    """
    weighted_factor = np.sqrt(request.posterior)[:, np.newaxis] * factor
    minimum, maximum = (_optimize_phases(weighted_factor, sign) for sign in (1, -1))
    converged = minimum.converged and maximum.converged

    def interpolate_phases(fraction: float) -> ComplexArray:
        return np.exp(1j * (minimum.values + fraction * (maximum.values - minimum.values)))

    def compute_evidence(fraction: float) -> float:
        return float(np.sum(np.abs(interpolate_phases(fraction).conj() @ weighted_factor) ** 2))

    low, high = compute_evidence(0), compute_evidence(1)
    low = low if low > 1e-13 * high else 0.0
    target_evidence = high if request.evidence is None else request.evidence
    if not is_within(target_evidence, low, high):
        max_evidence = float(compute_evidence_range(request.prior, request.posterior)[1])
        evidence_text, *bound_texts = format_distinct(target_evidence, low, high, max_evidence)
        error = InfeasibleError(
            f"No projector gives this update with P(evidence) = {evidence_text}: for any state "
            f"with this prior it must be above 0 and at most {bound_texts[2]}."
        )
        if is_within(target_evidence, 0.0, max_evidence):
            error = UndecidedError(
                f"No projector was found with P(evidence) = {evidence_text}. For this mixed state "
                f"those of rank 1 reach from {bound_texts[0]} to {bound_texts[1]}, and a higher "
                "rank may reach further."
            )
        return (low, high), error, converged
    fraction, target_evidence = 1.0, max(target_evidence, compute_evidence(0))
    if target_evidence < high:
        solution = root_scalar(
            lambda path_fraction: compute_evidence(path_fraction) - target_evidence,
            bracket=(0, 1),
            xtol=1e-15,
        )
        fraction, converged = solution.root, converged and solution.converged
    phi = np.sqrt(request.posterior) * interpolate_phases(fraction)
    return (low, high), phi[:, np.newaxis], converged


def _optimize_phases(weighted_factor: ComplexArray, sign: int) -> OptimizationResult:
    """Minimise `sign`·‖W†u‖² over phases u by the projected power method, from several starts.

    W is `weighted_factor`, of shape (hypothesis, rank). The result's values, of shape
    (hypothesis,), are the angles of u relative to its first entry.
    """
    shift = np.linalg.norm(weighted_factor, 2) ** 2 if sign > 0 else 0.0
    phases = np.exp(
        2j * np.pi * np.random.default_rng(0).random((len(weighted_factor), START_COUNT))
    )
    for _ in range(ITERATION_COUNT):
        gradient = weighted_factor @ (weighted_factor.conj().T @ phases)
        previous_phases, phases = phases, compute_phase(shift * phases - sign * gradient)
    previous_losses, losses = sign * (
        abs(weighted_factor.conj().T @ [previous_phases, phases]) ** 2
    ).sum(1)
    converged, angles = np.abs(losses - previous_losses) < 1e-9, np.angle(phases / phases[0]).T
    return LocalMinima(angles, losses, converged, START_COUNT * ITERATION_COUNT).select_best()
