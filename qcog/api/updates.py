"""Belief updating: sequences of evidence, groups of participants, and the classical rules.

Dicts, Series and DataFrames are aligned by label. A result is in the order of the first argument
that has labels, and so is any argument that has none.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from qcog import limits
from qcog.arguments import validate_integer
from qcog.arrays import ComplexArray, FloatArray
from qcog.errors import InputError
from qcog.quantum import validation
from qcog.quantum.validation import Axis, HilbertSpace
from qcog.updating import mixed, parsing, rules, sequences
from qcog.updating.request import ProjectorRequest


def find_sequence(
    distributions: Sequence[Any], *, evidence: Sequence[Any] | None = None, steps: int | None = None
) -> sequences.ProjectorSequence:
    """Find projectors that map each of a sequence of distributions to the next.

    Args:
        distributions: Probabilities, of shape (step + 1, hypothesis).
        evidence: Each step's probability, of shape (step,); None selects the largest. If
            `distributions` has row labels, a step has the label of the row that it leads to.
        steps: Given only a prior and a posterior, the number of steps on the path between them
            with the largest joint probability, cos(arccos(B) / steps)^(2·steps), where B is
            their Bhattacharyya coefficient.

    >>> round(find_sequence([[1, 0], [0, 1]], steps=2).joint, 12)
    0.25
    """
    row_axis = Axis()
    rows = _read_rows(distributions, "distributions", row_axis, min_count=2)
    beliefs = parsing.parse_beliefs(list(rows.values()), list(rows))
    if any(belief.factor is not None for belief in beliefs):
        raise InputError("distributions must hold probabilities, found a QuTiP state.")
    path = [belief.probabilities for belief in beliefs]
    step_axis = Axis(row_axis.labels and row_axis.labels[1:], "distributions after the first")
    if steps is not None:
        steps = validate_integer("steps", steps, low=1, high=limits.EVIDENCE_STEPS)
        if len(path) != 2:
            raise InputError(f"steps joins 2 distributions, found {len(path)}. Leave it out.")
        path, step_axis = sequences.interpolate_geodesic(path[0], path[1], steps), Axis()
    step_count = len(path) - 1
    values = [None] * step_count if evidence is None else evidence
    values = parsing.parse_list(step_axis.align_values(values, "evidence"), name="evidence")
    if len(values) != step_count:
        raise InputError(f"evidence needs a value for each of {step_count} steps, found {values}.")
    requests = [
        ProjectorRequest(
            hypotheses=beliefs[0].names,
            prior=prior,
            posterior=posterior,
            evidence=None if value is None else parsing.parse_probability(value, name="evidence"),
        )
        for (prior, posterior), value in zip(pairwise(path), values, strict=True)
    ]
    return sequences.construct_sequence(requests)


def shared_projector(priors: Sequence[Any], posteriors: Sequence[Any]) -> mixed.SharedProjector:
    """Test exactly whether one projector gives every participant's update.

    `priors` and `posteriors` have shape (participant, hypothesis), or are lists of QuTiP kets.
    With kets the test is conclusive. With probabilities all amplitudes are assumed positive, so a
    failure does not exclude other phases, and `feasible` is None. For noisy ratings use
    `fit_population`.

    >>> shared_projector([[0.5, 0.5, 0], [0.2, 0.2, 0.6]], [[0.5, 0.5, 0], [0.5, 0.5, 0]])
    feasible   One projector, of any rank from 1 to 2, gives every person's update.
    """
    space, row_axis = HilbertSpace(), Axis()
    prior_rows = _read_rows(priors, "priors", row_axis)
    posterior_rows = _read_rows(posteriors, "posteriors", row_axis)
    if len(prior_rows) != len(posterior_rows):
        raise InputError(
            f"posteriors needs a row for each of {len(prior_rows)} priors, "
            f"found {len(posterior_rows)}."
        )
    kets, has_phases = _read_kets(prior_rows | posterior_rows, space)
    prior_kets, posterior_kets = np.split(kets, 2)
    return mixed.find_shared_projector(prior_kets, posterior_kets, space, has_phases=has_phases)


def update_group(
    priors: Sequence[Any], projector: Any, *, weights: Any = None
) -> mixed.GroupUpdate:
    """Apply one projector to each prior, and to the mixed state ρ = Σ w ψψ† of all of them.

    Args:
        priors: Probabilities of shape (participant, hypothesis), or a list of QuTiP kets.
        projector: The evidence, of shape (hypothesis, hypothesis).
        weights: The weights w, of shape (participant,). By default they are equal.

    >>> after = update_group([[1, 0, 0], [0, 0.25, 0.75]], np.diag([1, 1, 0]))
    >>> after.mean, after.pooled
    (array([0.5, 0.5, 0. ]), array([0.8, 0.2, 0. ]))
    """
    space, row_axis = HilbertSpace(), Axis()
    kets, _ = _read_kets(_read_rows(priors, "priors", row_axis), space)
    matrix = space.read_projector(projector, "projector")
    weights = validation.read_row_weights(weights, priors, row_axis, len(kets))
    return mixed.update_group(kets, matrix, weights / weights.sum(), space.epsilon)


def bayes_update(prior: Any, likelihoods: Any, *, smoothing: float = 0) -> FloatArray:
    """Apply Bayes' rule, q ∝ likelihoods · (prior + smoothing). All have shape (hypothesis,).

    >>> bayes_update([0, 1], [0.9, 0.1]), bayes_update([0, 1], [0.9, 0.1], smoothing=0.125)
    (array([0., 1.]), array([0.5, 0.5]))
    """
    space = HilbertSpace()
    (belief,) = parsing.parse_beliefs([prior], ["prior"], space=space)
    smoothed = belief.probabilities + _read_scalar(smoothing, "smoothing")
    likelihoods = validation.read_weights(likelihoods, "likelihoods", space.axis, len(smoothed))
    posterior, evidence = rules.apply_bayes_rule(smoothed, likelihoods)
    if not evidence:
        raise InputError(
            "likelihoods must be positive for a hypothesis with a positive prior, or else the "
            "evidence has probability 0. Correct them, or set smoothing above 0."
        )
    return posterior


def hoppe_update(prior: Any, target: Any, *, balls: float, mutator: float) -> FloatArray:
    """Apply Hoppe's urn, q = (N·prior + h·target) / (N + h). All have shape (hypothesis,).

    The urn holds N = `balls` in the prior's colours, and a `mutator` of weight h that draws a
    colour from the distribution `target`.

    >>> hoppe_update([1, 0], [0, 1], balls=3, mutator=1)
    array([0.75, 0.25])
    """
    prior, target = parsing.parse_beliefs([prior, target], ["prior", "target"])
    balls, mutator = _read_scalar(balls, "balls", minimum=1), _read_scalar(mutator, "mutator")
    weight = mutator / (balls + mutator)
    return rules.compute_linear_pool(prior.probabilities, target.probabilities, weight)


def friedman_update(prior: Any, *, balls: float, draws: int) -> FloatArray:
    """Apply Friedman's urn, in which each draw adds one ball spread over the other colours.

    Returns the expected proportions, of shape (hypothesis,) like `prior`.

    >>> friedman_update([1, 0], balls=3, draws=1)
    array([0.75, 0.25])
    """
    (belief,) = parsing.parse_beliefs([prior], ["prior"])
    hypothesis_count = len(belief.probabilities)
    draws = validate_integer("draws", draws, low=0, high=limits.URN_DRAWS)
    weight = rules.compute_friedman_weight(
        _read_scalar(balls, "balls", minimum=1), draws, hypothesis_count
    )
    return rules.compute_linear_pool(belief.probabilities, 1 / hypothesis_count, weight)


def shafer_update(prior: Any, group: Any, *, share: float = 1) -> FloatArray:
    """Apply Shafer's groups: move the proportion `share` of the prior of `others` to K.

    `group` is `{K: others}`.

    Returns the posterior, of shape (hypothesis,) like `prior`.

    >>> shafer_update({"Chad": 0, "family": 10, "burglar": 90}, {"Chad": ["family"]})
    array([0.1, 0. , 0.9])
    """
    probabilities, group = _read_grouped_prior(prior, group)
    share = parsing.parse_probability(share, name="share")
    return probabilities + share * rules.compute_shafer_shift(probabilities, group)


def dempster_update(prior: Any, group: Any, *, support: float) -> FloatArray:
    """Apply Dempster's rule to belief in the group `{K: others}` and this `support` for K.

    Returns the posterior, of shape (hypothesis,) like `prior`.

    >>> dempster_update({"Chad": 0, "family": 50, "burglar": 50}, {"Chad": ["family"]}, support=0.5)
    array([0.33333333, 0.33333333, 0.33333333])
    """
    probabilities, group = _read_grouped_prior(prior, group)
    support = parsing.parse_probability(support, name="support")
    if support == 1 and not probabilities[list(group.members)].any():
        raise InputError("support must be below 1 for a group whose prior is 0, found 1.")
    target = np.arange(len(probabilities)) == group.target
    weight = rules.compute_dempster_weight(probabilities, group, support)
    return rules.compute_linear_pool(probabilities, target, weight)


def _read_rows(table: Any, name: str, row_axis: Axis, *, min_count: int = 1) -> dict[str, Any]:
    """Return the rows of `table` in the order of `row_axis`, keyed by their names in errors."""
    if isinstance(table, str) or hasattr(table, "isket") or not np.iterable(table):
        raise InputError(f"{name} must be a list or a DataFrame, found {type(table).__name__}.")
    rows = list(row_axis.align_values(table, name))
    if len(rows) < min_count:
        raise InputError(f"{name} needs at least {min_count} rows, found {len(rows)}.")
    return {f"{name.removesuffix('s')} no. {number}": row for number, row in enumerate(rows, 1)}


def _read_kets(rows: dict[str, Any], space: HilbertSpace) -> tuple[ComplexArray, bool]:
    """Return amplitudes of shape (row, hypothesis), and whether all rows were QuTiP states."""
    beliefs, kets = parsing.parse_beliefs(list(rows.values()), list(rows), space=space), []
    for name, belief in zip(rows, beliefs, strict=True):
        if belief.factor is not None and belief.factor.shape[1] > 1:
            raise InputError(f"The {name} must be a pure state, found a mixed one.")
        kets.append(np.sqrt(belief.probabilities) if belief.factor is None else belief.factor[:, 0])
    return np.array(kets, dtype=np.complex128), all(belief.factor is not None for belief in beliefs)


def _read_grouped_prior(prior: Any, group: Any) -> tuple[FloatArray, rules.ShaferGroup]:
    """Return the probabilities of `prior`, (hypothesis,), and the parsed `group`."""
    (belief,) = parsing.parse_beliefs([prior], ["prior"])
    parsed_group = parsing.parse_shafer_group(group, belief.names, name="group")
    if parsed_group is None:
        raise InputError("group must be a dict such as {'Chad': ['John', 'Jane']}, found None.")
    return belief.probabilities, parsed_group


def _read_scalar(value: Any, name: str, *, minimum: float = 0) -> float:
    scalar = validation.to_real_array(value, name)
    if scalar.ndim or scalar < minimum:
        raise InputError(f"{name} must be a number of {minimum:g} or more, found {value!r}.")
    return float(scalar)
