"""Figures of simulated ratings, of recovery and of power."""

from collections.abc import Iterator
from functools import singledispatch
from itertools import cycle

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import NullFormatter

from qcog.models.ratings.comparison.interference import count_shared_draws
from qcog.models.ratings.custom.prediction import RatingPrediction
from qcog.models.ratings.planning.power import SAMPLE_SIZES, TARGET_POWER, Power
from qcog.models.ratings.planning.recovery import Recovery
from qcog.models.ratings.planning.simulation import Simulation
from qcog.reports import style
from qcog.reports.style import BLUE, GREY, MAX_PANELS, CaptionedFigure, create_figure, create_panels


@singledispatch
def build_figures(result: object) -> Iterator[CaptionedFigure]:
    """Build every figure of `result`."""
    raise NotImplementedError


@build_figures.register
def _plot_simulation(result: Simulation) -> Iterator[CaptionedFigure]:
    table, scale = result.ratings, result.plan.scale
    columns = [name for name in table if name == "rating" or str(name).startswith("P(")]
    ratings = table[columns].to_numpy(float).ravel()
    rating_indices = scale.find_indices(ratings[~np.isnan(ratings)])
    counts = np.bincount(rating_indices, minlength=scale.point_count)
    figure = create_figure(height=2.4)
    axes = figure.subplots()
    axes.bar(scale.values, counts / counts.sum(), width=0.85 * scale.step, color=BLUE)
    axes.set(xlabel="simulated rating", ylabel="share of ratings")
    yield CaptionedFigure("ratings", f"All ratings, as simulated from {result.plan.title}.", figure)


@build_figures.register
def _plot_prediction(result: RatingPrediction) -> Iterator[CaptionedFigure]:
    distributions = result.distributions.iloc[:, :MAX_PANELS]
    figure, grid = create_panels(distributions.shape[1])
    for axes, (question, masses) in zip(grid, distributions.items(), strict=True):
        axes.fill_between(distributions.index, masses, step="mid", color=BLUE, linewidth=0)
        axes.set(title=str(question), ylim=(0, 1.05 * distributions.to_numpy().max()))
    figure.supxlabel("rating", fontsize="medium")
    figure.supylabel("probability", fontsize="medium")
    caption = "The predicted distribution of each question's ratings."
    yield CaptionedFigure("distributions", caption, figure)


@build_figures.register
def _plot_recovery(result: Recovery) -> Iterator[CaptionedFigure]:
    groups = list(result.estimates.groupby("parameter", sort=False))[-MAX_PANELS:]
    if groups:
        figure, grid = create_panels(len(groups))
        for axes, (name, rows) in zip(grid, groups, strict=True):
            values = rows[["true", "estimate"]].to_numpy(float)
            axes.plot(*[[values.min(), values.max()]] * 2, color=GREY, linewidth=0.8)
            axes.plot(*values.T, ".", color=BLUE, alpha=0.6, markeredgewidth=0)
            if values.min() >= 1 and values.max() > 30 * values.min():
                axes.set(xscale="log", yscale="log")
                _set_plain_ticks(axes.xaxis, axes.yaxis)
            axes.set_title(str(name))
        figure.supxlabel("true value", fontsize="medium")
        figure.supylabel("estimate", fontsize="medium")
        caption = "Each simulated person's estimates against the truth."
        yield CaptionedFigure("recovery", caption, figure)
    if len(result.confusion):
        models = list(result.confusion["model"].unique())
        proportions = result.confusion["share"].to_numpy().reshape(len(models), -1)
        figure = create_figure(width=2.6 + 0.7 * len(models), height=1.5 + 0.55 * len(models))
        axes = figure.subplots()
        axes.imshow(proportions, vmin=0, vmax=1, aspect="auto")
        for (row, column), proportion in np.ndenumerate(proportions):
            colour = style.OBSERVED if proportion > 0.55 else "white"
            axes.text(column, row, f"{proportion:.0%}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(models)), models, rotation=25, ha="right")
        axes.set_yticks(range(len(models)), models)
        axes.set(xlabel=f"best by {result.criterion}", ylabel="true model")
        caption = "The share of simulated people whom each model fits best."
        yield CaptionedFigure("confusion", caption, figure)


@build_figures.register
def _plot_power(result: Power) -> Iterator[CaptionedFigure]:
    figure, ticks = create_figure(), np.array(result.participants)
    sample_sizes = SAMPLE_SIZES[(ticks[0] / 2 <= SAMPLE_SIZES) & (2 * ticks[-1] >= SAMPLE_SIZES)]
    axes, lines = figure.subplots(), []
    for effect, colour, marker in zip(result.effects, cycle(style.COLOURS), cycle(style.MARKERS)):
        power, low, high = effect.compute_power(sample_sizes, count_shared_draws)
        axes.fill_between(sample_sizes, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(sample_sizes, power, color=colour, linewidth=1)
        power_at_ticks = effect.compute_power(ticks, count_shared_draws)[0]
        lines += axes.plot(ticks, power_at_ticks, marker, color=colour)
    axes.axhline(TARGET_POWER, color=GREY, linestyle="--", linewidth=0.8)
    axes.set(xscale="log", xticks=ticks, ylim=(0, 1.02), xlabel="people", ylabel="power")
    _set_plain_ticks(axes.xaxis)
    figure.legend(
        lines, [effect.name for effect in result.effects], loc="outside upper right", ncols=2
    )
    caption = "The power of each test. A band is the 95% interval that the simulation leaves."
    yield CaptionedFigure("power", caption, figure)


def _set_plain_ticks(*log_axes: Axis) -> None:
    # The default labels of a logarithmic axis are mathtext, which the style disables.
    for axis in log_axes:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
