"""The figures of a check: the observed data, and the tests.

The figures of the identities and the fallacies can overlay models.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from qcog.constraints.findings import Finding, Section
from qcog.constraints.result import Check
from qcog.display import format_list
from qcog.language.named import IDENTITIES
from qcog.language.parser import parse_question
from qcog.language.tree import Question
from qcog.reports import style
from qcog.reports.style import CLASSICAL, GREY, OBSERVED, PALE, QUANTUM, CaptionedFigure
from qcog.tables.names import DEFAULT_LEVEL

Models = Mapping[str, Sequence[Finding]]

_MAX_GROUP_COUNT, _MAX_PANEL_COUNT, _MAX_ROW_COUNT = 8, 6, 40  # tables are not truncated
_MAX_CLUSTER_COUNT = 10


def build_figures(result: Check) -> Iterator[CaptionedFigure]:
    """Yield the figures for the table type `result.data`."""
    rows = [(section.group, finding) for section in result.sections for finding in section.findings]
    if result.data == "Parameters":
        caption = "How far each person's fitted tables lie from those of one state and projectors."
        figure = _draw_distances(result.sections[:_MAX_GROUP_COUNT])
        yield CaptionedFigure("distances", caption, figure)
        return
    yield from _draw_observed_figures(result)
    if result.data == "Judgments":
        for section in result.sections[:_MAX_GROUP_COUNT]:
            yield from _draw_rating_figures(section)
        tested_rows = [row for row in rows if row[1].verdict]
        aggregate_rows = [row for row in rows if not row[1].subject] or rows
        rows = tested_rows if 0 < len(tested_rows) <= _MAX_ROW_COUNT / 2 else aggregate_rows
    rows = [(group, finding) for group, finding in rows if finding.classical and finding.quantum]
    if rows:
        suffix = _format_truncation(len(rows), _MAX_ROW_COUNT, " tests")
        caption = f"Estimates with 95% intervals, and the range that each theory allows.{suffix}"
        yield CaptionedFigure("tests", caption, _draw_limits(rows[:_MAX_ROW_COUNT]))


def draw_identities(observed: Sequence[Finding], models: Models | None = None) -> Figure:
    """Draw Zhu et al.'s identities, a panel for each pair of events (Huang et al.'s Figure 4).

    `observed` and each model's entry come from `rating_constraints.check_identities`.
    """
    identities = [finding for finding in observed if finding.name in IDENTITIES]
    pairs = list(dict.fromkeys(finding.events for finding in identities))[:_MAX_PANEL_COUNT]
    figure = style.create_figure(height=0.7 + 1.9 * len(pairs))
    panels = figure.subplots(len(pairs), sharey=True, squeeze=False)[:, 0]
    for axes, pair in zip(panels, pairs, strict=True):
        findings = [finding for finding in identities if finding.events == pair]
        positions = np.arange(len(findings))
        low, high = np.transpose([finding.quantum or (0, 0) for finding in findings])
        band_style = {"color": (QUANTUM, 0.12), "edgecolor": QUANTUM, "lw": 0.4}
        axes.bar(positions, high - low, 0.85, low, label="quantum range", **band_style)
        axes.use_sticky_edges = False
        estimates, errors = _get_estimates(findings), _compute_error_bars(findings)
        axes.bar(positions, estimates, 0.7, color=PALE, ec=GREY, lw=0.6, label="observed")
        axes.errorbar(positions, estimates, errors, fmt="none", ecolor=OBSERVED, lw=1)
        axes.axhline(0, color=OBSERVED, lw=0.8)
        _overlay_models(axes, findings, models, 0.8, linestyle="none")
        axes.margins(x=0.01)
        axes.set_xticks(positions, [finding.name for finding in findings])
        axes.set_title(f"A = {format_list(pair[:1])}, B = {format_list(pair[1:])}")
        axes.set_ylabel("mean value")
    _add_legend(figure, panels[0])
    return figure


def draw_fallacies(observed: Sequence[Finding], models: Models | None = None) -> Figure:
    """Draw the fallacy rates by a covariate (Huang et al.'s Figure 5).

    `observed` and each model's entry come from `rating_constraints.estimate_rates_by_covariate`.
    """
    level_findings = [finding for finding in observed if "level" in finding.details]
    names = list(dict.fromkeys(rate.name for rate in level_findings if "double" not in rate.name))
    figure = style.create_figure()
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        findings = [finding for finding in level_findings if finding.name == name][:_MAX_ROW_COUNT]
        positions = np.arange(len(findings))
        labels = [format_list([finding.details["level"]]) for finding in findings]
        estimates, errors = _get_estimates(findings), _compute_error_bars(findings)
        axes.errorbar(positions, estimates, errors, fmt="o-", color=OBSERVED, label="observed")
        _overlay_models(axes, findings, models, 0.2, linestyle="--", lw=1)
        rotation = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 30 else {}
        axes.set_xticks(positions, labels, **rotation)
        axes.set(title=name.capitalize(), xlabel=findings[0].details["covariate"])
        axes.margins(x=0.1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set(ylabel="share of questions", ylim=(0, None))
    if models:
        _add_legend(figure, panels[0])
    return figure


def _draw_rating_figures(section: Section) -> Iterator[CaptionedFigure]:
    is_named = section.group != DEFAULT_LEVEL
    stem, title = f"_{section.group}" * is_named, f" ({section.group})" * is_named
    if pairs := {finding.events for finding in section.findings if finding.name in IDENTITIES}:
        suffix = _format_truncation(len(pairs), _MAX_PANEL_COUNT, " pairs")
        caption = (
            f"The identities of Zhu et al.{title}, with 95% intervals over people. Each is 0 under "
            f"classical probability, and within its band for any projectors.{suffix}"
        )
        yield CaptionedFigure(f"identities{stem}", caption, draw_identities(section.findings))
    if any("level" in finding.details for finding in section.findings):
        caption = f"Fallacy rates by a covariate{title}, with 95% intervals over people."
        yield CaptionedFigure(f"fallacies{stem}", caption, draw_fallacies(section.findings))


def _format_truncation(item_count: int, max_count: int, noun: str = "") -> str:
    """Return a caption suffix if `item_count` exceeds `max_count`, or else an empty string."""
    return f" The first {max_count} of {item_count:,}{noun}." if item_count > max_count else ""


def _draw_limits(rows: Sequence[tuple[str, Finding]]) -> Figure:
    labels = [
        finding.label if group == DEFAULT_LEVEL else f"{format_list([group])}, {finding.label}"
        for group, finding in rows
    ]
    min_width = 3 + 0.07 * max(map(len, labels))  # inches, for the axes and the longest label
    figure = style.create_figure(
        width=max(min_width, style.PAGE_WIDTH), height=1.1 + 0.22 * len(rows)
    )
    axes, positions = figure.subplots(), np.arange(len(rows))
    findings = [finding for _, finding in rows]
    styles = ("quantum", QUANTUM, 10, 0.2), ("classical", CLASSICAL, 4, 1)
    for theory, colour, line_width, alpha in styles:
        low, high = np.transpose([getattr(finding, theory) for finding in findings])
        axes.hlines(
            positions, low, high, colour, lw=line_width, alpha=alpha, label=f"{theory} range"
        )
        axes.plot(
            np.r_[low, high], np.tile(positions, 2), "|", color=colour, ms=line_width + 2, mew=1.5
        )
    estimates, errors = _get_estimates(findings), _compute_error_bars(findings)
    axes.errorbar(
        estimates, positions, xerr=errors, fmt="o", color=OBSERVED, lw=1, label="observed"
    )
    axes.set_yticks(positions, labels, fontsize=8)
    # Clip the x axis, because some ranges have no lower bound.
    x_min = max(axes.get_xlim()[0], min(min(estimates) - 0.5, -0.55))
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlim=(x_min, None), xlabel="estimate")
    _add_legend(figure, axes)
    return figure


def _draw_distances(sections: Sequence[Section]) -> Figure:
    figure = style.create_figure()
    axes = figure.subplots()
    for section, linestyle in zip(sections, cycle(("-", "--", ":", "-."))):
        assert section.people is not None
        label = format_list([section.group])
        axes.ecdf(section.people["distance"], linestyle=linestyle, label=label)
    axes.set(xlabel="least largest change of a probability", ylabel="share of people")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(sections) > 1:
        _add_legend(figure, axes)
    return figure


def _overlay_models(
    axes: Axes, findings: Sequence[Finding], models: Models | None, width: float, **line_style: Any
) -> None:
    """Plot each model's estimates at the observed `findings`, with offsets within `width`."""
    models, keys = models or {}, [(finding.name, finding.subject) for finding in findings]
    styles = style.generate_dodge_styles(len(models), width)
    for (name, predictions), (offset, marker_style) in zip(models.items(), styles, strict=True):
        estimates_by_key = {
            (prediction.name, prediction.subject): prediction.estimate for prediction in predictions
        }
        values = {
            i + offset: estimates_by_key[key]
            for i, key in enumerate(keys)
            if key in estimates_by_key
        }
        axes.plot(list(values), list(values.values()), label=name, **marker_style, **line_style)


def _get_estimates(findings: Sequence[Finding]) -> list[float]:
    return [finding.estimate for finding in findings]


def _compute_error_bars(findings: Sequence[Finding]) -> Any:
    """Return the distances from each estimate to its interval's bounds, of shape (2, finding)."""
    intervals = [finding.interval or (finding.estimate, finding.estimate) for finding in findings]
    return np.abs(np.transpose(intervals) - _get_estimates(findings))


def _add_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=4)


