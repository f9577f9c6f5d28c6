"""The size, fonts and colours of every figure, legible in print and in greyscale."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import matplotlib.style
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can distinguish.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#222222", "#999999"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, GREY)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
QUANTUM, CLASSICAL, OBSERVED = BLUE, VERMILION, BLACK
PALE = "#CFCFCF"  # for bars that have markers on them
SEQUENTIAL, DIVERGING = "cividis", "RdBu_r"

PAGE_WIDTH = 7.0  # inches: a journal's two columns
MAX_PANELS, _MAX_COLUMNS = 16, 4  # per figure, and per row of panels

_RC_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "image.cmap": SEQUENTIAL,
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "savefig.dpi": 150,
    "text.parse_math": False,  # a name such as "$x^" is text
}
_FONT_KEYS = ("font.family", "font.sans-serif", "font.serif", "font.monospace")


@dataclass(frozen=True)
class CaptionedFigure:
    """A figure with the stem of its files and its caption."""

    name: str
    caption: str
    figure: Figure


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the shared style over matplotlib's defaults, keeping only the user's font families."""
    user_settings: Any = matplotlib.rcParams
    fonts = {key: user_settings[key] for key in _FONT_KEYS}
    # The last family supplies any glyph that the user's lack, such as the minus sign in cmr10.
    fonts["font.family"] = list(dict.fromkeys([*fonts["font.family"], "DejaVu Sans"]))
    with matplotlib.style.context(["default", _RC_SETTINGS, fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="cmr10 font should ideally be used")
        # Missing glyphs are drawn as boxes, and very long names can make the layout infeasible.
        # The figure is still useful, and the tables hold the names.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        warnings.filterwarnings("ignore", message="Matplotlib currently does not support")
        warnings.filterwarnings("ignore", message="constrained_layout not applied")
        yield


class StyledFigure(Figure):
    """A figure that applies the shared style whenever it is rendered, in a notebook too."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        # Ticks are created during rendering, with the rcParams that apply then.
        with apply_style():
            super().savefig(*args, **kwargs)

    def draw(self, renderer: RendererBase) -> None:
        with apply_style():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=110)
        return png.getvalue()


def create_figure(*, width: float = PAGE_WIDTH, height: float = 3.2) -> Figure:
    """Create an empty figure with a constrained layout. Its size is in inches."""
    return StyledFigure(figsize=(width, height), layout="constrained")


def create_panels(panel_count: int) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of `panel_count` small panels, and return it with their axes."""
    column_count, row_count = min(panel_count, _MAX_COLUMNS), math.ceil(panel_count / _MAX_COLUMNS)
    width = max(PAGE_WIDTH * column_count / _MAX_COLUMNS, 3.5)
    figure = create_figure(width=width, height=0.7 + 1.6 * row_count)
    return figure, [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)
    ]


def generate_dodge_styles(
    series_count: int, width: float
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield `series_count` pairs of an offset within `width` and an unfilled marker style."""
    for index in range(series_count):
        colour, marker = COLOURS[index % len(COLOURS)], MARKERS[1 + index % (len(MARKERS) - 1)]
        offset = width * ((index + 0.5) / series_count - 0.5)
        yield offset, {"color": colour, "marker": marker, "mfc": "none"}
