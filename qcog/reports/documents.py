"""Format a result's text files: report.html, methods.md and the CSV tables.

Each format escapes its own syntax, so that a user's names are always displayed as text.
"""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

lazy import jinja2
lazy import pandas as pd

import qcog
from qcog.display import escape_controls, format_number, to_single_line
from qcog.reports.rendering import RenderedFigure
from qcog.results import Result

MAX_REPORT_ROWS = 40  # of each table; its CSV file has every row

# Only what Markdown would interpret, so that the page is also readable as plain text.
_MARKUP = re.compile(r"[\\`*$]|<(?=[A-Za-z/!?])|&(?=#?\w+;)|\](?=[(\[:])|(?<!\w)_|_(?!\w)|~(?=~)")
_FORMULA_PREFIX = re.compile(r"\s*[-+=@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


@dataclass(frozen=True)
class _TableExcerpt:
    name: str
    header: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, ...]]
    total_row_count: int


def format_report(
    result: Result, tables: Mapping[str, pd.DataFrame], figures: Sequence[RenderedFigure]
) -> str:
    """Return a self-contained HTML report, conclusions first. The template escapes every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qcog.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("report.html.jinja").render(
        result=result,
        figures=figures,
        tables=[_build_excerpt(name, table) for name, table in tables.items()],
        methods=_format_methods_paragraph(result),
        settings=_format_settings(result),
        version=qcog.__version__,
    )
    return escape_controls(page)


def format_methods(result: Result) -> str:
    """Return the methods paragraph, notes, settings and references as Markdown."""
    settings = [f"{name}: {value}" for name, value in _format_settings(result).items()]
    sections = {
        "Data and exclusions": result.notes,
        "Settings": settings,
        "References": result.citations,
    }
    blocks = ["# Methods", _escape_markdown(escape_controls(_format_methods_paragraph(result)))]
    for heading, items in sections.items():
        if items:
            bullets = (f"- {_escape_markdown(to_single_line(item))}" for item in items)
            blocks += [f"## {heading}", "\n".join(bullets)]
    return "\n\n".join(blocks) + "\n"


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV in which a spreadsheet evaluates no header or cell as a formula."""
    escaped_table = table.rename(columns=escape_formula)
    for index, (_, column) in enumerate(table.items()):
        cells = column.tolist() if column.dtype.kind in "OU" else []
        texts = {cell for cell in cells if isinstance(cell, str)}
        if any(text != escape_formula(text) for text in texts):
            escaped_table.isetitem(index, [escape_formula(cell) for cell in cells])
    # With this terminator the writer also quotes a cell that holds a lone carriage return.
    return escaped_table.to_csv(index=False, lineterminator="\r\n")


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would otherwise evaluate it.

    >>> [escape_formula(cell) for cell in ["=1+1", "-3", "Ohio"]]
    ["'=1+1", '-3', 'Ohio']
    """
    has_prefix = isinstance(cell, str) and _FORMULA_PREFIX.match(cell)
    return f"'{cell}" if has_prefix and not _NUMBER.fullmatch(str(cell)) else cell


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _format_methods_paragraph(result: Result) -> str:
    return f"{result.methods().rstrip()} Computations used qcog {qcog.__version__}."


def _format_settings(result: Result) -> dict[str, str]:
    """Return the non-empty settings, each as text."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in result.settings.items()
        if value not in (None, [], {})
    }


def _build_excerpt(name: str, table: pd.DataFrame) -> _TableExcerpt:
    head = table.head(MAX_REPORT_ROWS).astype(object)
    columns = [_format_column(cells.tolist()) for _, cells in head.where(head.notna(), "").items()]
    return _TableExcerpt(
        name=name,
        header=[str(column) for column in table.columns],
        is_numeric=[dtype.kind in "iufc" for dtype in table.dtypes],
        rows=list(zip(*columns, strict=True)),
        total_row_count=len(table),
    )


def _format_column(values: list[object]) -> list[str]:
    floats = [value for value in values if isinstance(value, float)]
    if all(value.is_integer() for value in floats):  # such as ratings, which need no decimals
        values = [int(value) if isinstance(value, float) else value for value in values]
    return [_format_cell(value) for value in values]


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Real) and not isinstance(value, Integral):
        # A small p value must not be rounded to zero.
        return f"{value:.1e}" if 0 < abs(float(value)) < 0.001 else format_number(float(value))
    return str(value)
