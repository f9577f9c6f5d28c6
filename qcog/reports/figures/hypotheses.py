"""Panels over a list of hypotheses, which the figures of belief updating share."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from qcog.reports.style import DIVERGING, create_figure

MAX_LABEL_COUNT = 20  # on one axis
MAX_BAR_COUNT = 40  # more hypotheses are drawn as a line


def set_name_ticks(axis: Axis, names: Sequence[str]) -> None:
    """Label `axis` with at most `MAX_LABEL_COUNT` evenly spaced entries of `names`."""
    positions = range(0, len(names), math.ceil(len(names) / MAX_LABEL_COUNT))
    labels = [names[i] if len(names[i]) <= 20 else f"{names[i][:19]}…" for i in positions]
    needs_rotation = axis.axes.xaxis is axis and max(map(len, labels)) * len(labels) > 36
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if needs_rotation else {}
    axis.set_ticks(positions, labels, **rotation)  # type: ignore[arg-type]


def draw_distributions(
    axes: Axes, names: Sequence[str], series: Mapping[str, tuple[np.ndarray, str]]
) -> None:
    """Draw grouped bars. `series` maps each label to its values, (hypothesis,), and its colour."""
    positions, width = np.arange(len(names)), 0.8 / len(series)
    for index, (label, (values, colour)) in enumerate(series.items()):
        if len(names) > MAX_BAR_COUNT:
            axes.plot(positions, values, color=colour, label=label, linewidth=0.8)
        else:
            centres = positions - 0.4 + (index + 0.5) * width
            axes.bar(centres, values, width, color=colour, label=label)
    set_name_ticks(axes.xaxis, names)
    axes.set_ylabel("Probability")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(series), borderaxespad=0)


def draw_operator(matrix: np.ndarray, names: Sequence[str]) -> Figure:
    """Return heat maps of the real and any imaginary part of the projector `matrix`, (n, n)."""
    parts = {"Re F": matrix.real, "Im F": matrix.imag} if matrix.imag.any() else {"F": matrix.real}
    figure = create_figure(width=1.6 + 2.7 * len(parts), height=3.4)
    figure.set_layout_engine("compressed")  # prevents clipping of the panel titles
    max_magnitude = np.abs(matrix).max()
    for panel_number, (title, values) in enumerate(parts.items(), start=1):
        axes = figure.add_subplot(1, len(parts), panel_number, title=title)
        image = axes.imshow(values, cmap=DIVERGING, vmin=-max_magnitude, vmax=max_magnitude)
        set_name_ticks(axes.xaxis, names)
        set_name_ticks(axes.yaxis, names)
        axes.tick_params(labelleft=panel_number == 1)
        axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=figure.axes, shrink=0.8)
    return figure
