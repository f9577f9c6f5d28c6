"""Interpret answer columns: each question's options, and the order of a table without `order`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from itertools import compress, filterfalse

import numpy as np

from qcog import limits
from qcog.display import format_list, quote_truncated
from qcog.errors import InputError
from qcog.tables.cells import (
    format_cell,
    is_missing,
    is_number,
    is_zero_padded,
    parse_number,
    split_items,
)
from qcog.tables.checks import build_spelling_error, count_edits
from qcog.tables.columns import LayoutOptions
from qcog.tables.names import (
    casefold_name,
    choose_spellings,
    has_role,
    normalize_header,
    sort_names,
)
from qcog.tables.sheet import Column, Sheet, require_numbers

type OptionIndex = tuple[tuple[str, ...], dict[str, int]]  # the options, and each label's index
_YES_NO = ("yes", "no")
_YES, _NO = frozenset({"yes", "y", "true", "1"}), frozenset({"no", "n", "false", "0"})
# These keep their labels in a result, with the affirmative first.
_LOCALIZED_PAIRS = (
    *(("oui", "non"), ("ja", "nein"), ("ja", "nee"), ("ja", "nej"), ("ja", "nei"), ("sí", "no")),
    *(("si", "no"), ("sì", "no"), ("sim", "não"), ("sim", "nao"), ("tak", "nie"), ("ano", "ne")),
    *(("da", "ne"), ("da", "nu"), ("igen", "nem"), ("kyllä", "ei"), ("evet", "hayır")),
    *(("да", "нет"), ("так", "ні"), ("ναι", "όχι"), ("כן", "לא"), ("نعم", "لا"), ("ya", "tidak")),
    *(("是", "否"), ("是", "不是"), ("はい", "いいえ"), ("예", "아니요"), ("네", "아니요")),
    *(("vrai", "faux"), ("wahr", "falsch"), ("verdadero", "falso"), ("waar", "onwaar")),
)
_AFFIRMATIVE_WORDS = frozenset({"yes", "true", *(pair[0] for pair in _LOCALIZED_PAIRS)})
_NEGATIVE_WORDS = frozenset({"false", *(pair[1] for pair in _LOCALIZED_PAIRS)})
_NON_ANSWER = re.compile(
    r"[-–—_?*.]+|\.[a-z]|#\w[\w/]*[!?]|\[\]|\{\}|"
    r"[(\[<]?(nil|nat|undefined|missing( data| value)?|blank|"
    r"empty|skip(ped)?|refused|refusal|declined?( to (answer|say|state))?|unanswered|omitted|"
    r"no[ _]?(answer|response|reply|data)|not[ _](answered|asked|applicable|available|shown)|"
    r"(prefer|rather) not( to)? (say|answer)|time[d]?[ _-]?out|too slow|seen but unanswered)[)\]>]?"
)
# These are also one side of a choice, as in accept or decline, and play or skip.
_CHOICE_WORD = re.compile(r"missing|blank|empty|skip(ped)?|refused|refusal|declined?|omitted")
# "None" and "Total" are answers on a scale of amounts, such as None, Some and All.
_AMOUNT_ENDPOINT = re.compile(r"none|(sub)?total")
_AMOUNT = re.compile(
    r"\b(some|all|few|many|much|little|lots?|most|mild|slight|moderate|severe|low|medium|high|"
    r"weak|strong|small|large|minor|major|one|two|both|several|half|partial|full)\b|\d ?[-–+]"
)
MISSING_CODE = re.compile(r"-?(77+|88+|9+[5-9])|-[789]")
_AMBIGUOUS_CODE = re.compile(r"-\d+|9")
_DISPLAY_ORDER = re.compile(r"(.+)_DO_(.+)")  # Qualtrics writes BLOCK_DO_QUESTION


def normalize_label(label: str) -> str:
    """Return the key by which labels are compared: "1.0" equals "1", and "No." equals "no"."""
    return casefold_name(_strip_decimals(label))


def _strip_decimals(label: str) -> str:
    """Convert 1.0 to 1: a column with a blank in it is often saved with decimals."""
    value = parse_number(label, full_scale=None)
    is_integer = value is not None and value.is_integer() and not is_zero_padded(label)
    return format_cell(value) if is_integer else label


def parse_polarity(label: str) -> bool | None:
    """Return True for a label that means yes, False for one that means no, and otherwise None."""
    key = normalize_label(label)
    if key in _YES or key in _AFFIRMATIVE_WORDS:
        return True
    return False if key in _NO or key in _NEGATIVE_WORDS else None


def collect_answer_labels(columns: Iterable[Column]) -> set[str]:
    """Return the raw answer labels in the cells and headers of a layout's `columns`."""
    labels: set[str] = set()
    for column in columns:
        if "=" in column.name:
            labels.update(map(str.strip, re.split(r"(?i)=| then ", column.name)[1::2]))
        elif column.name.casefold() == "answers":
            labels.update(
                label for text in column.list_short_texts() for label in (text, *split_items(text))
            )
        elif column.name.casefold() not in ("first", "second", "questions", "order", "count"):
            labels.update(column.texts)
    return set(filterfalse(is_missing, labels))


