"""`--where`: select the rows that satisfy a condition, which is parsed and never executed."""

import operator
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from qcog import limits
from qcog.arrays import BoolArray, FloatArray
from qcog.display import format_count, format_list, format_participant_count, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import (
    is_missing,
    is_missing_number,
    is_number,
    is_zero_padded,
    normalize_text,
    parse_number,
)
from qcog.tables.columns import find_participants
from qcog.tables.names import PARTICIPANT_ROLES, sort_names
from qcog.tables.sheet import Column, Sheet

_GRAMMAR = r"""
?any: all (_OR all)*
?all: test (_AND test)*
?test: name RELATION value            -> compare
     | name _IN values                -> among
     | name _NOT _IN values           -> outside
     | _NOT test                      -> negation
     | _EVER "(" any ")"              -> ever
     | "(" any ")"
name: QUOTED | WORD (WORD | ASIDE)*
value: QUOTED | WORD (WORD | ASIDE)*
values: "(" value ("," value)* ")" | "[" value ("," value)* "]" | value ("," value)*

_OR.2: /or(?=[\s(\[])/i | /\|\|?/
_AND.2: /and(?=[\s(\[])/i | /&&?/
_NOT.2: /not(?=[\s(\[])/i
_EVER.2: /ever(?=\s*\()/i
_IN.2: /in(?=[\s(\[])/i
RELATION: /[<>!=]=|[<>=≤≥≠]/
WORD: /[^\s<>=!≤≥≠&|()\[\],"'`]+/
ASIDE: /\([^()]*\)/
QUOTED: /"[^"]*"|'[^']*'|`[^`]*`/
%ignore /\s+/
"""
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_INEQUALITIES |= {"≤": operator.le, "≥": operator.ge}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BOOLEAN_NUMBERS = {"true": "1", "false": "0"}


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr", propagate_positions=True)


