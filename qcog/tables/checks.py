"""Detect duplicate rows, pooled scenarios and misspelled names, which would alter the design."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np
lazy from scipy.special import fdtrc

from qcog.arrays import FloatArray, IndexArray
from qcog.display import format_count, format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import is_missing
from qcog.tables.columns import LayoutOptions, identify_rows, list_extra_columns
from qcog.tables.names import sort_names
from qcog.tables.sheet import Column, Sheet, combine_codes, find_first_rows

_MAX_FACTOR_LEVELS = 12
_DESIGN_HEADER = re.compile(
    r"(.*_)?(study|exp|experiment|scenario|story|vignette|cond|condition|group|treatment|task|"
    r"pair|sample|topic|problem|file)(_?(id|no|number|name|type))?"
)
_REPETITION_HEADER = re.compile(
    r"(.*_)?(block|trial|session|rep|repeat|repetition|replicate|run|round|wave|day|date|time|"
    r"timestamp|order)(_.*)?"
)
# These names mark a scenario if the questions recur under each level, and otherwise a counter.
_SCENARIO_HEADER = re.compile(
    r"(.*_)?(item|case|context|scene|situation|stimulus|stim|set|version|domain|character|target|"
    r"profile|description|text|material|variant)(_?(id|no|nr|num|number|index|code|type))?"
)
_MIN_COVERAGE = 0.9  # of a participant's questions, by each level of a scenario column
_MIN_MEAN_DIFFERENCE = 0.05  # as a proportion of the scale
_SIGNIFICANCE_LEVEL = 0.001
_MIN_NAME_LENGTH = 4  # shorter names that differ in one character, such as Qa and Qb, are codes
_TWO_EDIT_LENGTH = 7
_MAX_NAME_LENGTH = 100
_MAX_COMPARED_NAMES = 200  # bounds the pairwise comparison
_MAX_FREQUENCY_RATIO = 1 / 4
_TOKEN = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True)
class Trials:
    """Each row's participant code, question code and responses, of shape (rows, k) in [0, 1]."""

    participant: IndexArray
    question: IndexArray
    responses: FloatArray


def reject_duplicates(
    sheet: Sheet,
    keys: IndexArray,
    column: Column,
    extra_columns: Sequence[Column],
    requirement: str,
) -> None:
    """Raise InputError if `keys`, of shape (rows,), repeat. Name a column that separates them."""
    if (pair := _find_duplicate_pair(keys)) is None:
        return
    separating_columns = list(
        filter(_has_repeated_values, _rank_separating_columns(keys, extra_columns))
    )
    remedy = "Remove or rename one."
    if separating_columns:
        name = quote_header(separating_columns[0])
        remedy = f"The rows differ in {name}: add --by {name}, or keep one with --where."
    raise InputError(
        f"{sheet.format_location(pair[1], column)}: {requirement}, found "
        f"{quote_truncated(column[pair[1]])} twice, also in {sheet.format_location(pair[0])}. "
        f"{remedy}"
    )


def resolve_wide_rows(
    sheet: Sheet, options: LayoutOptions, used_columns: Sequence[Column | None]
) -> tuple[Column, list[Column], IndexArray]:
    """Identify the rows of a wide table, and reject a participant who has two in one group.

    Returns:
        The participant column, the columns that are neither it nor in `used_columns`, and the
        rank of each row's (participant, group), of shape (rows,).
    """
    participant = identify_rows(sheet)
    extra_columns = list_extra_columns(sheet, [*used_columns, participant])
    unit_codes = combine_codes(participant.codes, options.get_group_codes(len(sheet)))
    requirement = "a wide table has one row per participant"
    reject_duplicates(sheet, unit_codes, participant, extra_columns, requirement)
    return participant, extra_columns, unit_codes