def validate_yes_labels(sheet: Sheet, columns: Iterable[Column], yes_labels: Sequence[str]) -> None:
    """Raise InputError unless one of `yes_labels` occurs in the answer `columns`.

    This applies to the whole table, since one level of --by may lack the affirmative answer.
    """
    labels = collect_answer_labels(columns)
    keys = set(map(normalize_label, {*labels, *map(sheet.translate_label, labels)}))
    unmatched_labels = [
        label
        for label in yes_labels
        if keys.isdisjoint(map(normalize_label, (label, label.partition("=")[2].strip())))
    ]
    if len(unmatched_labels) == len(yes_labels):
        raise InputError(
            f"--yes must name an answer in {sheet.name} ({format_list(sort_names(labels))}), found "
            f"{format_list(map(quote_truncated, yes_labels))}."
        )
    sheet.note_names("Labels of --yes that are not in the table", unmatched_labels)


def index_options(
    sheet: Sheet, label_counts: Mapping[str, Mapping[str, int]], layout_options: LayoutOptions
) -> dict[str, OptionIndex]:
    """Return each question's options, and the option index of each raw label.

    Args:
        sheet: The table, for error messages and the codebook's labels.
        label_counts: For each question, the number of uses of each raw label.
        layout_options: The labels of --yes, each either LABEL or QUESTION=LABEL, and the answer
            labels of all levels of --by.
    """
    labels_by_question = {
        question: {
            normalize_label(label): _strip_decimals(label)
            for label in sort_names(choose_spellings(label_counts[question]).values())
        }
        for question in sort_names(label_counts)
    }
    table_labels = {
        normalize_label(label): _strip_decimals(label)
        for label in sort_names(map(sheet.translate_label, layout_options.answer_labels))
    }
    label_sets = [*filter(None, [table_labels]), *labels_by_question.values()]
    pairs = {frozenset(labels) for labels in label_sets if len(labels) == 2}
    option_indices = {}
    for question, labels in labels_by_question.items():
        _validate_no_missing_codes(sheet, question, labels, pairs)
        yes_keys = _select_yes_keys(sheet, question, layout_options.yes_labels)
        _validate_yes_no_spellings(sheet, labels, yes_keys)
        if len(labels) == 1:
            labels = _add_opposite_label(labels, label_sets, yes_keys)
        if len(labels) > 1 and labels.keys() <= yes_keys:
            raise InputError(
                f"--yes names every answer to {quote_truncated(question)}: "
                f"{format_list(labels.values())}. Name each question's own affirmative answer, as "
                "in --yes QUESTION=LABEL."
            )
        options, indices = _order_options(labels, yes_keys)
        _validate_option_count(sheet, question, options)
        if len(options) == 3:
            _note_third_answer(sheet, question, labels, pairs)
        raw_indices = {label: indices[normalize_label(label)] for label in label_counts[question]}
        option_indices[question] = options, raw_indices
    return option_indices


