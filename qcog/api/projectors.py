"""Evidence projectors for one update, or for every participant in a table."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

import numpy as np

from qcog import limits
from qcog.api.runs import Run, TableRunOptions
from qcog.arguments import validate_integer
from qcog.errors import InputError
from qcog.quantum.validation import Axis, HilbertSpace, get_labels
from qcog.tables.names import DEFAULT_LEVEL, format_group_name
from qcog.updating import parsing
from qcog.updating.request import ProjectorRequest, ReverseConditional
from qcog.updating.result import EvidenceProjector
from qcog.updating.solve import solve_request
lazy from qcog.tables.data import Updates, UpdateSummary
lazy from qcog.updating.batch import ProjectorCensus, build_mean_request, solve_batch
lazy from qcog.updating.exact import ExactSolver

Settings = dict[str, Any]  # the options of `find_projector`, as they were given


def find_projector(
    prior: Any = None,
    posterior: Any = None,
    *,
    evidence: Any = None,
    reverse: Any = None,
    rank: int | None = None,
    real: bool = False,
    exact: bool = False,
    random: bool = False,
    hypotheses: str | Sequence[str] | None = None,
    hypothesis_ranks: str | Sequence[int] | None = None,
    shafer: Any = None,
    **options: Unpack[TableRunOptions],
) -> EvidenceProjector | ProjectorCensus:
    """Find a projector F that maps a prior to a posterior by Lüders' rule, or prove infeasibility.

    With ψ = √prior, the posterior is |Fψ|² / r and P(evidence) is r = ‖Fψ‖².

    Args:
        prior: Proportions or percentages, of shape (hypothesis,), or a QuTiP state. A dict or
            Series is aligned by label. Given alone, a file or DataFrame of updates, in which
            every participant and the means are solved.
        posterior: As for the prior. Of a QuTiP state, only the diagonal is used.
        evidence: P(evidence). By default, the maximum feasible value.
        reverse: P(evidence | K), as `{K: value}` or `"K=value"`. K is a name or a position from 1.
        rank: The projector's rank. By default, the minimum feasible rank.
        real: Whether the projector must be real.
        exact: Whether to solve in radicals, with a checked proof; see `exact_projector`.
        random: Whether to draw, by `seed`, a random member of the family of solutions.
        hypotheses: The names of the hypotheses. By default H1, H2, and so on.
        hypothesis_ranks: The number of dimensions of each hypothesis. By default 1.
        shafer: A target hypothesis and its group's other members, as `{K: [others]}`, to test
            Shafer's groups and Dempster's rule in addition to the other classical rules.

    >>> result = find_projector([0, 50, 20, 20, 10], [65, 30, 4, 1, 0], evidence=0.2)
    >>> result.feasible, result.bayesian, result.rank, round(result.evidence, 10)
    (True, False, 1, 0.2)
    """
    settings = {"evidence": evidence, "reverse": reverse, "rank": rank, "real": real}
    settings |= {"exact": exact, "random": random, "hypotheses": hypotheses}
    settings |= {"hypothesis_ranks": hypothesis_ranks, "shafer": shafer}
    with Run(options, options_type=TableRunOptions, settings=settings) as run:
        rng = np.random.default_rng(run.seed) if random else None
        if posterior is None and (isinstance(prior, str | PathLike) or hasattr(prior, "columns")):
            return run.finalize_result(_solve_table(prior, settings, run, rng))
        if prior is None or posterior is None:
            name = "--prior" if prior is None else "--posterior"
            raise InputError(f"{name} is missing. Give a prior and a posterior, or a file.")
        for name in run.table_options:
            raise InputError(f"--{name} applies to a file of updates, not to a typed prior.")
        return run.finalize_result(_solve_update([prior, posterior], settings, run, rng))


def _solve_update(
    values: list[Any], settings: Settings, run: Run, rng: np.random.Generator | None
) -> EvidenceProjector:
    """Solve the update from the prior to the posterior in `values`."""
    space, hypotheses = HilbertSpace(), settings["hypotheses"]
    beliefs = parsing.parse_beliefs(values, ["prior", "posterior"], hypotheses, space=space)
    prior, posterior = beliefs
    run.notes += [*prior.notes, *posterior.notes]
    names, ranks = prior.names, None
    if prior.factor is not None:
        _reject_options(settings, "a QuTiP state", "exact", "hypothesis_ranks")
        if prior.factor.shape[1] > 1:
            _reject_options(settings, "a mixed state", "reverse", "rank", "real", "random")
        elif prior.factor.imag.any():
            _reject_options(settings, "a complex state", "real")
    if settings["hypothesis_ranks"] is not None:
        _reject_options(settings, "--hypothesis-ranks", "reverse", "real", "exact")
        ranks = _parse_ranks(settings["hypothesis_ranks"], names, space.axis)
    dimension = sum(ranks) if ranks else len(names)
    request = ProjectorRequest(
        hypotheses=names,
        prior=prior.probabilities,
        posterior=posterior.probabilities,
        hypothesis_ranks=ranks,
        **_parse_constraints(settings, names, dimension),
    )
    solver = _build_exact_solver(request, beliefs, settings) if settings["exact"] else None
    group = parsing.parse_shafer_group(settings["shafer"], names)
    result = solve_request(request, factor=prior.factor, exact_solver=solver, group=group, rng=rng)
    return replace(result, dims=space.dims if dimension == len(names) else None)


def _solve_table(
    source: Any, settings: Settings, run: Run, rng: np.random.Generator | None
) -> ProjectorCensus:
    """Solve the update of every participant in `source`, and that of each group's means."""
    _reject_options(settings, "a file", "exact", "hypotheses", "hypothesis_ranks")
    tables: dict[str, Updates | UpdateSummary] = {}
    study = run.read_study(source)
    levels: dict[str, Any] = study.get_tables(Updates, UpdateSummary, command="projector")
    for level, table in levels.items():
        if isinstance(table, Updates) and table.group is not None:
            for group in np.unique(table.group):
                rows = table.select_rows(table.group == group)
                tables[format_group_name(level, str(group))] = rows
        else:
            tables[level] = table

    batches, mean_results = {}, {}
    for name, table in tables.items():
        constraints = _parse_constraints(settings, table.hypotheses, len(table.hypotheses))
        if "reverse" in constraints:
            hypothesis = table.hypotheses[constraints["reverse"].index]
            run.notes.append(f"--reverse was read as P(evidence | {hypothesis}), for everyone.")
        if isinstance(table, Updates):
            run.notes += _describe_omissions(table, name)
            if table.is_paired.any():
                batches[name] = solve_batch(table, constraints, rng)
        request = build_mean_request(table, constraints)
        if np.isfinite(request.prior + request.posterior).all():
            shafer_group = parsing.parse_shafer_group(settings["shafer"], table.hypotheses)
            mean_results[name] = solve_request(
                request, group=shafer_group, rng=rng, is_from_table=True
            )
            run.notes += mean_results[name].notes
    if not mean_results:
        raise InputError("A projector needs both priors and posteriors, and no group has both.")
    return ProjectorCensus(members=batches, means=mean_results)