def validate_repeats(
    sheet: Sheet,
    keys: IndexArray,
    extra_columns: Sequence[Column],
    description: str,
    *,
    allows_repeats: bool = True,
    trials: Trials | None = None,
) -> None:
    """Accept rows with equal `keys`, of shape (rows,), as repeats unless a factor separates them.

    `description` names the key in messages. If `allows_repeats`, a column of numeric codes is
    rejected only if `trials` show that it indexes scenarios, and otherwise adds a note. A column
    `repeat` disables the check.
    """
    if _find_duplicate_pair(keys) is None:
        return
    separating_columns = [] if "repeat" in sheet else _rank_separating_columns(keys, extra_columns)
    candidates = [column for column in separating_columns if _is_possible_factor(column)]
    for column in candidates:
        is_design = _is_factor(column) or not allows_repeats or _is_scenario(column, keys, trials)
        if is_design and (pair := _find_duplicate_pair(keys, column)):
            raise _build_pooling_error(sheet, column, pair, description)
    repeat_count = len(keys) - len(np.unique(keys))
    rows = format_count(repeat_count, "row")
    note = f"Pooled as repeats: {rows} with {description} as an earlier row."
    if factors := [column for column in candidates if len(column.texts) <= _MAX_FACTOR_LEVELS]:
        headers = format_list(column.header for column in factors)
        note += f" They differ in {headers}; if that marks different studies or scenarios, "
        note += f"add --by {quote_header(factors[0])}."
    sheet.add_note(note)


def _is_scenario(column: Column, keys: IndexArray, trials: Trials | None) -> bool:
    """Return whether `column` indexes scenarios, by its name or its effect on the responses.

    `keys`, of shape (rows,), identifies each row's participant and question.
    """
    if trials is None:
        return False
    # Under each level of a scenario column, a participant answers their questions again.
    participant_levels = combine_codes(trials.participant, column.codes)
    level_rows = find_first_rows(participant_levels)
    question_counts = np.bincount(trials.participant[find_first_rows(keys)])
    possible_count = question_counts[trials.participant[level_rows]].sum()
    answered_count = combine_codes(keys, column.codes).max() + 1
    is_crossed = answered_count >= _MIN_COVERAGE * possible_count
    if _SCENARIO_HEADER.fullmatch(column.key):
        return bool(is_crossed or answered_count >= 2 * len(level_rows))
    return bool(is_crossed and np.ptp(trials.question)) and any(
        _has_level_effect(responses, keys, trials.question, column.codes)
        for responses in trials.responses.T
    )


def _has_level_effect(
    responses: FloatArray, cell: IndexArray, question: IndexArray, level: IndexArray
) -> bool:
    """Test whether a participant's responses to a question depend on `level`, by an F test.

    All arrays have shape (rows,), and `cell` identifies the participant and the question. The
    effect must also reach `_MIN_MEAN_DIFFERENCE`, since a large sample detects practice effects.
    """
    cell, question_level = combine_codes(cell), combine_codes(question, level)
    cell_sizes, level_sizes = np.bincount(cell), np.bincount(question_level)
    deviations = responses - (np.bincount(cell, responses) / cell_sizes)[cell]
    effects = (np.bincount(question_level, deviations) / level_sizes)[question_level]
    effect_df = len(level_sizes) - len(np.unique(question))
    residual_df = len(cell) - len(cell_sizes) - effect_df
    # Two levels that differ by d have effects of ±d / 2.
    if min(effect_df, residual_df) < 1 or 2 * np.sqrt(np.mean(effects**2)) < _MIN_MEAN_DIFFERENCE:
        return False
    residual_variance = max(np.sum((deviations - effects) ** 2) / residual_df, 1e-12)
    statistic = np.sum(effects**2) / effect_df / residual_variance
    return bool(fdtrc(effect_df, residual_df, statistic) < _SIGNIFICANCE_LEVEL)


def _build_pooling_error(
    sheet: Sheet, column: Column, rows: Sequence[int], description: str
) -> InputError:
    """Return the error for two `rows` that differ in `column`. `description` names their key."""
    (first_row, second_row), name = rows, quote_header(column)
    remedy = f"--by {name}"
    if len(column.texts) > _MAX_FACTOR_LEVELS and "question" in sheet:  # it may be question text
        remedy += f" or with --columns question={name} and a codebook"
    return InputError(
        f"{sheet.format_location(second_row, column)}: this row and "
        f"{sheet.format_location(first_row)} hold {description} under "
        f"{quote_truncated(column[second_row])} and {quote_truncated(column[first_row])}, "
        f"and would be pooled. Keep them apart with {remedy}, "
        f"or pool them with --columns repeat={name}."
    )