def _validate_yes_no_spellings(sheet: Sheet, labels: Mapping[str, str], yes_keys: set[str]) -> None:
    """Raise InputError for a label at edit distance 1 from a word for yes or no.

    A two-letter word is compared only if its opposite occurs, since NE may be a compass point.
    """
    yes_words = labels.keys() & (_AFFIRMATIVE_WORDS | yes_keys)
    no_words = labels.keys() & _NEGATIVE_WORDS
    if len(labels) > limits.ANSWER_OPTIONS or (yes_keys and len(labels) == 2):
        return
    min_length = 2 if yes_words and no_words else 3
    words = [word for word in yes_words | no_words if len(word) >= min_length and word.isalpha()]
    for key in sort_names(labels.keys() - yes_words - no_words - _YES - _NO):
        for word in sorted(words):
            if count_edits(key, word) <= 1 and not sheet.is_confirmed(labels[key]):
                raise build_spelling_error(sheet, "answers", labels[key], labels[word])


def _select_yes_keys(sheet: Sheet, question: str, yes_labels: Sequence[str]) -> set[str]:
    """Return the normalized `yes_labels` for `question`. QUESTION=LABEL overrides LABEL."""
    parts, key = (label.partition("=") for label in yes_labels), casefold_name(question)
    overrides = (label.strip() for name, _, label in parts if casefold_name(name.strip()) == key)
    selected_labels = list(filter(None, overrides)) or yes_labels
    return {normalize_label(sheet.translate_label(label)) for label in selected_labels}


def _add_opposite_label(
    labels: dict[str, str], all_labels: Collection[dict[str, str]], yes_keys: set[str]
) -> dict[str, str]:
    """Return `labels`, which has one entry, with the opposite label added if it is inferable."""
    (label_key,) = labels
    pairs = {frozenset(label_set): label_set for label_set in all_labels if len(label_set) == 2}
    if len(matches := [pair for keys, pair in pairs.items() if label_key in keys]) == 1:
        return matches[0]
    table_labels = {key: label for label_set in all_labels for key, label in label_set.items()}
    if label_key in yes_keys:
        return labels
    if yes_keys and table_labels.keys() - yes_keys == {label_key}:
        return {min(yes_keys): min(yes_keys), **labels}
    word_pairs = [pair for pair in _LOCALIZED_PAIRS if label_key in pair and label_key not in _NO]
    if not word_pairs:
        return labels
    pair = max(word_pairs, key=lambda pair: table_labels.keys() >= set(pair))
    return {key: table_labels.get(key, key.capitalize()) for key in pair} | labels


def _order_options(labels: Mapping[str, str], yes_keys: set[str]) -> OptionIndex:
    """Return the options, and the option index of each key of `labels`.

    >>> _order_options({"false": "FALSE", "1": "1"}, set())
    (('yes', 'no'), {'false': 1, '1': 0})
    >>> _order_options({"non": "Non", "oui": "Oui"}, set())[0]
    ('Oui', 'Non')
    >>> _order_options({"1": "1", "2": "2"}, {"2"})
    (('yes', 'no'), {'1': 1, '2': 0})
    """
    if affirmative_keys := labels.keys() & yes_keys:
        if len(labels) > 2:
            affirmative_keys |= labels.keys() & _AFFIRMATIVE_WORDS
        other_keys = sort_names(labels.keys() - affirmative_keys)
        if len(other_keys) > 1 and not _NEGATIVE_WORDS.issuperset(other_keys):
            indices = {key: index for index, key in enumerate(other_keys, start=1)}
            options = ("yes", *(labels[key] for key in other_keys))
            return options, indices | dict.fromkeys(affirmative_keys, 0)
        return _YES_NO, {key: int(key not in affirmative_keys) for key in labels}
    if labels.keys() <= _YES | _NO or labels.keys() == {"t", "f"}:  # as R writes TRUE and FALSE
        return _YES_NO, {key: int(key in _NO or key == "f") for key in labels}
    sorted_keys = sorted(sort_names(labels), key=lambda key: key not in _AFFIRMATIVE_WORDS)
    return tuple(labels[key] for key in sorted_keys), {
        key: index for index, key in enumerate(sorted_keys)
    }


