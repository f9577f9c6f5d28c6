"""Numbers, names, tables and paragraphs as plain text, the same in every result and error."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import SupportsInt

from rich.cells import cell_len

# Control codes can move a terminal's cursor, and direction overrides can reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMERIC = re.compile(r"[-+<]? ?[\d,.]+(e[-+]?\d+)?%?|-?inf|-|")


def escape_controls(text: str) -> str:
    r"""Replace control characters and direction overrides by their escape sequences.

    >>> print(escape_controls("Ohio\x1b[2J"))
    Ohio\x1b[2J
    """
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def to_single_line(text: str) -> str:
    """Escape the control characters of `text`, and replace line breaks and tabs by spaces."""
    return re.sub(r"\s*[\n\t]\s*", " ", escape_controls(text))


def format_number(value: float | None, *, decimals: int = 3) -> str:
    """Format `value` with `decimals` decimals, or as a dash if it is None or NaN.

    >>> [format_number(value) for value in (1162, 0.5, -0.0001, float("nan"))]
    ['1,162', '0.500', '0.000', '-']
    """
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,}" if isinstance(value, Integral) else f"{value:z.{decimals}f}"


def format_p_value(p: float | None) -> str:
    """Format a p value to three decimals, without rounding it to zero.

    >>> format_p_value(0.0412), format_p_value(1e-9)
    ('0.041', '<0.001')
    """
    return "<0.001" if p is not None and p < 0.001 else format_number(p)


def format_p_clause(p: float | None) -> str:
    """Format a p value as a relation, for use within a sentence.

    >>> format_p_clause(0.0412), format_p_clause(1e-9)
    ('p = 0.041', 'p < 0.001')
    """
    text = format_p_value(p)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def format_interval(interval: tuple[float, float]) -> str:
    """Format an interval to two decimals, as one number if both ends round to it.

    >>> format_interval((0.314, 0.352)), format_interval((0.999, 1.0))
    ('0.31 to 0.35', '1.00')
    """
    return " to ".join(dict.fromkeys(format_number(bound, decimals=2) for bound in interval))


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, decimals: int = 3, indent: int = 2
) -> str:
    """Format `rows` under `header`, with text aligned to the left and numbers to the right.

    >>> rows = [("qss", 10, 609.94), ("uniform", 0, None)]
    >>> print(format_table(["model", "k", "BIC"], rows, decimals=1))
      model     k    BIC
      qss      10  609.9
      uniform   0      -
    """
    lines = [[_format_cell(value, decimals) for value in row] for row in (header, *rows)]
    columns = [_align_column(column) for column in zip(*lines, strict=True)]
    return "\n".join((" " * indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True))


def _format_cell(value: object, decimals: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, Real):
        return format_number(value, decimals=decimals)  # type: ignore[arg-type]
    return to_single_line(str(value))


def _align_column(column: Sequence[str]) -> list[str]:
    width = max(map(cell_len, column))
    padded_cells = [(" " * (width - cell_len(cell)), cell) for cell in column]
    if all(_NUMERIC.fullmatch(cell) for cell in column[1:]):
        return [padding + cell for padding, cell in padded_cells]
    return [cell + padding for padding, cell in padded_cells]


def quote_truncated(text: str) -> str:
    """Quote `text`, truncated to 60 characters."""
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def format_list(names: Iterable[str], *, max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, and count the others.

    >>> format_list("ABCDEFGHIJ")
    'A, B, C, D, E, F, G, H and 2 more'
    """
    truncated_names = [quote_truncated(name)[1:-1] for name in names]
    suffix = (
        f" and {len(truncated_names) - max_count:,} more"
        if len(truncated_names) > max_count
        else ""
    )
    return ", ".join(truncated_names[:max_count]) + suffix


def format_count(count: SupportsInt, singular: str, plural: str = "") -> str:
    """Format `count` with its noun. The plural is by default the singular with an s.

    >>> format_count(1, "row"), format_count(1162, "class", "classes")
    ('1 row', '1,162 classes')
    """
    return f"{int(count):,} {singular if count == 1 else plural or singular + 's'}"


def format_participant_count(count: float) -> str:
    """Format `count` as "1 person" or "2 people"."""
    return format_count(count, "person", "people")


def wrap_paragraph(text: str, indent: str = "  ") -> str:
    """Wrap `text` to 96 columns, with `indent` before each line."""
    return textwrap.fill(to_single_line(text), 96, initial_indent=indent, subsequent_indent=indent)


def format_conclusions(headline: str, *details: str) -> str:
    """Format the sentence `headline`, with the sentences `details` indented below it."""
    return "\n".join(
        [
            _wrap_with_hanging_indent(headline, ""),
            *(_wrap_with_hanging_indent(sentence, "  ") for sentence in details),
        ]
    )


def _wrap_with_hanging_indent(sentence: str, indent: str) -> str:
    """Wrap `sentence` to 100 columns, never within a relation such as p < 0.001."""
    protected_text = re.sub(r" ([=<]) ", "\0\\1\0", to_single_line(sentence))
    lines = textwrap.fill(
        protected_text, 100, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False
    )
    return lines.replace("\0", " ")