def note_pooled_factors(
    sheet: Sheet, extra_columns: Sequence[Column], events: Collection[str] = ()
) -> None:
    """Add a note if a column named like a condition, or like an event, has several levels."""
    factors = {
        column.name: column
        for column in extra_columns
        if (_has_design_name(column) or column.name in events)
        and column.key != "file"
        and sum(not is_missing(text) for text in column.texts) > 1
    }
    if factors:
        names = sorted(sort_names(factors), key=lambda name: name in events)
        sheet.add_note(
            f"The levels of {format_list(names)} are read together. To analyse each on its own, "
            f"add --by {quote_header(factors[names[0]])}."
        )


def _has_design_name(column: Column) -> bool:
    """Return whether `column` is named like a condition, or like a scenario with few levels."""
    is_scenario = len(column.texts) <= _MAX_FACTOR_LEVELS and _SCENARIO_HEADER.fullmatch(column.key)
    return bool(is_scenario or _DESIGN_HEADER.fullmatch(column.key))


def note_unused_columns(sheet: Sheet, extra_columns: Sequence[Column]) -> None:
    """Add a note that lists `extra_columns`, for a layout that keeps no covariates."""
    note_pooled_factors(sheet, extra_columns)
    sheet.note_names("Not used", sort_names(column.name for column in extra_columns))


def _find_duplicate_pair(
    keys: IndexArray, differing_column: Column | None = None
) -> tuple[int, int] | None:
    """Return the first (original, duplicate) rows with equal `keys`, of shape (rows,), or None.

    With `differing_column`, the two rows must also differ in that column.
    """
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    originals = first_rows[inverse]
    codes = np.arange(len(keys)) if differing_column is None else differing_column.codes
    duplicates = np.flatnonzero(codes != codes[originals])
    return (int(originals[duplicates[0]]), int(duplicates[0])) if duplicates.size else None


def _rank_separating_columns(keys: IndexArray, extra_columns: Sequence[Column]) -> list[Column]:
    """List the columns that separate equal `keys`, of shape (rows,), best for --by first."""
    key_count = len(np.unique(keys))
    split_counts = {
        column: int(combine_codes(keys, column.codes).max()) + 1 - key_count
        for column in extra_columns
        if len(column.texts) > 1
    }

    def get_sort_key(column: Column) -> tuple[object, ...]:
        has_many_levels = len(column.texts) > _MAX_FACTOR_LEVELS
        count_and_length = len(column.texts), max(map(len, column.texts))
        return (
            not _is_factor(column),
            has_many_levels,
            -split_counts[column],
            count_and_length,
            column.name,
        )

    return sorted(filter(split_counts.__getitem__, split_counts), key=get_sort_key)


def _has_repeated_values(column: Column) -> bool:
    return len(column.texts) <= len(column.codes) / 2 + 1


def _is_possible_factor(column: Column) -> bool:
    """Return whether a column could be a design factor, rather than a trial number or a time."""
    is_repeated = _has_repeated_values(column) and not _REPETITION_HEADER.fullmatch(column.key)
    return is_repeated or bool(_DESIGN_HEADER.fullmatch(column.key))


def _is_factor(column: Column) -> bool:
    """Return whether a column is a design factor, by its name or its repeated words."""
    words = [text for text in column.texts if text[:1].isalpha() and not is_missing(text)]
    has_word_levels = _is_possible_factor(column) and len(words) > 1
    return has_word_levels or bool(_DESIGN_HEADER.fullmatch(column.key))


def quote_header(column: Column) -> str:
    """Return the header as a command-line argument, in quotes if it needs them."""
    return column.header if re.fullmatch(r"[\w.]+", column.header) else f'"{column.header}"'


@dataclass(frozen=True)
class Usage:
    """`names` occur together in `row_count` entries. `detail` completes the entry's key."""

    names: tuple[str, ...]
    detail: Hashable
    row_count: int