def _validate_option_count(sheet: Sheet, question: str, options: Sequence[str]) -> None:
    """Raise InputError unless `question` has from 2 to limits.ANSWER_OPTIONS options."""
    if not 2 <= len(options) <= limits.ANSWER_OPTIONS:
        remedy = "Merge answers with --codebook, or leave the question out."
        if len(options) < 2:
            remedy = "Name a yes/no question's affirmative with --yes, or add rows with `count` 0."
        raise InputError(
            f"{sheet.name}: a question has 2 to {limits.ANSWER_OPTIONS} answers, found "
            f"{format_list(options, max_count=4)} for {quote_truncated(question)}. {remedy}"
        )


def _note_third_answer(
    sheet: Sheet, question: str, labels: Mapping[str, str], pairs: Set[frozenset[str]]
) -> None:
    """Add a note on a third label whose other two are yes and no, or one of `pairs`."""
    for key, label in labels.items():
        other_keys = frozenset(labels.keys() - {key})
        is_binary = other_keys in pairs or set(map(parse_polarity, other_keys)) == {True, False}
        if is_binary and not sheet.is_confirmed(label):
            sheet.add_note(
                f"Kept {quote_truncated(label)} as a third answer to {quote_truncated(question)}. "
                f"If it marks a missing answer, add {_format_missing_option(label)}."
            )


def _format_missing_option(label: str) -> str:
    """Format the --missing option that declares `label`."""
    return f"--missing={label if re.fullmatch(r'[-\w]+', label) else quote_truncated(label)}"


def _validate_no_missing_codes(
    sheet: Sheet, question: str, labels: Mapping[str, str], pairs: Set[frozenset[str]]
) -> None:
    """Raise InputError for a missing-value code or a subtotal, which would become an option.

    `pairs` holds the normalized labels of each binary question.
    """
    if not 2 <= len(labels) <= limits.ANSWER_OPTIONS:
        return
    codes = [
        label
        for key, label in labels.items()
        if not sheet.is_confirmed(label) and _is_non_answer(key, labels.keys() - {key}, pairs)
    ]
    if codes:
        remedy = " ".join(map(_format_missing_option, codes))
        raise InputError(
            f"{sheet.name}: {quote_truncated(codes[0])} looks like a missing value or a total, "
            f"not an answer to {quote_truncated(question)}. Leave it out with {remedy}. If it is "
            "an answer, confirm that with a --codebook row whose label and question are both "
            f"{quote_truncated(codes[0])}."
        )