@dataclass(frozen=True)
class _BarCluster:
    """Adjacent bars, and the classical `limit` of those after the first `reference_count`."""

    group: str
    labels: Sequence[str]
    rows: pd.DataFrame
    reference_count: int = 1
    limit: float = np.nan


def _draw_observed_figures(result: Check) -> Iterator[CaptionedFigure]:
    """Yield the descriptive figures for the table type `result.data`."""
    if result.data in _BAR_FIGURES:
        name, build_clusters, caption, axis_label = _BAR_FIGURES[result.data]
        tables = _get_tables(result, name).items()
        clusters = [cluster for group, table in tables for cluster in build_clusters(group, table)]
        caption += _format_truncation(len(clusters), _MAX_CLUSTER_COUNT)
        if clusters:
            figure = _draw_bars(clusters[:_MAX_CLUSTER_COUNT], name.removesuffix("s"), axis_label)
            yield CaptionedFigure(name, caption, figure)
    if ratios := _get_tables(result, "ratios"):
        caption = (
            "The two sides of Bayes' rule, which it makes equal, for hypothesis H and evidence I. "
            "A point is a person, and a line the median."
        )
        yield CaptionedFigure("ratios", caption, _draw_ratios(ratios))


def _get_tables(result: Check, name: str) -> dict[str, pd.DataFrame]:
    """Return the observed table `name` of each group that has one."""
    sections = (section for section in result.sections if name in section.observed)
    return {section.group: section.observed[name] for section in sections}