def _reject_options(settings: Settings, context: str, *names: str) -> None:
    """Raise an error if any of the options `names`, which conflict with `context`, is set."""
    for name in names:
        if settings[name] is not None and settings[name] is not False:
            raise InputError(f"--{name.replace('_', '-')} conflicts with {context}. Leave it out.")


def _parse_constraints(settings: Settings, names: Sequence[str], dimension: int) -> dict[str, Any]:
    """Parse the options that constrain the projector into fields of `ProjectorRequest`."""
    constraints: dict[str, Any] = {"real": bool(settings["real"])}
    if settings["evidence"] is not None:
        constraints["evidence"] = parsing.parse_probability(settings["evidence"], name="--evidence")
    if settings["reverse"] is not None:
        index, value = _parse_reverse_option(settings["reverse"], names)
        probability = parsing.parse_probability(value, name="--reverse")
        constraints["reverse"] = ReverseConditional(index, probability)
    if settings["rank"] is not None:
        constraints["rank"] = validate_integer("--rank", settings["rank"], low=1, high=dimension)
    return constraints


def _parse_reverse_option(value: Any, names: Sequence[str]) -> tuple[int, Any]:
    return parsing.parse_assignment(value, names, name="--reverse", example="Chad=0.79")


def _parse_ranks(value: Any, names: tuple[str, ...], axis: Axis) -> tuple[int, ...]:
    """Parse the rank of each hypothesis. Labels are `names`, or those of the prior's `axis`."""
    option, limit, ranks = "--hypothesis-ranks", limits.HILBERT_DIMENSION, []
    if set(names) & set(get_labels(value) or ()):
        axis = Axis(names, "the hypotheses")
    for item in parsing.parse_list(axis.align_values(value, option), name=option):
        is_integer_text = isinstance(item, str) and item.isdecimal() and len(item) < 9
        rank = int(item) if is_integer_text else item
        ranks.append(validate_integer(option, rank, low=1, high=limit))
    if len(ranks) != len(names) or sum(ranks) > limit:
        raise InputError(
            f"{option} needs {len(names)} ranks that sum to at most {limit:,}, "
            f"found {len(ranks)} that sum to {sum(ranks):,}."
        )
    return tuple(ranks)


def _build_exact_solver(
    request: ProjectorRequest, beliefs: list[parsing.Belief], settings: Settings
) -> ExactSolver:
    _reject_options(settings, "--exact", "random")
    if len(request.hypotheses) > limits.EXACT_HYPOTHESES:
        raise InputError(
            f"--exact takes at most {limits.EXACT_HYPOTHESES} hypotheses, "
            f"found {len(request.hypotheses):,}. Leave it out, or merge some hypotheses."
        )
    distributions = [list(map(parsing.parse_fraction, belief.raw_values)) for belief in beliefs]
    reverse = request.reverse and _parse_reverse_option(settings["reverse"], request.hypotheses)[1]
    values = settings["evidence"], reverse
    fractions = (None if value is None else parsing.parse_fraction(value) for value in values)
    return ExactSolver(request, distributions, *fractions)


def _describe_omissions(table: Updates, group: str) -> list[str]:
    """Return notes on the participants and the reverse conditionals that get no projector."""
    notes, suffix = [], "" if group == DEFAULT_LEVEL else f" in {group}"
    if unpaired_count := int((~table.is_paired).sum()):
        notes.append(
            f"{unpaired_count:,} of {len(table.is_paired):,} people{suffix} gave no prior or no "
            "posterior. They are not classified, and their other ratings count in the means."
        )
    if np.isfinite(table.reverse).any(axis=0).sum() > 1:
        notes.append(
            "Of several reverse conditionals, a projector meets that of the hypothesis which "
            "gained most. Bayes' rule is held to all of them."
        )
    return notes