def _is_non_answer(
    key: str, other_keys: set[str], pairs: Set[frozenset[str]] = frozenset()
) -> bool:
    """Return whether a normalized label is a non-answer, given a question's other labels.

    `pairs` holds the labels of each binary question. The criteria are less strict if
    `other_keys` is one of `pairs`.

    >>> _is_non_answer("none", {"agree", "disagree"}), _is_non_answer("none", {"some", "all"})
    (True, False)
    >>> _is_non_answer("9", {"1", "2"}), _is_non_answer("9", {"1", "8"})
    (True, False)
    """
    has_binary_pair = frozenset(other_keys) in pairs
    if _AMOUNT_ENDPOINT.fullmatch(key):
        return has_binary_pair or not any(map(_AMOUNT.search, other_keys))
    if _CHOICE_WORD.fullmatch(key) and len(other_keys) == 1:
        (other_item,) = other_keys
        has_opposite = any(other_item in pair and key not in pair for pair in pairs)
        return has_opposite or is_number(other_item) or parse_polarity(other_item) is not None
    value = parse_number(key, full_scale=None)
    if value is None:
        return bool(_NON_ANSWER.fullmatch(key)) and not (key == "-" and "+" in other_keys)
    is_code = bool(MISSING_CODE.fullmatch(key))
    is_possible_code = is_code or bool(_AMBIGUOUS_CODE.fullmatch(key))
    values = (
        parse_number(other_item, full_scale=None)
        for other_item in filterfalse(MISSING_CODE.fullmatch, other_keys)
    )
    if numbers := [other_item for other_item in values if other_item is not None]:
        # max(numbers) + 1 may be a scale point that the binary question does not use.
        if has_binary_pair and not min(numbers) <= value <= max(numbers) + 1:
            return True
        if len(numbers) > 1 and not is_code and np.ptp(np.diff(sorted([value, *numbers]))) == 0:
            return False  # evenly spaced, as in 1, 5, 9
        distance = min(abs(value - other_item) for other_item in numbers)
        is_bipolar = -value in numbers and -max(numbers) in (value, *numbers)
        is_outlier = distance >= max(max(numbers) - min(numbers), 2) and not is_bipolar
        return is_outlier and (is_code or (is_possible_code and len(numbers) > 1))
    words = [
        other_item
        for other_item in other_keys
        if other_item[:1].isalpha() and not re.search(r"\d", other_item)
    ]
    is_only_number = len(words) == len(other_keys) > 1 and not {key, *words} <= _YES | _NO
    return (is_possible_code and bool(words)) or is_only_number


def find_answer_columns(sheet: Sheet) -> list[Column]:
    """Return the columns of answers whose order `add_order_column` can derive."""
    if column_pairs := _find_display_order_columns(sheet):
        return [question for _, question in column_pairs]
    return _find_block_columns(sheet)


def add_order_column(sheet: Sheet) -> Sheet:
    """Add `order`, from display-order columns or else from the block that each row fills.

    The sheet must have columns that `find_answer_columns` returns.
    """
    if column_pairs := _find_display_order_columns(sheet):
        order = _read_display_order(sheet, column_pairs)
        return sheet.drop_columns({position.key for position, _ in column_pairs}).add_columns(order)
    return sheet.add_columns(_read_block_order(sheet, _find_block_columns(sheet)))


def _collect_labels(columns: Iterable[Column]) -> set[str]:
    """Return the normalized labels in `columns`."""
    texts = (text for column in columns for text in column.texts)
    return set(map(normalize_label, filterfalse(is_missing, texts)))


def _has_answers(columns: Iterable[Column]) -> bool:
    """Return whether `columns` hold words or binary codes, as opposed to ratings."""
    labels = _collect_labels(columns)
    codes = [label for label in labels if is_number(label) and not MISSING_CODE.fullmatch(label)]
    return bool(labels) and len(codes) <= 2


def _format_order(columns: Iterable[Column]) -> str:
    """Return the cell of `order` that lists `columns`."""
    return ", ".join(f'"{column.name}"' for column in columns)


def _find_display_order_columns(sheet: Sheet) -> list[tuple[Column, Column]]:
    """Return (display position, answer) columns for the questions that are not ratings."""
    by_header = {normalize_header(column.header): column for column in sheet.columns}
    blocks: defaultdict[str, list[tuple[Column, Column]]] = defaultdict(list)
    for column in sheet.columns:
        if match := _DISPLAY_ORDER.fullmatch(column.name):
            question = by_header.get(normalize_header(match[2]))
            if question and not has_role(question.name):
                blocks[match[1]].append((column, question))
    answer_blocks = (pairs for pairs in blocks.values() if _has_answers(pair[1] for pair in pairs))
    return [pair for pairs in answer_blocks if len(pairs) > 1 for pair in pairs]


