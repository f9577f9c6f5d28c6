"""Build a result's figures, and render them as PNG and PDF."""

import io
from dataclasses import dataclass
from importlib import import_module

lazy from matplotlib.figure import Figure

from qcog.commands import COMMANDS
from qcog.results import Result
lazy from qcog.reports.style import CaptionedFigure, apply_style


@dataclass(frozen=True)
class RenderedFigure:
    """A figure's file stem, caption and file contents."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


def figures(result: Result) -> dict[str, Figure]:
    """Return the matplotlib figures that `out` saves for this result, by file stem."""
    return {
        captioned_figure.name: captioned_figure.figure
        for captioned_figure in build_result_figures(result)
    }


def build_result_figures(result: Result) -> list[CaptionedFigure]:
    """Build the figures of `result` and then of its parts, in the shared style."""
    for command in COMMANDS:
        if module_name := command.figure_modules.get(result.kind):
            with apply_style():
                result_figures = list(import_module(module_name).build_figures(result))
            return result_figures + [
                figure for part in result.parts for figure in build_result_figures(part)
            ]
    return []


def render_figures(result: Result) -> list[RenderedFigure]:
    """Render each figure of `result`. Equal results give identical bytes."""
    rendered_figures = []
    for captioned_figure in build_result_figures(result):
        figure, png, pdf = captioned_figure.figure, io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        figure.set_layout_engine(None)  # avoid recomputing the layout for the PDF
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        contents = png.getvalue(), pdf.getvalue()
        rendered_figures.append(
            RenderedFigure(captioned_figure.name, captioned_figure.caption, *contents)
        )
    return rendered_figures
