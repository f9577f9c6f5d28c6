"""Parse and format the text of one cell: missing values, numbers and lists."""

import json
import math
import re
import unicodedata
from datetime import timedelta

import numpy as np

DECLARED_MISSING = "<NA>"  # replaces a missing-value code, which an empty cell must not resemble
_MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "#null!", "."})
_MISSING_NUMBER = _MISSING | {"none", "-", "--", "–", "—", "missing"}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff\x00\x1a]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # East Asian keyboards
_DECIMAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")
_FRACTION = re.compile(r"(\d{1,15}) ?/ ?([1-9]\d{0,14})")
_GROUPED = re.compile(r"([1-9]\d{0,2}([ '’.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_ONE_RESPONSE = re.compile(r'\{"[^"]*": ?"?([^",]*)"?\}')  # how jsPsych saves a one-item survey
_ITEM = re.compile(r'"([^"]+)"|(\S+)')
_SEPARATOR = re.compile(r'(?:[,;|→]|-?>| then )(?=[^"]*(?:"[^"]*"[^"]*)*$)')
_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|sum|means?|averages?|avg\.?|median|mittelwert|moyenne|promedio):?",
    re.IGNORECASE,
)
_DURATION = re.compile(r"(\d{1,6}) days?,? (\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_DIGITS = re.compile(r"\d+")
_MAX_NUMBER_LENGTH = 100


def normalize_text(text: str) -> str:
    """Collapse whitespace, remove invisible characters and apply Unicode NFC."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).translate(_FULL_WIDTH))
    return " ".join(text.split())


def format_cell(value: object) -> str:
    """Format a value from a spreadsheet or a DataFrame as CSV cell text.

    A duration is written in seconds, and a mapping as JSON.

    >>> format_cell(7.0), format_cell(0.1 + 0.2), format_cell(None)
    ('7', '0.3', '')
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return ", ".join(f'"{item}"' if "," in item else item for item in map(format_cell, value))
    if isinstance(value, dict):
        answers = {str(name): answer for name, answer in value.items()}
        return json.dumps(answers, ensure_ascii=False, separators=(",", ":"), default=format_cell)
    if isinstance(value, timedelta):
        return format_cell(value.total_seconds())
    if isinstance(value, np.timedelta64):
        return format_cell(value / np.timedelta64(1, "s"))
    return "" if value is None else str(value)


def normalize_value(value: object) -> str:
    """Format a value as cell text, and normalize that text."""
    return normalize_text(format_cell(value))


def convert_duration(text: str) -> str:
    """Convert a timedelta as pandas writes it to seconds, and return other text unchanged.

    >>> convert_duration("0 days 00:01:02.500000")
    '62.5'
    """
    if not (match := _DURATION.fullmatch(text)):
        return text
    days, hours, minutes, seconds = map(float, match.groups())
    return format_cell(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def mask_digits(text: str) -> str:
    """Replace each run of digits with 0, so that identifiers such as p9 and P10 compare equal."""
    return _DIGITS.sub("0", text.casefold())


def has_text(text: str) -> bool:
    """Return whether a cell is neither empty nor a declared missing value. NA may be a label."""
    return text not in ("", DECLARED_MISSING)


def is_missing(text: str) -> bool:
    """Return whether a cell is empty or holds a missing-value marker such as NA."""
    return text.casefold() in _MISSING


def is_missing_number(text: str) -> bool:
    """Return whether a numeric cell is missing, which includes "none" and dashes."""
    return text.casefold() in _MISSING_NUMBER


def is_total(text: str) -> bool:
    """Return whether a label, such as Total or Mean, marks a summary of other cells."""
    return bool(_TOTAL.fullmatch(text))


def is_zero_padded(text: str) -> bool:
    """Return whether digits have a leading zero, as in the identifier 007."""
    return text.startswith("0") and text[1:2].isdigit()


def parse_number(text: str, *, full_scale: float | None = 100) -> float | None:
    """Parse a finite number, or return None.

    `full_scale` is the value of 100%. If it is None, a percentage is not a number.

    >>> [parse_number(text) for text in ("0,5", "35 %", "1/4", "1.200,5", "inf", "1_0")]
    [0.5, 35.0, 0.25, 1200.5, None, None]
    """
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    if _DECIMAL.fullmatch(text):
        value = float(text.replace(",", "."))
        return value if math.isfinite(value) else None
    if text.startswith("−"):
        return parse_number("-" + text[1:], full_scale=full_scale)
    if text.endswith("%") and full_scale is not None:
        percent = parse_number(text[:-1].rstrip(), full_scale=None)
        return None if percent is None else float(format_cell(percent * (full_scale / 100)))
    if match := _FRACTION.fullmatch(text):
        return int(match[1]) / int(match[2])
    if match := _GROUPED.fullmatch(text):
        return float(f"{match[1].replace(match[2], '')}.{match[3] or 0}")
    if match := _ONE_RESPONSE.fullmatch(text):
        return parse_number(match[1].strip(), full_scale=full_scale)
    return None


def is_number(text: str) -> bool:
    """Return whether `parse_number` accepts a cell."""
    return parse_number(text) is not None


def split_items(text: str) -> tuple[str, ...]:
    """Split a list at commas, semicolons, bars, arrows or "then", and otherwise at spaces.

    >>> split_items('Gore "Bill Clinton"'), split_items("Al Gore, Bill Clinton")
    (('Gore', 'Bill Clinton'), ('Al Gore', 'Bill Clinton'))
    """
    if text.startswith('["') and text.endswith('"]'):  # a JSON array, as in jsPsych's CSV files
        text = text[1:-1]
    parts = _SEPARATOR.split(text)
    if len(parts) > 1:
        return tuple(part.strip().strip('"') for part in parts)
    return tuple(quoted_item or unquoted_item for quoted_item, unquoted_item in _ITEM.findall(text))
