"""Read wide and long probability judgments, and validate them against their scale."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from qcog import limits
from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.display import format_count, format_list, format_participant_count, quote_truncated
from qcog.errors import InputError
from qcog.language.parser import parse_question
from qcog.language.tree import Literal, Question, list_events, substitute_events
from qcog.tables import checks
from qcog.tables.columns import (
    LayoutOptions,
    build_covariates,
    find_participants,
    list_extra_columns,
)
from qcog.tables.data import Judgments, Scale
from qcog.tables.names import QUESTION_HEADER, sort_names
from qcog.tables.sheet import Column, Sheet, combine_codes, require_numbers, validate_limit

_MAX_BARE_EVENT_COUNT = 3  # above this, names without any formula are treated as labels
_KEYWORD = re.compile(r"_?(?:not|and|or|given|then)_?", re.IGNORECASE)
# A unit, or the number that pandas and readr add to a repeated header.
_HEADER_SUFFIX = re.compile(r"(?<=\))( ?(%|[(\[](in )?(%|0 ?[-–] ?100 ?%?)[)\]]))?(\.+\d+)?$")
_MIN_RATING_COUNT = 20  # fewer ratings can all be low by chance
_MIN_UNROUNDED_RATING_COUNT = 12
_MAX_SHORT_SCALE = 20
_MISSING_CODES = frozenset({77, 88, 97, 98, 99})  # conventional codes that lie within 0 to 100
_MEDIUM_SCALE_ENDPOINTS = (25, 50)
_COMMON_ENDPOINTS = (5, 6, 7, 8, 9, 10, 11, 12, 15, 20, 25, 30, 40, 50)
_MAX_COMPLEMENT_SUM = 60  # P(A) + P(not A) is near the scale's maximum
_STEP_DIVISORS = (2, 4, 5, 10, 20, 100, 1000)
_MIN_CONTINUOUS_OFFSETS = 3
_MIN_CONTINUOUS_POINTS = 11


class _Entries(NamedTuple):
    """Ratings in file order. Rating i is from row `rows[i]` and answers `questions[codes[i]]`."""

    rows: IndexArray
    codes: IndexArray
    ratings: FloatArray
    times: FloatArray | None
    questions: Sequence[Question]
    scale: Scale


def find_question_columns(sheet: Sheet) -> list[Column]:
    """Return the columns headed P(...)."""
    return [column for column in sheet.columns if QUESTION_HEADER.match(column.name)]


def read_wide_ratings(sheet: Sheet, options: LayoutOptions) -> Judgments:
    """Read a row per participant, with a column per question."""
    columns = find_question_columns(sheet)
    texts = [_HEADER_SUFFIX.sub("", column.name) for column in columns]
    locations = [f"{sheet.name}, column {quote_truncated(column.header)}" for column in columns]
    questions = _parse_questions(sheet, texts, locations.__getitem__)
    participant, extras, _ = checks.resolve_wide_rows(sheet, options, columns)
    _reject_unmarked_questions(sheet, extras, list_events(questions))
    groups = options.get_group_codes(len(sheet))
    scale, ratings = _parse_ratings(sheet, columns, options)
    is_rated = ~np.isnan(ratings)
    _note_missing_ratings(sheet, columns, is_rated, groups)
    column_counts = Counter(map(str, compress(questions, is_rated.any(axis=0))))
    if duplicates := sort_names(
        label for label, frequency in column_counts.items() if frequency > 1
    ):
        sheet.add_note(f"Several columns ask {format_list(duplicates)}; they are read as repeats.")
    rows, codes = np.nonzero(is_rated)
    entries = _Entries(rows, codes, ratings[is_rated], None, questions, scale)
    return _build_judgments(sheet, options, participant, extras, entries)


def read_long_ratings(sheet: Sheet, options: LayoutOptions) -> Judgments:
    """Read a row per rating."""
    scale, ratings = _parse_ratings(sheet, [sheet["rating"]], options)
    is_rated = ~np.isnan(ratings[:, 0])
    sheet.add_note(f"Missing ratings: {(~is_rated).sum():,}.")
    labels = sheet["question"]
    remedy = "If the row is not a judgment, leave it out with --where."
    lacks_question = is_rated & labels.missing_mask
    sheet.reject_cells(lacks_question, labels, "a rating needs its question", remedy)
    # A row without a rating may be an instruction screen, so its question is not parsed.
    labels = labels.replace_cells(labels.texts, labels.codes[is_rated])
    rows = np.flatnonzero(is_rated)

    def format_location(code: int) -> str:
        return sheet.format_location(rows[np.argmax(labels.codes == code)], labels)

    questions = _parse_questions(sheet, labels.texts, format_location)
    _reject_bare_labels(sheet, labels, questions)
    participant = find_participants(sheet)
    time_column = sheet.get("time")
    extras = list_extra_columns(sheet, [labels, sheet["rating"], time_column, participant])
    indices = {question: index for index, question in enumerate(dict.fromkeys(questions))}
    codes = np.array([indices[question] for question in questions], dtype=np.intp)[labels.codes]
    keys = options.get_group_codes(len(sheet))[rows] * len(indices) + codes
    if participant is None:
        participant = sheet.build_constant("participant", "1")
        if len(np.unique(keys)) < len(keys):
            remedy = "Name it with --columns participant=COLUMN."
            raise InputError(
                f"{sheet.name} repeats questions, with no participant column. {remedy}"
            )
    rated_sheet = sheet.replace_columns(options.exclude_group(extras)).select_rows(is_rated)
    trials = checks.Trials(participant.codes[rows], keys, scale.to_proportions(ratings[is_rated]))
    keys = keys * len(participant.texts) + trials.participant
    description = "the same participant and question"
    checks.validate_repeats(rated_sheet, keys, rated_sheet.columns, description, trials=trials)
    times = _parse_times(sheet, time_column, rows)
    entries = _Entries(rows, codes, ratings[is_rated, 0], times, list(indices), scale)
    return _build_judgments(sheet, options, participant, extras, entries)


def _parse_questions(
    sheet: Sheet, texts: Sequence[str], format_location: Callable[[int], str]
) -> list[Question]:
    """Parse each text, with one spelling for each event."""
    validate_limit(sheet.name, "distinct questions", len(texts), limits.TABLE_QUESTIONS)
    questions = []
    event_counts: Counter[str] = Counter()
    for index, text in enumerate(texts):
        try:
            question = parse_question(text)
        except InputError as error:
            remedy = "" if QUESTION_HEADER.match(text) else " Translate labels with --codebook."
            raise InputError(f"{format_location(index)}: {error}{remedy}") from None
        names = [literal.event for literal in question.literals + question.given]
        if len({name.casefold() for name in names}) < len(names):
            raise InputError(
                f"{format_location(index)}: found one event twice in {quote_truncated(text)}."
            )
        event_counts.update(names)
        questions.append(question)
    validate_limit(sheet.name, "events", len(event_counts), limits.TABLE_EVENTS, "Split with --by.")
    spellings = sheet.unify_spellings(event_counts)
    literals = {name: Literal(spelling) for name, spelling in spellings.items()}
    return [substitute_events(question, literals) for question in questions]


def _reject_bare_labels(sheet: Sheet, column: Column, questions: Sequence[Question]) -> None:
    """Raise InputError for a label such as notAgB or Q4_1, which would parse as an event name."""
    pairs = zip(column.texts, questions, strict=True)
    plain_names = [label for label, question in pairs if question == Question((Literal(label),))]
    if len(plain_names) < len(questions) or len(questions) <= _MAX_BARE_EVENT_COUNT:
        event_names = set(list_events(questions))
        plain_names = [text for text in plain_names if _is_compound_name(text, event_names)]
    if plain_names:
        raise InputError(
            f"{sheet.name}, column {quote_truncated(column.header)}: "
            f"{format_list(sort_names(plain_names))} look like labels, not questions. Translate "
            "them with --codebook FILE (`qcog codebook` prints one to fill in), or write P(...) "
            "around each."
        )


def _is_compound_name(label: str, event_names: set[str]) -> bool:
    """Return whether a name, such as notA or A_and_B, is a question about other events."""
    names = [name for name in _KEYWORD.split(label) if name]
    return names != [label] and bool(names) and event_names.issuperset(names)


def _reject_unmarked_questions(
    sheet: Sheet, extras: Sequence[Column], event_names: Sequence[str]
) -> None:
    """Raise InputError for a header such as "A and B", without P( ), if A and B are events."""
    for column in extras:
        try:
            question = parse_question(column.name)
        except InputError:
            continue
        is_single_event = question == Question((Literal(question.literals[0].event),))
        if not is_single_event and set(list_events([question])) <= set(event_names):
            raise InputError(
                f"{sheet.name}, column {quote_truncated(column.header)}: a question's header "
                f"needs its P( ). Write {question}, or rename the column if it holds no ratings."
            )


def _parse_ratings(
    sheet: Sheet, columns: Sequence[Column], options: LayoutOptions
) -> tuple[Scale, FloatArray]:
    """Return the scale, and the ratings of shape (rows, columns) with NaN for missing cells."""
    rating_count = sum(int((~column.missing_mask).sum()) for column in columns)
    validate_limit(sheet.name, "ratings", rating_count, limits.TABLE_RATINGS, "Filter by --where.")
    scale = options.scale or Scale(bin=options.bin_width)
    full_scale = scale.high if scale.low == 0 and scale.high in (1, 100) else None
    ratings = np.c_[
        *(require_numbers(sheet, column, "a rating", full_scale=full_scale) for column in columns)
    ]
    valid_ratings = ratings[~np.isnan(ratings)]
    if not valid_ratings.size:
        raise InputError(f"{sheet.name} holds no rating: every one is blank or NA.")
    has_percent_sign = any("%" in text for column in columns for text in column.texts)
    if options.scale is None and not has_percent_sign and valid_ratings.min() >= 0:
        validate_default_scale(sheet, valid_ratings)
    rule = f"a rating lies between {scale.low:g} and {scale.high:g}"
    remedy = "Correct it, declare it with --missing=CODE, or give --scale LOW:HIGH:STEP."
    for column, values in zip(columns, ratings.T, strict=True):
        if scale.high >= 1000:
            sheet.reject_ambiguous_thousands(column, "a rating")
        sheet.reject_cells((values < scale.low) | (values > scale.high), column, rule, remedy)
    return resolve_step(sheet, columns, ratings, scale), ratings


def _validate_event_names(sheet: Sheet, entries: _Entries) -> None:
    """Raise InputError if an event in the questions of `entries` is misspelled."""
    usages = []
    row_counts = np.bincount(entries.codes, minlength=len(entries.questions))
    for question, row_count in zip(entries.questions, row_counts, strict=True):
        literals = question.literals + question.given
        form = question.kind, len(question.given), tuple(literal.affirmed for literal in literals)
        if row_count:
            events = tuple(literal.event for literal in literals)
            usages.append(checks.Usage(events, form, int(row_count)))
    checks.validate_spellings(sheet, usages, "events")


def _note_missing_ratings(
    sheet: Sheet, columns: Sequence[Column], is_rated: BoolArray, groups: IndexArray
) -> None:
    """Add a note that counts missing ratings, except for questions that a group was not asked.

    `is_rated` has shape (rows, columns), and `groups` has shape (rows,).
    """
    is_asked = np.zeros((groups.max() + 1, len(columns)), dtype=bool)
    rows, column = np.nonzero(is_rated)
    is_asked[groups[rows], column] = True
    sheet.add_note(f"Missing ratings: {(is_asked[groups] & ~is_rated).sum():,}.")
    file_indices = np.unique(sheet.file_indices)
    unrated_columns = compress(columns, ~is_asked.any(axis=0))
    if names := [
        column.name
        for column in unrated_columns
        if any(column.headers[file] for file in file_indices)
    ]:
        sheet.add_note(f"Nobody rated {format_list(sort_names(names))}.")


def _parse_times(sheet: Sheet, column: Column | None, rows: IndexArray) -> FloatArray | None:
    """Parse the times in `rows`, of shape (n,), with NaN if invalid. Return None if all are."""
    if column is None:
        return None
    times = column.parse_numbers(full_scale=None)
    is_invalid = (~(times > 0) | column.find_ambiguous_commas())[rows]
    if is_invalid.any():
        sheet.add_note(
            f"Found {format_count(is_invalid.sum(), 'rating')} without a positive time, first "
            f"{sheet.format_location(rows[np.argmax(is_invalid)], column)}."
        )
    return None if is_invalid.all() else np.where(is_invalid, np.nan, times[rows])


def _is_varying(codes: IndexArray, group_codes: IndexArray) -> bool:
    """Return whether `codes` vary within some group. Both arrays have shape (rows,)."""
    return bool(combine_codes(group_codes, codes).max() > combine_codes(group_codes).max())


def _build_judgments(
    sheet: Sheet,
    options: LayoutOptions,
    participant: Column,
    extras: list[Column],
    entries: _Entries,
) -> Judgments:
    """Sort `entries` by participant, question, group and value, and build the table."""
    rows, codes, ratings, times, questions, scale = entries
    _validate_event_names(sheet, entries)
    labels = Column.from_codes("question", list(map(str, questions)), codes).sort_texts()
    questions_by_label = {str(question): question for question in questions}
    groups, points = options.get_group_codes(len(sheet)), scale.find_indices(ratings)
    participant_codes = participant.codes[rows]
    key_shape = len(participant.texts), len(labels.texts), groups.max() + 1, scale.point_count
    ranks = np.ravel_multi_index((participant_codes, labels.codes, groups[rows], points), key_shape)
    is_discrete = scale.is_on_step(ratings).all()
    ratings = scale.values[points] if is_discrete else ratings
    keys = [*([] if times is None else [times]), *([] if is_discrete else [ratings]), ranks]
    order = np.argsort(ranks) if len(keys) == 1 else np.lexsort(keys)
    varying_columns = [column for column in extras if _is_varying(column.codes, groups)]
    checks.note_pooled_factors(sheet, varying_columns, list_events(questions))
    if options.group and _is_varying(groups, participant.codes):
        extras = options.exclude_group(extras)
    judgments = Judgments(
        participants=tuple(participant.texts),
        questions=tuple(questions_by_label[text] for text in labels.texts),
        participant_indices=participant_codes[order],
        question_indices=labels.codes[order],
        rating=ratings[order],
        time=None if times is None else times[order],
        group=None if options.group is None else np.array(options.group.texts)[groups[rows][order]],
        covariates=build_covariates(sheet, extras, participant.codes, participant.texts),
        scale=scale,
    )
    if options.scale is None:
        validate_complement_sums(sheet, judgments)
    rating_counts = np.bincount(participant_codes, minlength=len(participant.texts))
    excluded_ids = list(compress(participant.texts, rating_counts == 0))
    description = f"Left out {format_participant_count(len(excluded_ids))} who gave no rating"
    sheet.note_names(description, excluded_ids)
    return judgments.select_rows(np.ones(len(ranks), dtype=bool)) if excluded_ids else judgments


def validate_default_scale(sheet: Sheet, ratings: FloatArray) -> None:
    """Raise InputError if non-negative `ratings`, of shape (n,), imply a maximum below 100.

    Percentages are mostly multiples of 5, so the minimum sample size is lower for other ratings.
    """
    max_rating = ratings.max()
    if max_rating > _COMMON_ENDPOINTS[-1]:
        _reject_codes_above_short_scale(sheet, ratings)
        return
    is_unrounded = np.mean(ratings % 5 == 0) < 0.5
    min_count = _MIN_UNROUNDED_RATING_COUNT if is_unrounded else _MIN_RATING_COUNT
    is_short = max_rating <= _MAX_SHORT_SCALE and ratings.size >= min_count
    is_medium = max_rating in _MEDIUM_SCALE_ENDPOINTS and is_unrounded
    if max_rating <= 1 or is_short or (is_medium and ratings.size >= _MIN_RATING_COUNT):
        raise _build_short_scale_error(sheet, ratings)
    if ratings.size >= _MIN_RATING_COUNT:
        remedy = "If the scale does not run to 100, give --scale."
        sheet.add_note(f"No rating exceeds {max_rating:g}. {remedy}")


def _reject_codes_above_short_scale(sheet: Sheet, ratings: FloatArray) -> None:
    """Raise InputError if `ratings`, of shape (n,), are at most 20 except for _MISSING_CODES."""
    is_low = ratings <= _MAX_SHORT_SCALE
    if is_low.sum() < max(_MIN_RATING_COUNT, ratings.size / 2):
        return
    codes = np.unique(ratings[~is_low]).tolist()
    if _MISSING_CODES.issuperset(codes) and np.mean(ratings[is_low] % 5 == 0) < 0.5:
        options = " ".join(f"--missing={code:g}" for code in codes)
        evidence = f" apart from possible missing-value codes (declare them with {options})"
        raise _build_short_scale_error(sheet, ratings[is_low], evidence)


def validate_complement_sums(sheet: Sheet, judgments: Judgments) -> None:
    """Raise InputError if no rating exceeds 50 and mean P(A) + P(not A) < _MAX_COMPLEMENT_SUM."""
    ratings = judgments.rating
    if ratings.max() > _COMMON_ENDPOINTS[-1] or ratings.size < _MIN_UNROUNDED_RATING_COUNT / 2:
        return
    means = {
        (question.literals[0], question.given): ratings[judgments.question_indices == index].mean()
        for index, question in enumerate(judgments.questions)
        if len(question.literals) == 1
    }
    sums = [
        mean + means[complement]
        for (literal, given), mean in means.items()
        if literal.affirmed
        and (complement := (Literal(literal.event, affirmed=False), given)) in means
    ]
    if sums and np.mean(sums) < _MAX_COMPLEMENT_SUM:
        evidence = f", and an event and its negation sum to {np.mean(sums):.0f} on average"
        raise _build_short_scale_error(sheet, ratings, evidence)


def _build_short_scale_error(sheet: Sheet, ratings: FloatArray, evidence: str = "") -> InputError:
    """Return an error that suggests the shortest common scale for `ratings`, of shape (n,)."""
    low, high = float(ratings.min()), float(ratings.max())
    if high <= 1:
        steps = (step for step in (0.1, 0.05) if Scale(0, 1, step).is_on_step(ratings).all())
        low, high, suggestion = 0, 1, Scale(0, 1, next(steps, 0.01))
    else:
        endpoint = next(endpoint for endpoint in _COMMON_ENDPOINTS if endpoint >= high)
        suggestion = Scale(int(low >= 1 and endpoint < 12), endpoint)
    if not suggestion.is_on_step(ratings).all():
        suggestion = _find_finer_scale(suggestion, ratings) or suggestion
    alternative = ", or --scale 0:100:1 if the default is right" if high > 1 else ""
    return InputError(
        f"{sheet.name}: all ratings lie between {low:g} and {high:g}{evidence}, but the default "
        f"scale runs from 0 to 100. State the scale, such as --scale {suggestion}{alternative}."
    )


def _find_finer_scale(scale: Scale, ratings: FloatArray) -> Scale | None:
    """Return the coarsest subdivision of `scale` that holds `ratings`, of shape (n,), or None."""
    for divisor in _STEP_DIVISORS:
        if (scale.point_count - 1) * divisor < limits.SCALE_POINTS:
            finer_scale = replace(scale, step=scale.step / divisor)
            if finer_scale.is_on_step(ratings).all():
                return finer_scale
    return None


def resolve_step(
    sheet: Sheet, columns: Sequence[Column], ratings: FloatArray, scale: Scale
) -> Scale:
    """Return the scale on which to score `ratings`, of shape (rows, columns) with NaN for missing.

    Ratings between the steps are accepted as continuous unless they indicate a mistake: a step that
    is too coarse for a discrete scale, or proportions among percentages.
    """
    is_off_step = ~scale.is_on_step(ratings) & ~np.isnan(ratings)
    if not is_off_step.any():
        return scale
    off_step_ratings = ratings[is_off_step]
    finer_scale = _find_finer_scale(scale, off_step_ratings)
    offset_count = len(np.unique(((off_step_ratings - scale.low) / scale.step % 1).round(6)))
    remedy = ""
    if scale.high == 100 and scale.low == 0 and off_step_ratings.max() < 1:
        remedy = (
            "If it is a proportion, convert it to a percentage. If it is below 1%, write it with a "
            f"percent sign{f', or give --scale {finer_scale}' if finer_scale else ''}."
        )
        lacks_sign = [column.match_rows(lambda text: "%" not in text) for column in columns]
        is_off_step &= np.column_stack(lacks_sign)
    elif finer_scale and (
        offset_count < _MIN_CONTINUOUS_OFFSETS or finer_scale.point_count <= Scale().point_count
    ):
        remedy = f"Correct it, or give --scale {finer_scale}."
    for column, rows in zip(columns, is_off_step.T, strict=True) if remedy else ():
        requirement = f"ratings on the scale {scale} go in steps of {scale.step:g}"
        sheet.reject_cells(rows, column, requirement, remedy)
    if scale.point_count < _MIN_CONTINUOUS_POINTS:
        scale = replace(scale, step=scale.step / (100 if scale.point_count == 2 else 20))
    sheet.add_note(
        "The ratings are continuous. Means and tests use them as they are, and likelihoods use the "
        f"nearest point of the scale {scale}."
    )
    return scale