@dataclass(frozen=True)
class Condition:
    """Comparisons of columns with values or with other columns, joined by and, or and not.

    `ever(...)` holds in all of a participant's rows if its argument holds in one of them.

    >>> Condition.from_text('Duration (in seconds) > 60 and task in (a, "b c")').columns
    ('Duration (in seconds)', 'task')
    """

    text: str
    tree: Tree[Token]

    @classmethod
    def from_text(cls, text: str) -> Condition:
        """Parse a condition, or raise InputError with the offset of the syntax error."""
        nesting_count = len(re.findall(r"\(|\bnot\b", text, re.IGNORECASE))
        if len(text) > limits.FORMULA_LENGTH or nesting_count > limits.FORMULA_NESTING:
            raise InputError(
                f"--where takes at most {limits.FORMULA_LENGTH:,} characters and "
                f"{limits.FORMULA_NESTING} brackets and negations."
            )
        try:
            return cls(text, _build_parser().parse(text))
        except UnexpectedInput as error:
            raise InputError(
                f"--where cannot read {quote_truncated(text)} near character {error.column}. "
                "Write it like "
                '"catch >= 3 and task == slider", and quote names with symbols or keywords.'
            ) from None

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the columns that the condition names."""
        return sort_names(map(self._get_text, self.tree.find_data("name")))

    @property
    def operands(self) -> tuple[str, ...]:
        """Return the right-hand sides, each of which is a value or the name of a column."""
        return sort_names(map(self._get_text, self.tree.find_data("value")))

    @property
    def is_per_participant(self) -> bool:
        """Return whether the condition depends on a participant's other rows."""
        return any(self.tree.find_data("ever"))

    def filter_rows(self, sheet: Sheet) -> Sheet:
        """Select the rows that satisfy the condition, with a note that counts failures by term."""
        is_kept, failures = np.ones(len(sheet), dtype=bool), []
        for term in _list_subtrees(self.tree) if self.tree.data == "all" else [self.tree]:
            previous_count, is_kept = is_kept.sum(), self._evaluate_node(term, sheet, is_kept)
            criterion = normalize_text(self.text[term.meta.start_pos : term.meta.end_pos])
            failures.append(f"{previous_count - is_kept.sum():,} failed {criterion}")
        if not is_kept.any():
            column = sheet.require_column(self.columns[0], "--where")
            raise InputError(
                f"--where {quote_truncated(self.text)} keeps no row of {sheet.name}. Column "
                f"{quote_truncated(column.header)} holds "
                f"{format_list(filter(None, sort_names(column.texts)))}."
            )
        filtered_sheet = sheet.select_rows(is_kept)
        note = f"Left out {(~is_kept).sum():,} of {format_count(len(sheet), 'row')}"
        if role := next((role for role in PARTICIPANT_ROLES if role in sheet), None):
            removed_count = len(sheet[role].texts) - len(filtered_sheet[role].texts)
            note += f" ({format_participant_count(removed_count)} entirely)"
        note += f' by --where "{normalize_text(self.text)}".'
        sheet.add_note(f"{note} In turn: {'; '.join(failures)}." if failures[1:] else note)
        return filtered_sheet

    def _get_text(self, node: Tree[Token]) -> str:
        tokens = [token for token in node.children if isinstance(token, Token)]
        text = self.text[tokens[0].start_pos : tokens[-1].end_pos]
        return normalize_text(text[1:-1] if tokens[0].type == "QUOTED" else text)

    def _evaluate_node(self, node: Tree[Token], sheet: Sheet, rows: BoolArray) -> BoolArray:
        """Return the mask, of shape (rows,), of the `rows` that satisfy `node`.

        `and` short-circuits, so an excluded row cannot cause an error.
        """
        children = _list_subtrees(node)
        if node.data == "all":
            for child in children:
                rows = self._evaluate_node(child, sheet, rows)
            return rows
        if node.data == "any":
            masks = [self._evaluate_node(child, sheet, rows) for child in children]
            return np.asarray(np.any(masks, axis=0))
        if node.data == "negation":
            return rows & ~self._evaluate_node(children[0], sheet, rows)
        if node.data == "ever":
            participants = _require_participants(sheet).codes
            is_satisfied = self._evaluate_node(children[0], sheet, np.ones(len(sheet), dtype=bool))
            return rows & np.isin(participants, participants[is_satisfied])
        column = sheet.require_column(self._get_text(children[0]), "--where")
        relation = str(node.children[1]) if node.data == "compare" else node.data
        values = node.find_data("value")
        operands = {value: self._resolve_operand(sheet, column, value) for value in values}
        used_columns = [column, *filter(None, operands.values())]
        sheet.reject_unsaved_formulas(used_columns)
        if relation in _INEQUALITIES:
            if used_columns[1:]:
                return _compare_columns(sheet, column, used_columns[1], rows, relation)
            return _compare_value(sheet, column, rows, relation, self._get_text(children[1]))
        matches = [
            _match_columns(column, operand) if operand else self._match_value(column, value)
            for value, operand in operands.items()
        ]
        is_equal = np.any(matches, axis=0)
        return np.asarray(rows & (~is_equal if relation in ("!=", "≠", "outside") else is_equal))

    def _resolve_operand(self, sheet: Sheet, column: Column, node: Tree[Token]) -> Column | None:
        """Return the column that the right-hand side `node` names, or None if it is a value.

        A quoted operand is a value and one in backticks is a column. An unquoted one is a value
        if it is a number, a date, NA or a cell of `column`, and otherwise a column.
        """
        text, quote = self._get_text(node), self.text[node.meta.start_pos]
        named_column = sheet.find_column(text) if text else None
        if quote in "\"'" or (quote == "`" and named_column):
            return named_column if quote == "`" else None
        is_literal = _parse_literal(text) is not None or _DATE.match(text)
        if is_literal or is_missing_number(text) or self._match_value(column, node).any():
            return None
        if named_column:
            return named_column
        # A misspelled column would equal no cell, so that != would keep every row.
        headers = [candidate.header for candidate in sheet.columns if candidate.key != column.key]
        close_matches = get_close_matches(text, headers, n=1, cutoff=0.8)
        cells = [cell for cell in column.texts if not is_missing_number(cell)]
        if close_matches or (cells and all(map(is_number, cells))):
            hint = (
                f"Did you mean the column {quote_truncated(close_matches[0])}? "
                if close_matches
                else ""
            )
            raise InputError(
                f"--where: {quote_truncated(text)} is neither a column of {sheet.name} nor a "
                f"value of {quote_truncated(column.header)}. {hint}It takes a number, date, "
                "column or quoted text."
            )
        return None

    def _match_value(self, column: Column, node: Tree[Token]) -> BoolArray:
        """Return the mask, of shape (rows,), where `column` equals the literal `node`."""
        value = self._get_text(node).casefold()
        is_quoted = getattr(node.children[0], "type", None) == "QUOTED"
        if is_missing(value) and not is_quoted:
            return column.missing_mask
        number = _parse_literal(value)
        is_equal = column.match_rows(lambda text: text.casefold() == value)
        if number is None:
            codes = {
                code for code, label in column.value_labels.items() if label.casefold() == value
            }
            return is_equal | column.match_rows(codes.__contains__)
        # Participants 7 and 007 are distinct, and a float cannot distinguish long identifiers.
        is_identifier = column.key in PARTICIPANT_ROLES and is_equal.any()
        if is_quoted or is_identifier or is_zero_padded(value) or abs(number) >= 2**53:
            return is_equal
        return column.match_rows(lambda text: _parse_literal(text) == number)