def _cluster_ratings(group: str, means: pd.DataFrame) -> Iterator[_BarCluster]:
    means = means.set_index("question")
    for text in means.index:
        question = parse_question(text)
        events = [str(Question((literal,))) for literal in question.literals]
        events = [event for event in events if event in means.index]
        if events and len(question.literals) == 2 and not question.given:
            components = means.loc[events].sort_values("mean", ascending=False)
            limit = components["mean"].iloc[-1 if question.kind == "conjunction" else 0]
            rows = pd.concat([components, means.loc[[text]]])
            yield _BarCluster(group, list(rows.index), rows, len(components), limit)


def _cluster_answers(group: str, proportions: pd.DataFrame) -> Iterator[_BarCluster]:
    for (question, answer), rows in proportions.groupby(["question", "answer"], sort=False):
        name = f"{question}" if answer == "yes" else f"{question} = {answer}"
        labels = [name + (f", after {key}" if key else ", asked first") for key in rows["after"]]
        if rows["after"].iloc[0]:
            yield _BarCluster(group, labels, rows, reference_count=0)
        else:
            yield _BarCluster(group, labels, rows, limit=rows["share"].iloc[0])


def _cluster_beliefs(group: str, means: pd.DataFrame) -> Iterator[_BarCluster]:
    pairs = [rows for _, rows in means.groupby("hypothesis", sort=False) if rows["n"].all()]
    for rows in sorted(pairs, key=lambda rows: rows["mean"].iloc[0] - rows["mean"].iloc[1]):
        yield _BarCluster(group, list(rows["hypothesis"] + ", " + rows["stage"]), rows)


