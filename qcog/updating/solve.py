"""The full result of one request: a projector or the reason for none, and the classical rules."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qcog import limits
from qcog.arrays import ComplexArray
from qcog.updating.bounds import compute_evidence_range, is_within
from qcog.updating.construction import construct_basis, expand_hypotheses
from qcog.updating.mixed import construct_for_mixture
from qcog.updating.phases import compute_phase
from qcog.updating.request import InfeasibleError, ProjectorRequest
from qcog.updating.result import EvidenceProjector
from qcog.updating.rules import ShaferGroup, evaluate_rules
from qcog.updating.sequences import compute_angle, compute_max_joint
lazy from qcog.updating.exact import ExactSolver

MAX_ERROR = 1e-10


def solve_request(
    request: ProjectorRequest,
    *,
    factor: ComplexArray | None = None,
    exact_solver: ExactSolver | None = None,
    group: ShaferGroup | None = None,
    rng: np.random.Generator | None = None,
    is_from_table: bool = False,
) -> EvidenceProjector:
    """Solve `request`, and evaluate the classical rules on it.

    Args:
        request: The update and its constraints.
        factor: T, of shape (hypothesis, rank), for the prior state TT†. By default the state is √p.
        exact_solver: The same request in exact arithmetic, whose verdict takes precedence.
        group: The group for Shafer's and Dempster's rules, if they are to be evaluated.
        rng: The source of a random solution. By default the closed form is used.
        is_from_table: Whether the request holds the means of a table.
    """
    # A remedy names an option only if that option is compatible with the other constraints.
    accepts_options = factor is None and not is_from_table and not exact_solver
    if factor is None:
        factor = np.sqrt(expand_hypotheses(request).prior)[:, np.newaxis].astype(np.complex128)
    low, high = map(float, compute_evidence_range(request.prior, request.posterior))
    if request.hypothesis_ranks and request.hypothesis_ranks[np.argmax(request.overlaps)] > 1:
        low = 0.0
    is_pure, exact_form, notes = factor.shape[1] == 1, None, []
    if is_pure or not high:
        outcome = try_construction(request, rng)
    else:
        (low, high), outcome, converged = construct_for_mixture(request, factor)
        notes.append(
            "For a mixed state the range is what a search found at rank 1; more may exist."
        )
        if not converged:
            notes.append("The search stopped at its iteration limit before it converged.")
    if exact_solver:
        exact_form, exact_outcome = exact_solver.solve_request()
        # Where both are infeasible, the floating-point reason is the one that names the bound.
        if isinstance(outcome, np.ndarray) or isinstance(exact_outcome, np.ndarray):
            outcome = exact_outcome
    result = EvidenceProjector(
        request=request,
        factor=factor,
        evidence_range=(low, high) if high else None,
        rivals=evaluate_rules(request, group),
        exact=exact_form,
        notes=tuple(notes),
    )
    if isinstance(outcome, InfeasibleError):
        accepts_ranks = accepts_options and not (request.reverse or request.real)
        remedies = tuple(_suggest_relaxations(request, accepts_ranks)) if is_pure else ()
        return replace(result, reason=str(outcome), decided=outcome.is_decided, remedies=remedies)
    result = replace(result, basis=compute_phase(factor) * outcome if is_pure else outcome)
    if result.error and not result.error <= MAX_ERROR:
        accepts_exact = accepts_options and not (rng or request.hypothesis_ranks)
        accepts_exact &= len(request.prior) <= limits.EXACT_HYPOTHESES
        notes.append(
            "P(evidence) is so near 0 or 1 that floating point meets the request only to "
            f"{result.error:.1g}.{' Use --exact for an exact projector.' * accepts_exact}"
        )
    return replace(result, notes=tuple(notes))


def try_construction(
    request: ProjectorRequest, rng: np.random.Generator | None = None
) -> ComplexArray | InfeasibleError:
    """Return a projector's basis, (dimension, rank), or the error instead of raising it."""
    try:
        return construct_basis(request, rng)
    except InfeasibleError as error:
        return error


def _suggest_relaxations(request: ProjectorRequest, accepts_ranks: bool) -> Iterator[str]:
    """Yield model extensions that attain the requested P(evidence), or constraints to remove."""
    request = expand_hypotheses(request)
    low, high = map(float, compute_evidence_range(request.prior, request.posterior))
    evidence = request.evidence
    if high > 0 and is_within(high if evidence is None else evidence, low, high):
        if request.reverse:
            yield from _suggest_dropped_constraints(request)
    elif evidence is None:
        yield "One unlisted hypothesis, with weight u before and w after, gives P(evidence) = u·w."
        yield "Two pieces of evidence in turn give it, with a joint probability of up to 0.25."
    elif 0 < evidence < low:
        name = request.hypotheses[int(np.argmax(request.overlaps))]
        option = " (--hypothesis-ranks)" if accepts_ranks else ""
        yield f"A second dimension for {name}{option} gives any lower P(evidence)."
        yield "So does one unlisted hypothesis, or two pieces of evidence in turn."
    elif 0 < evidence < 1:
        weight = (math.sqrt(evidence) - math.sqrt(high)) / (1 - math.sqrt(high))
        yield (
            f"One unlisted hypothesis that holds {weight:.6g} of belief, before and after, "
            "gives it."
        )
        angle = compute_angle(request.prior, request.posterior)
        # cos(x) ≤ exp(-x²/2) gives a step count that is too small by at most two.
        min_step_count = max(2, math.floor(angle**2 / -math.log(evidence)))
        for step_count in range(min_step_count, min_step_count + 3):
            if (joint_probability := compute_max_joint(angle, step_count)) >= evidence - 1e-13:
                break
        yield (
            f"{'Two' if step_count == 2 else f'{step_count:,}'} pieces of evidence in turn give "
            f"it, with a joint probability of up to {joint_probability:.6g}."
        )


def _suggest_dropped_constraints(request: ProjectorRequest) -> Iterator[str]:
    """Yield a message for each constraint, rank or P(evidence), whose removal gives a solution."""
    basis = try_construction(replace(request, rank=None))
    if request.rank and isinstance(basis, np.ndarray):
        yield f"A projector of rank {basis.shape[1]} gives all of it."
    basis = try_construction(replace(request, evidence=None))
    if request.evidence is not None and isinstance(basis, np.ndarray):
        evidence = np.linalg.norm(np.sqrt(request.prior) @ basis) ** 2
        yield f"Without --evidence, the rest is met at P(evidence) = {evidence:.6g}."