def validate_spellings(sheet: Sheet, usages: Iterable[Usage], noun: str) -> None:
    """Raise InputError if two similar names in `usages` are probably spellings of one name.

    Similar names, such as Iran and Iraq, are distinct if they occur in one usage, if no name
    co-occurs with both, or if both are frequent and have the same index in otherwise equal usages.
    """
    usages_by_name: defaultdict[str, list[Usage]] = defaultdict(list)
    row_counts: Counter[str] = Counter()
    for usage in usages:
        for name in set(usage.names):
            usages_by_name[name].append(usage)
            row_counts[name] += usage.row_count
    for pair in _find_similar_pairs(usages_by_name):
        rare_name, frequent_name = sorted(pair, key=row_counts.__getitem__)
        if any(map(sheet.is_confirmed, pair)):
            continue
        rare_neighbors, frequent_neighbors = (
            {other_name for usage in usages_by_name[name] for other_name in usage.names} - {name}
            for name in (rare_name, frequent_name)
        )
        is_unrelated = (
            rare_neighbors and frequent_neighbors and not rare_neighbors & frequent_neighbors
        )
        if frequent_name in rare_neighbors or is_unrelated:
            continue
        rare_keys, frequent_keys = (
            _mask_name(name, usages_by_name[name]) for name in (rare_name, frequent_name)
        )
        is_rare = row_counts[rare_name] <= _MAX_FREQUENCY_RATIO * row_counts[frequent_name]
        if is_rare or rare_keys.isdisjoint(frequent_keys):
            raise build_spelling_error(sheet, noun, rare_name, frequent_name)


def build_spelling_error(sheet: Sheet, noun: str, misspelled: str, intended: str) -> InputError:
    """Return the error about two spellings of one name. `noun` is a plural, such as "events"."""
    return InputError(
        f"{sheet.name}: the {noun} {quote_truncated(misspelled)} and {quote_truncated(intended)} "
        "look like two spellings of one name. Correct the spelling. If they are distinct, "
        "confirm that with a --codebook row whose label and question are both "
        f"{quote_truncated(misspelled)}."
    )


def _mask_name(name: str, usages: Iterable[Usage]) -> set[Hashable]:
    """Return the key of each usage, with `name` replaced by None."""
    return {
        (
            tuple(None if other_name == name else other_name for other_name in usage.names),
            usage.detail,
        )
        for usage in usages
    }


def _find_similar_pairs(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of similar names. Names with different digits, such as Q1 and Q2, differ."""
    names_by_digits: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in sort_names(name for name in names if len(name) <= _MAX_NAME_LENGTH):
        names_by_digits[tuple(re.findall(r"\d+", name))].append(name)
    for candidates in names_by_digits.values():
        if len(candidates) <= _MAX_COMPARED_NAMES:
            yield from (pair for pair in combinations(candidates, 2) if _is_similar(*pair))


def _is_similar(first: str, second: str) -> bool:
    """Return whether the words in which two names differ are within a small edit distance.

    >>> _is_similar("Goer", "Gore"), _is_similar("ItemA", "ItemB"), _is_similar("fair", "unfair")
    (True, False, False)
    """
    if abs(len(first) - len(second)) > 2 or first.casefold() == second.casefold():
        return False
    first_words = [word.casefold() for word in _TOKEN.findall(first)]
    second_words = [word.casefold() for word in _TOKEN.findall(second)]
    if first_words and "".join(first_words) == "".join(second_words):
        return re.findall(r"[-+<>=]", first) == re.findall(r"[-+<>=]", second)
    first = "".join(word for word in first_words if word not in second_words)
    second = "".join(word for word in second_words if word not in first_words)
    length = max(len(first), len(second))
    if length < _MIN_NAME_LENGTH:
        return False
    # A different initial with two edits is usually a prefix, as in increase and decrease.
    max_edits = 2 if length >= _TWO_EDIT_LENGTH and first[:1] == second[:1] else 1
    return count_edits(first, second) <= max_edits


def count_edits(first: str, second: str) -> int:
    """Count the characters of the longer text that the other lacks. A transposition counts 1."""
    # SequenceMatcher is greedy, so its result depends on the order of its arguments.
    matchers = SequenceMatcher(None, first, second), SequenceMatcher(None, second, first)
    matches = (matcher.get_matching_blocks() for matcher in matchers)
    return max(len(first), len(second)) - max(
        sum(block.size for block in blocks) for blocks in matches
    )