_BAR_FIGURES = {
    "Judgments": (
        "means",
        _cluster_ratings,
        "Mean ratings, with 95% intervals over people. Classical probability keeps a conjunction "
        "at or below its dashed line, and a disjunction at or above it.",
        "Mean rated probability",
    ),
    "Counts": (
        "shares",
        _cluster_answers,
        "Answers by the question's position, with 95% intervals. Without order effects, each dark "
        "bar would end at its dashed line.",
        "Share who gave the answer",
    ),
    "Updates": (
        "means",
        _cluster_beliefs,
        "Mean belief before and after the evidence, with 95% intervals, by the size of the rise.",
        "Mean probability",
    ),
}


def _draw_bars(clusters: Sequence[_BarCluster], column: str, axis_label: str) -> Figure:
    has_groups = len({cluster.group for cluster in clusters}) > 1
    heights = (0.2 * len(cluster.labels) + 0.12 for cluster in clusters)
    figure = style.create_figure(height=0.8 + sum(heights))
    axes, cluster_position = figure.subplots(), 0.0
    ticks: dict[float, str] = {}
    for cluster in clusters:
        positions, values = (
            cluster_position + np.arange(len(cluster.labels)),
            cluster.rows[column].to_numpy(),
        )
        colours = [PALE if i < cluster.reference_count else "#777777" for i in range(len(values))]
        axes.barh(positions, values, 0.85, color=colours)
        axes.hlines(positions, cluster.rows["low"], cluster.rows["high"], OBSERVED, lw=1)
        if len(positions) > cluster.reference_count and not np.isnan(cluster.limit):
            axes.vlines(
                cluster.limit, cluster_position - 0.5, positions[-1] + 0.5, CLASSICAL, "--", lw=1.2
            )
        prefix = f"{format_list([cluster.group])}: " * has_groups
        for position, label in zip(positions, cluster.labels, strict=True):
            ticks[position] = prefix + format_list([label])
        cluster_position = positions[-1] + 1.6
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(0, 1), ylim=(cluster_position - 0.9, -0.7), xlabel=axis_label)
    return figure


def _draw_ratios(tables: dict[str, pd.DataFrame]) -> Figure:
    sides = []
    for group, table in tables.items():
        suffix = "" if group == DEFAULT_LEVEL else f" ({format_list([group])})"
        for (name, side), rows in table.groupby(["hypothesis", "side"], sort=False):
            sides.append((f"{side}\nH = {format_list([str(name)])}{suffix}", rows))
    del sides[_MAX_CLUSTER_COUNT:]
    figure = style.create_figure(height=0.7 + 0.6 * len(sides))
    axes = figure.subplots()
    for position, (_, rows) in enumerate(sides):
        jitter = (np.arange(len(rows)) * 0.618 % 1 - 0.5) * 0.5  # keeps ties visible
        axes.plot(rows["ratio"], position + jitter, "o", color=GREY, alpha=0.7, mew=0)
        axes.vlines(rows["ratio"].median(), position - 0.35, position + 0.35, OBSERVED, lw=1.5)
    axes.set_yticks(range(len(sides)), [label for label, _ in sides])
    axes.set(ylim=(len(sides) - 0.5, -0.5), xlabel="Ratio")
    return figure