def _parse_literal(text: str) -> float | None:
    """Parse a number, where true is 1 and false is 0. Return None for other text."""
    return parse_number(_BOOLEAN_NUMBERS.get(text.casefold(), text))


def _list_subtrees(node: Tree[Token]) -> list[Tree[Token]]:
    return [child for child in node.children if isinstance(child, Tree)]


def _require_participants(sheet: Sheet) -> Column:
    if column := find_participants(sheet):
        return column
    remedy = "Name it with --columns participant=COLUMN."
    raise InputError(f"--where ever(...) needs a participant column in {sheet.name}. {remedy}")


def _compare_value(
    sheet: Sheet, column: Column, rows: BoolArray, relation: str, value: str
) -> BoolArray:
    """Return the mask of the `rows`, of shape (rows,), whose cell satisfies `relation` `value`."""
    compare = _INEQUALITIES[relation]
    rows = rows & ~column.match_rows(is_missing_number)
    if _DATE.match(value):
        requirement = f"--where {relation} needs dates such as 2024-01-31"
        sheet.reject_cells(rows & ~column.match_rows(_DATE.match), column, requirement)
        date = value.replace("T", " ")
        date_column = column.map_texts(lambda text: text.replace("T", " ")[: len(date)])
        return rows & date_column.match_rows(lambda text: compare(text, date))
    if (bound := parse_number(value)) is None:
        raise InputError(
            f"--where {relation} takes a number or a date, found {quote_truncated(value)}."
        )
    return np.asarray(rows & compare(_parse_numbers(sheet, column, rows, relation), bound))


def _parse_numbers(sheet: Sheet, column: Column, rows: BoolArray, relation: str) -> FloatArray:
    """Parse a column to shape (rows,), and reject other text in the mask `rows`."""
    values = column.parse_numbers()
    is_invalid = rows & (np.isnan(values) | column.find_ambiguous_commas())
    sheet.reject_cells(is_invalid, column, f"--where {relation} needs plain numbers")
    return values


def _compare_columns(
    sheet: Sheet, left: Column, right: Column, rows: BoolArray, relation: str
) -> BoolArray:
    """Return the mask of the `rows`, of shape (rows,), in which `left` `relation` `right` holds.

    Both columns hold numbers, or both hold dates.
    """
    rows = rows & ~left.match_rows(is_missing_number) & ~right.match_rows(is_missing_number)
    if (left.match_rows(_DATE.match) & right.match_rows(_DATE.match))[rows].all():
        dates = (np.char.replace(list(side.texts), "T", " ")[side.codes] for side in (left, right))
        return np.asarray(rows & _INEQUALITIES[relation](*dates))
    values = (_parse_numbers(sheet, column, rows, relation) for column in (left, right))
    return np.asarray(rows & _INEQUALITIES[relation](*values))


def _match_columns(left: Column, right: Column) -> BoolArray:
    """Return the mask, of shape (rows,), where `left` equals `right` and is not missing."""
    class_indices: dict[str | float, int] = {}

    def classify_text(text: str) -> int:
        value = _parse_literal(text)
        is_identifier = value is None or is_zero_padded(text) or abs(value) >= 2**53
        key = text.casefold() if value is None or is_identifier else value
        return class_indices.setdefault(key, len(class_indices))

    left_classes = np.array(list(map(classify_text, left.texts)))[left.codes]
    right_classes = np.array(list(map(classify_text, right.texts)))[right.codes]
    return np.asarray((left_classes == right_classes) & ~left.missing_mask)
