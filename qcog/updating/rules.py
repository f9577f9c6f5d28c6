"""Classical updating rules, and whether each could have produced an observed update.

The prior is p, the posterior q, P(evidence) is r, and there are m hypotheses. The likelihoods are
l, and z is a rule's mixing weight.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qcog.arrays import BoolArray, FloatArray
from qcog.display import format_list
from qcog.updating.bounds import compute_bayes_limit, is_lifted, is_within
from qcog.updating.request import ProjectorRequest, format_distinct

TOLERANCE = 1e-9  # probabilities this close are equal


@dataclass(frozen=True)
class ShaferGroup:
    """The indices of the hypotheses that are believed as one group, and of the favoured one."""

    target: int
    members: tuple[int, ...]


@dataclass(frozen=True)
class RuleVerdict:
    """Whether one classical rule fits an update. `weight` is the z of its formula, if any."""

    rule: str
    fits: bool
    detail: str
    weight: float | None = None


def apply_bayes_rule(prior: FloatArray, likelihoods: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return q_i = l_i p_i / r, (..., hypothesis), and r = Σ l_i p_i, (...). If r is 0, so is q.

    >>> apply_bayes_rule(np.array([0.5, 0.5]), np.array([0.75, 0.25]))[0]
    array([0.75, 0.25])
    """
    joint_probabilities = prior * likelihoods
    evidence = joint_probabilities.sum(axis=-1, keepdims=True)
    return joint_probabilities / np.where(evidence > 0, evidence, 1.0), evidence[..., 0]


def compute_linear_pool(prior: FloatArray, target: ArrayLike, weight: ArrayLike) -> FloatArray:
    """Return the linear pool (1 - z) p + z g, (..., hypothesis), of `prior` p and `target` g.

    Additive smoothing and both urns reduce to it.
    """
    return np.asarray(prior + np.multiply(weight, np.subtract(target, prior)))


def compute_friedman_weight(ball_count: float, draw_count: int, hypothesis_count: int) -> float:
    """Return the z of Friedman's urn, where each draw adds a ball spread over the other colours.

    With N balls, 1 - z = Π_t (N + t - 1/(m - 1)) / (N + t + 1), over the draws t = 0, 1, ...

    >>> compute_friedman_weight(3, 1, 2)
    0.5
    """
    ball_totals = ball_count + np.arange(draw_count)
    return float(1 - np.prod((ball_totals - 1 / (hypothesis_count - 1)) / (ball_totals + 1)))


def compute_shafer_shift(prior: FloatArray, group: ShaferGroup) -> FloatArray:
    """Return the change of `prior`, (..., hypothesis), if the group's mass moves to its target."""
    shift = np.zeros_like(prior)
    shift[..., group.members] = -prior[..., group.members]
    shift[..., group.target] -= shift.sum(axis=-1)
    return shift


def compute_dempster_weight(prior: FloatArray, group: ShaferGroup, support: float) -> FloatArray:
    """Return z = hM / (1 - h + hM), (..., 1), for `support` h and the group's prior mass M.

    Dempster's rule pools `prior`, (..., hypothesis), with certainty of the target at this weight.
    """
    agreement = support * prior[..., group.members].sum(axis=-1, keepdims=True)
    return np.asarray(agreement / np.where(agreement > 0, 1 - support + agreement, 1.0))


def is_bayesian(
    prior: FloatArray, posterior: FloatArray, evidence: FloatArray, reverse: FloatArray
) -> BoolArray:
    """Return whether some likelihoods reproduce all reported values, with shape (...).

    Bayes' rule needs 0 < r ≤ min p_i / q_i, and c_k p_k = r q_k for each reverse conditional c_k.
    `evidence` has shape (...) and the others (..., hypothesis). An unreported value is NaN.
    """
    max_evidence, joint_probabilities = compute_bayes_limit(prior, posterior), reverse * prior
    implied_evidence = np.divide(
        joint_probabilities, posterior, out=np.full_like(prior, np.nan), where=posterior > 0
    )
    evidence = np.where(np.isnan(evidence), np.fmax.reduce(implied_evidence, axis=-1), evidence)
    evidence = np.where(np.isnan(evidence), max_evidence, evidence)
    is_violated = np.abs(joint_probabilities - evidence[..., np.newaxis] * posterior) > TOLERANCE
    return np.asarray(
        is_within(evidence, 0.0, max_evidence) & (max_evidence > 0) & ~is_violated.any(axis=-1)
    )


def evaluate_rules(request: ProjectorRequest, group: ShaferGroup | None) -> tuple[RuleVerdict, ...]:
    """Evaluate Bayes' rule, smoothing, Hoppe's urn and, given a `group`, Shafer and Dempster."""
    verdicts = _evaluate_bayes(request), _evaluate_smoothing(request), _evaluate_urn(request)
    if group is None:
        return verdicts
    prior = request.prior
    dempster_shift = (np.arange(len(prior)) == group.target) - prior
    return (
        *verdicts,
        _fit_shift("Shafer's groups", request, compute_shafer_shift(prior, group)),
        _fit_shift("Dempster's rule", request, dempster_shift * prior[list(group.members)].any()),
    )