def _read_display_order(sheet: Sheet, pairs: Sequence[tuple[Column, Column]]) -> Column:
    """Build `order` by sorting each row's questions by their display positions."""
    positions = np.c_[
        *(require_numbers(sheet, position, "a display position") for position, _ in pairs)
    ]
    # A row without positions is an error only if it has answers, which the layout checks.
    patterns, codes = np.unique(np.nan_to_num(positions, nan=-1), axis=0, return_inverse=True)
    texts = []
    for pattern_index, pattern in enumerate(patterns):
        indices = [index for index in np.argsort(pattern).tolist() if pattern[index] >= 0]
        if len(set(pattern[indices])) < len(indices):
            raise InputError(
                f"{sheet.format_location(codes == pattern_index)}: display positions must differ, "
                f"found a tie in {format_list(pairs[index][0].header for index in indices)}. "
                "If these are separate blocks, choose one: give one of its position columns the "
                'question `order` in --codebook, and translate each position, as in "1,Q1 then Q2".'
            )
        texts.append(_format_order(pairs[index][1] for index in indices))
    headers = format_list(position.header for position, _ in pairs)
    sheet.add_note(f"Read the order of the questions from {headers}.")
    return Column.from_codes("order", texts, codes)


def _find_block_columns(sheet: Sheet) -> list[Column]:
    """Return the columns of the order blocks, in the order of the table.

    These are the columns of answers that share a name, and any other column with the same labels
    that is filled only where one of them is.
    """
    candidates = [column for column in sheet.columns if column.name and not has_role(column.name)]
    name_counts = Counter(column.key for column in candidates)
    duplicates = [column for column in candidates if name_counts[column.key] > 1]
    if not _has_answers(duplicates):
        return []
    labels = _collect_labels(duplicates)
    blank_masks = [column.missing_mask for column in duplicates]
    if not any(map(np.any, blank_masks)):
        return []

    def is_in_block(column: Column) -> bool:
        is_filled = ~column.missing_mask
        overlap_count = min((is_blank & is_filled).sum() for is_blank in blank_masks)
        is_aligned = is_filled.any() and overlap_count <= is_filled.sum() / 10
        return bool(is_aligned) and _collect_labels([column]) <= labels

    columns = [column for column in candidates if column in duplicates or is_in_block(column)]
    return columns if len({column.key for column in columns}) > 1 else []


def _read_block_order(sheet: Sheet, columns: Sequence[Column]) -> Column:
    """Build `order` from the block that each row fills, read from left to right.

    A block is a connected component of `columns`, where two are adjacent if a row fills both. A
    row that skips a question therefore has its block's full order, with a missing answer.
    """
    is_filled = np.column_stack([~column.missing_mask for column in columns])
    patterns, codes = np.unique(is_filled, axis=0, return_inverse=True)
    block_ids = np.arange(len(columns))
    # The most frequent patterns define the blocks, so that an error names the exceptional row.
    for pattern_index in np.argsort(-np.bincount(codes), kind="stable"):
        is_connected = np.isin(block_ids, block_ids[patterns[pattern_index]])
        block_ids[is_connected] = np.argmax(is_connected)
        block_columns = list(compress(columns, is_connected))
        name_counts = Counter(column.key for column in block_columns)
        if duplicates := [column for column in block_columns if name_counts[column.key] > 1]:
            raise InputError(
                f"{sheet.format_location(codes == pattern_index)}: without an `order` column a "
                "row must fill one block, found "
                f"{format_list(column.header for column in duplicates)}, which repeat "
                f"{quote_truncated(duplicates[0].name)}. Leave the row out with --where, or name "
                "the column that holds the order with --columns order=COLUMN."
            )
    block_masks = (np.isin(block_ids, block_ids[pattern]) for pattern in patterns)
    texts = [_format_order(compress(columns, mask)) for mask in block_masks]
    orders = [text.replace('", "', " then ").strip('"') for text in dict.fromkeys(texts) if text]
    if len(orders) == 1 and len(set(block_ids[is_filled.any(axis=0)])) > 1:
        raise InputError(
            f"{sheet.name}: without an `order` column each block's columns must stand in the "
            f"order asked, but every block reads {quote_truncated(orders[0])}. Reorder the "
            "columns, or name the column that holds the order with --columns order=COLUMN."
        )
    note = "Read the order from the block of columns that each row fills, from left to right"
    sheet.note_names(note, sorted(orders))
    return Column.from_codes("order", texts, codes)
