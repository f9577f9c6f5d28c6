"""The figure of the bounds from summaries: the diagonal of ρ, and the range of its purity."""

from collections.abc import Iterator

from qcog.models.belief_updates.summaries import SummaryPopulation
from qcog.reports.figures.density import MAX_GROUPS
from qcog.reports.figures.hypotheses import draw_distributions
from qcog.reports.style import GREY, OBSERVED, QUANTUM, SKY, CaptionedFigure, create_figure


def build_figures(result: SummaryPopulation) -> Iterator[CaptionedFigure]:
    """Yield a figure for each group of `result`."""
    for group in result.groups[:MAX_GROUPS]:
        figure = create_figure(height=2.9)
        mean_axes, purity_axes = figure.subplots(1, 2, width_ratios=[3, 1])
        series = {
            "diagonal of ρ": (group.density.diagonal(), GREY),
            "mean posterior": (group.posterior, OBSERVED),
        }
        draw_distributions(mean_axes, group.basis, series)
        low, high = group.purity
        purity_axes.bar("any\nphases", high - low, bottom=low, width=0.5, color=SKY)
        if (lower_bound := group.purity_floor) is not None:
            purity_axes.bar(
                "amplitudes\n≥ 0", high - lower_bound, bottom=lower_bound, width=0.5, color=QUANTUM
            )
        purity_axes.set(ylim=(0, 1), ylabel="Purity, tr ρ²")
        has_one_group = len(result.groups) == 1
        suffix, title = ("", "") if has_one_group else (f"_{group.group}", f"{group.group}: ")
        caption = "The mean prior, which is the diagonal of ρ, and the bounds on its purity."
        yield CaptionedFigure(f"bounds{suffix}", title + caption, figure)