def _evaluate_bayes(request: ProjectorRequest) -> RuleVerdict:
    prior, posterior, reverse = request.prior, request.posterior, request.reverse
    max_evidence, is_free = float(compute_bayes_limit(prior, posterior)), request.evidence is None
    evidence = np.nan if request.evidence is None else request.evidence
    conditionals = np.full(len(prior), np.nan)
    if reverse:
        conditionals[reverse.index] = reverse.probability
    is_fit = bool(is_bayesian(prior, posterior, np.asarray(evidence), conditionals))
    if max_evidence == 0:
        names = np.array(request.hypotheses)[is_lifted(prior, posterior)]
        detail = f"it never lifts a prior of zero ({format_list(names.tolist())})"
    elif not is_free and not is_within(evidence, 0.0, max_evidence):
        detail = (
            f"it needs P(evidence) above 0 and at most {format_distinct(evidence, max_evidence)[1]}"
        )
    elif is_fit or not reverse:
        detail = f"with P(evidence) at most {max_evidence:.6g}"
    else:
        index, name = reverse.index, request.hypotheses[reverse.index]
        required_conditional = (
            (max_evidence if is_free else evidence) * posterior[index] / prior[index]
        )
        relation = "above 0 and at most" if is_free and required_conditional else "="
        detail = f"it needs P(evidence | {name}) {relation} {required_conditional:.6g}"
    return RuleVerdict("Bayes' rule", is_fit, detail)


def _evaluate_smoothing(request: ProjectorRequest) -> RuleVerdict:
    """Find the least z with (1 - z) p_i + z/m ≥ r q_i for all i. The constraints are linear in z.

    A reverse conditional c on hypothesis k adds the equality c ((1 - z) p_k + z/m) = r q_k.
    """
    prior, posterior, reverse, rule = (
        request.prior,
        request.posterior,
        request.reverse,
        "additive smoothing",
    )
    if request.evidence is None and not reverse:
        return RuleVerdict(rule, True, "with any amount of smoothing")
    index, conditional = (reverse.index, reverse.probability) if reverse else (0, 0.0)
    shift = 1 / len(prior) - prior
    # r = intercept + slope·z. A posterior of zero leaves r free, and a small r is least binding.
    intercept, slope = 1e-6 if request.evidence is None else request.evidence, 0.0
    if request.evidence is None and posterior[index] > 0:
        intercept, slope = (
            conditional * prior[index] / posterior[index],
            conditional * shift[index] / posterior[index],
        )
    offsets, slopes = prior - intercept * posterior, shift - slope * posterior
    if reverse:
        offsets = np.r_[
            offsets, (conditional * prior[index] - intercept * posterior[index]) * np.array([1, -1])
        ]
        slopes = np.r_[
            slopes, (conditional * shift[index] - slope * posterior[index]) * np.array([1, -1])
        ]
    is_constant = np.abs(slopes) < 1e-14
    roots = -(offsets + 1e-13) / np.where(is_constant, 1.0, slopes)
    low = roots.max(initial=0.0, where=~is_constant & (slopes > 0))
    high = roots.min(initial=1.0, where=~is_constant & (slopes < 0))
    if low > high or (offsets[is_constant] < -1e-13).any() or intercept + slope * high <= 0:
        return RuleVerdict(rule, False, "no amount of smoothing makes room for these probabilities")
    detail = f"with a uniform share of at least {low:.6g}" if low else "even with none"
    return RuleVerdict(rule, True, detail, float(low))


def _evaluate_urn(request: ProjectorRequest) -> RuleVerdict:
    """Find the least z with q = (1 - z) p + z g for a distribution g: z = 1 - min q_i / p_i."""
    weight = 1 - float(compute_bayes_limit(request.posterior, request.prior))
    proportion = "all" if weight == 1 else f"{weight:.1%} or more"
    detail = f"if {proportion} of the balls are new" if weight > TOLERANCE else "with no new ball"
    return RuleVerdict("Hoppe's urn", True, f"{detail}, but it has no P(evidence)", weight)


def _fit_shift(rule: str, request: ProjectorRequest, shift: FloatArray) -> RuleVerdict:
    """Fit z in q = p + z·shift by least squares on [0, 1]. `shift` has shape (hypothesis,)."""
    change = request.posterior - request.prior
    weight = float(np.clip(shift @ change / (shift @ shift), 0, 1)) if shift @ shift else 0.0
    error = float(np.abs(change - weight * shift).max())
    suffix = "" if error <= TOLERANCE else f" still misses by {error:.3g}"
    return RuleVerdict(rule, error <= TOLERANCE, f"moving a share of {weight:.6g}{suffix}", weight)
