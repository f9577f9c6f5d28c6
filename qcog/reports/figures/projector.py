"""Figures of one update, and of a table of updates: beliefs, P(evidence) and the projector."""

from collections.abc import Iterator
from itertools import islice

from qcog.reports import style
from qcog.reports.figures.hypotheses import draw_distributions, draw_operator
from qcog.reports.style import CLASSICAL, GREY, OBSERVED, QUANTUM, CaptionedFigure
from qcog.updating.batch import BAYESIAN, NEITHER, QUANTUM_ONLY, UNKNOWN, ProjectorCensus
from qcog.updating.result import EvidenceProjector

_MAX_GROUP_COUNT = 4  # groups whose means are drawn; tables are not truncated
_CLASS_COLOURS = {BAYESIAN: CLASSICAL, QUANTUM_ONLY: QUANTUM, NEITHER: OBSERVED, UNKNOWN: GREY}


def build_figures(result: EvidenceProjector | ProjectorCensus) -> Iterator[CaptionedFigure]:
    """Draw the figures of one update, or of a table's participants and then its means."""
    if isinstance(result, EvidenceProjector):
        yield from _draw_single_update(result)
        return
    if result.members:
        yield _draw_participants(result)
    for group, means in islice(result.means.items(), _MAX_GROUP_COUNT):
        suffix, title = (f"_{group}", f" of {group}") if len(result.means) > 1 else ("", "")
        for mean_figure in _draw_single_update(means):
            caption = f"The means{title}. {mean_figure.caption}"
            yield CaptionedFigure(f"mean_{mean_figure.name}{suffix}", caption, mean_figure.figure)


def _draw_single_update(result: EvidenceProjector) -> Iterator[CaptionedFigure]:
    figure, request = style.create_figure(height=2.8), result.request
    series = {"prior": (request.prior, GREY), "posterior": (request.posterior, OBSERVED)}
    draw_distributions(figure.subplots(), request.hypotheses, series)
    caption = "Belief in each hypothesis before and after the evidence."
    yield CaptionedFigure("update", caption, figure)
    yield _draw_evidence_ranges(result)
    if result.matrix is not None:
        caption = (
            f"An evidence projector of rank {result.rank}. It is one of a family of solutions."
        )
        yield CaptionedFigure("projector", caption, draw_operator(result.matrix, result.dimensions))


def _draw_evidence_ranges(result: EvidenceProjector) -> CaptionedFigure:
    figure = style.create_figure(height=1.7)
    axes = figure.subplots()
    ranges = {
        "Lüders' rule": (result.evidence_range or (0, 0), QUANTUM),
        "Bayes' rule": ((0, result.bayes_limit), CLASSICAL),
    }
    for row, ((low, high), colour) in enumerate(ranges.values()):
        axes.barh(row, high - low, left=low, height=0.36, color=colour, edgecolor=colour)
        label = f"{low:.3g} to {high:.3g}" if high else "impossible"
        axes.text(min(low, 0.85) + 0.005, row - 0.23, label, va="bottom")
    evidence = result.evidence if result.request.evidence is None else result.request.evidence
    if evidence is not None:
        axes.axvline(evidence, color=OBSERVED, linestyle="--", linewidth=1, clip_on=False)
        role = "used" if result.request.evidence is None else "given"
        axes.text(evidence, -0.65, f"{role}: {evidence:.3g}", ha="center", va="bottom")
    axes.set_yticks(range(len(ranges)), list(ranges))
    axes.set(xlim=(0, 1), ylim=(1.4, -0.6), xlabel="P(evidence)")
    caption = "The values of P(evidence) with which each rule takes this prior to this posterior."
    return CaptionedFigure("evidence", caption, figure)


def _draw_participants(result: ProjectorCensus) -> CaptionedFigure:
    table, figure = result.people, style.create_figure(height=3.3)
    count_axes, limit_axes = figure.subplots(1, 2, width_ratios=[2, 3])
    for (name, colour), marker in zip(_CLASS_COLOURS.items(), style.MARKERS, strict=False):
        class_rows = table[table["class"] == name]
        if name == UNKNOWN and class_rows.empty:
            continue
        bars = count_axes.bar(name.replace(" ", "\n"), len(class_rows), color=colour)
        count_axes.bar_label(bars, fmt="{:,.0f}")
        lueders_limits, bayes_limits = (
            class_rows["evidence_high"].fillna(0),
            class_rows["bayes_limit"],
        )
        points = limit_axes.scatter(
            lueders_limits, bayes_limits, s=12, color=colour, marker=marker, linewidths=0
        )
        points.set(alpha=0.7 if len(table) < 500 else 0.3, rasterized=True)
    count_axes.set_ylabel("Updates")
    limit_axes.axline((0, 0), slope=1, color=GREY, linewidth=0.6)
    limit_axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title="Largest P(evidence)")
    limit_axes.set(xlabel="Under Lüders' rule", ylabel="Under Bayes' rule")
    caption = (
        "Which rule could have made each update, and the largest P(evidence) that each rule "
        "allows. A point on the horizontal axis lifted a prior of zero."
    )
    return CaptionedFigure("people", caption, figure)
