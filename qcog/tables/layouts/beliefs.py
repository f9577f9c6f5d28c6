"""Read priors and posteriors: wide, long, by stage, or as published summaries."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcog import limits
from qcog.arrays import BoolArray, FloatArray, IndexArray
from qcog.display import format_count, format_list, format_participant_count, quote_truncated
from qcog.errors import InputError
from qcog.tables import checks
from qcog.tables.cells import is_missing_number, is_number, is_total, parse_number
from qcog.tables.columns import (
    LayoutOptions,
    build_covariates,
    find_participants,
    list_extra_columns,
)
from qcog.tables.data import (
    FLOAT_TOLERANCE,
    Stage,
    Updates,
    UpdateSummary,
    find_invalid_sums,
    infer_units,
)
from qcog.tables.names import BELIEF_HEADER, TYPED_SUFFIXES, normalize_header, sort_names
from qcog.tables.sheet import (
    Column,
    Sheet,
    combine_codes,
    find_first_rows,
    require_numbers,
    validate_shape,
)

type Locator = Callable[[int, int], str]  # formats the location of a stage and participant index

STAGES = ("prior", "posterior")
_STAGE_LABELS = (("prior", "priors", "before", "pre"), ("posterior", "posteriors", "after", "post"))
_MAX_LISTED_PARTICIPANTS = 30  # in the --where condition that an error suggests
_EDGE = r"(\d+(?:[.,]\d+)?) ?%?"
_BIN = re.compile(rf"(?:bin[_ ]?)?{_EDGE}(?: ?(?:[-–_]|to) ?{_EDGE})?", re.IGNORECASE)
_MALFORMED_BIN = re.compile(r"\W*\d|[A-Za-z]{3}-\d")


@dataclass(frozen=True)
class _RawUpdates:
    """Unvalidated updates, with a row per participant.

    `format_location(stage_index, i)` names the cells of participant i.
    """

    hypotheses: Sequence[str]
    values: FloatArray  # of shape (stages, participants, hypotheses)
    is_empty: BoolArray  # of that shape; False for NA and for an absent row or column
    likelihoods: FloatArray  # P(evidence), then P(evidence | hypothesis) for each hypothesis
    has_percent_signs: bool  # on the likelihoods
    format_location: Locator


def find_belief_columns(sheet: Sheet) -> list[Column]:
    """Return the columns prior_X, posterior_X and reverse_X, except text such as prior_quarter."""
    columns_by_name = defaultdict(list)
    for column in sheet.columns:
        if match := BELIEF_HEADER.fullmatch(column.name):
            columns_by_name[match[2].casefold()].append(column)
    belief_columns = set()
    for name, columns in columns_by_name.items():
        if not _has_only_words(columns) and not _is_sum(name, columns):
            belief_columns.update(columns)
    return [column for column in sheet.columns if column in belief_columns]


def _has_only_words(columns: Sequence[Column]) -> bool:
    """Return whether `columns` hold some text that is not missing, and no number."""
    texts = [text for column in columns for text in column.texts]
    return not any(map(is_number, texts)) and not all(map(is_missing_number, texts))


def _is_sum(name: str, columns: Sequence[Column]) -> bool:
    """Return whether `name` is a word such as "total", and its `columns` are near 1 or 100."""
    values = (column.parse_numbers() for column in columns)
    deviation_masks = (
        (np.abs(numbers - 1) > 0.05) & (np.abs(numbers - 100) > 5) for numbers in values
    )
    return is_total(name) and not any(map(np.any, deviation_masks))


def read_wide_updates(sheet: Sheet, options: LayoutOptions) -> Updates:
    """Read a row per participant, with prior_X and posterior_X for each hypothesis X."""
    belief_columns = find_belief_columns(sheet)
    matches = ((BELIEF_HEADER.fullmatch(column.name), column) for column in belief_columns)
    parts = [(match[1].lower(), match[2], column) for match, column in matches if match]
    spellings = sheet.unify_spellings(Counter(name for _, name, _ in parts))
    columns = {(stage, spellings[name]): sheet[column.name] for stage, name, column in parts}
    hypotheses = sort_names(spellings.values())
    for (_, name), column in columns.items():
        if absent_headers := [
            f"{stage}_{name}" for stage in STAGES if (stage, name) not in columns
        ]:
            raise InputError(
                f"{sheet.name}, column {quote_truncated(column.header)}: there is no "
                f"{absent_headers[0]} to go with it. Add one or, if {quote_truncated(name)} is no "
                "hypothesis, rename the column with --columns "
                f"covariate_{normalize_header(name)}={checks.quote_header(column)}."
            )
    if len(hypotheses) > 1:
        _validate_hypothesis_count(sheet, hypotheses)
    evidence = _find_evidence_column(sheet)
    used_columns = [*belief_columns, evidence]
    participant, extras, unit_codes = checks.resolve_wide_rows(sheet, options, used_columns)
    rows = np.argsort(unit_codes)

    def stack_columns(parse: Callable[[Sheet, Column], NDArray[Any]]) -> NDArray[Any]:
        """Parse each belief column, and return shape (stages, participants, hypotheses)."""
        cells = [[parse(sheet, columns[stage, name]) for name in hypotheses] for stage in STAGES]
        return np.ascontiguousarray(np.transpose(cells, (0, 2, 1))[:, rows])

    likelihoods = [evidence, *(columns.get(("reverse", name)) for name in hypotheses)]
    raw_updates = _RawUpdates(
        hypotheses,
        stack_columns(_parse_probabilities),
        stack_columns(_find_empty_cells),
        np.column_stack([_parse_probabilities(sheet, column) for column in likelihoods])[rows],
        _has_percent_sign(likelihoods),
        lambda stage, index: f"{sheet.format_location(rows[index])}, columns {STAGES[stage]}_*",
    )
    if len(hypotheses) == 1:
        raw_updates = _add_negation(
            sheet, raw_updates, [columns[stage, hypotheses[0]] for stage in STAGES]
        )
    return _build_updates(sheet, options, participant, unit_codes, extras, raw_updates)


def read_long_updates(sheet: Sheet, options: LayoutOptions) -> Updates:
    """Read a row per participant and hypothesis, with the columns `prior` and `posterior`."""
    return _read_hypothesis_rows(sheet, options, [sheet[stage] for stage in STAGES], None)


def read_by_stage(sheet: Sheet, options: LayoutOptions) -> Updates:
    """Read a row per participant, stage and hypothesis, with the column `rating`."""
    return _read_hypothesis_rows(sheet, options, [sheet["rating"]] * len(STAGES), sheet["stage"])


def parse_stages(sheet: Sheet, column: Column) -> IndexArray:
    """Return each row's index into STAGES."""
    labels = column.map_texts(str.casefold)
    is_prior, is_posterior = (labels.match_rows(words.__contains__) for words in _STAGE_LABELS)
    remedy = "Translate other labels with --codebook, or leave their rows out with --where."
    sheet.reject_cells(~is_prior & ~is_posterior, column, "a stage is prior or posterior", remedy)
    return is_posterior.astype(np.intp)


def _read_hypothesis_rows(
    sheet: Sheet, options: LayoutOptions, value_columns: list[Column], stage_column: Column | None
) -> Updates:
    """Read rows that each name a hypothesis.

    `value_columns` holds the column of each of STAGES. With a `stage_column` a row belongs to one
    stage, and without one to both.
    """
    hypothesis = sheet.normalize_labels(sheet["hypothesis"], "each row names its hypothesis")
    is_single_hypothesis = stage_column is not None and len(hypothesis.texts) == 1
    if not is_single_hypothesis:
        _validate_hypothesis_count(sheet, hypothesis.texts)
    identifiers = find_participants(sheet)
    participant = identifiers or sheet.build_constant("participant", "1")
    evidence, reverse = _find_evidence_column(sheet), sheet.get("reverse")
    used_columns = [hypothesis, *value_columns, stage_column, evidence, reverse, identifiers]
    extras = list_extra_columns(sheet, used_columns)
    unit_codes = combine_codes(participant.codes, options.get_group_codes(len(sheet)))
    requirement = "a participant rates each hypothesis once"
    keys = combine_codes(unit_codes, hypothesis.codes)
    all_rows = np.ones(len(sheet), dtype=bool)
    stage_rows = [all_rows, all_rows]
    if stage_column is not None:
        stage_indices = parse_stages(sheet, stage_column)
        stage_rows = [stage_indices == 0, stage_indices == 1]
        keys = combine_codes(keys, stage_indices)
        requirement += " in each stage"
    if identifiers is None:
        requirement += " (--columns participant=COLUMN identifies participants)"
    checks.reject_duplicates(sheet, keys, hypothesis, extras, requirement)
    first_rows = find_first_rows(unit_codes)
    shape = len(first_rows), len(hypothesis.texts)
    validate_shape(sheet.name, *shape)

    def pivot_values(values: FloatArray, rows: BoolArray = all_rows) -> FloatArray:
        """Pivot `values[rows]`, both (rows,), to (participants, hypotheses), padded with NaN."""
        matrix = np.full(shape, np.nan)
        rows = rows & ~np.isnan(values)
        matrix[unit_codes[rows], hypothesis.codes[rows]] = values[rows]
        return matrix

    def pivot_stages(parse: Callable[[Sheet, Column], NDArray[Any]]) -> FloatArray:
        """Parse each stage's column, and return shape (stages, participants, hypotheses)."""
        stages = zip(value_columns, stage_rows, strict=True)
        return np.array([pivot_values(parse(sheet, column), rows) for column, rows in stages])

    def format_location(stage: int, index: int) -> str:
        row = np.argmax((unit_codes == index) * (1 + stage_rows[stage]))
        suffix = f", participant {quote_truncated(participant[row])}" if identifiers else ""
        return sheet.format_location(row, value_columns[stage]) + suffix

    _validate_hypothesis_names(sheet, hypothesis.texts, pivot_values(np.ones(len(sheet))) == 1)
    evidence_values = _parse_probabilities(sheet, evidence)
    reverse_values = _parse_probabilities(sheet, reverse)
    stated_evidence = np.full(len(first_rows), np.nan)
    np.fmax.at(stated_evidence, unit_codes, evidence_values)
    if evidence is not None:
        is_conflict = evidence_values < stated_evidence[unit_codes]
        sheet.reject_cells(is_conflict, evidence, "a participant gives one P(evidence)")
    reverse_matrix = pivot_values(reverse_values)
    if reverse is not None:
        is_conflict = np.abs(reverse_values - reverse_matrix[unit_codes, hypothesis.codes]) > 0
        sheet.reject_cells(is_conflict, reverse, "a participant gives one P(evidence | hypothesis)")
    values, is_empty = pivot_stages(_parse_probabilities), pivot_stages(_find_empty_cells) == 1
    likelihoods = np.column_stack([stated_evidence, reverse_matrix])
    is_percent = _has_percent_sign([evidence, reverse])
    raw_updates = _RawUpdates(
        hypothesis.texts, values, is_empty, likelihoods, is_percent, format_location
    )
    if is_single_hypothesis:
        raw_updates = _add_negation(sheet, raw_updates, value_columns)
    return _build_updates(sheet, options, participant, unit_codes, extras, raw_updates)


def _validate_hypothesis_names(sheet: Sheet, names: Sequence[str], has_row: BoolArray) -> None:
    """Check the spelling of hypotheses. `has_row` has shape (participants, names)."""
    if has_row.all():
        return
    patterns, counts = np.unique(has_row, axis=0, return_counts=True)
    # All participants share their hypotheses, so no two patterns count as parallel usages.
    usages = (
        checks.Usage(tuple(compress(names, pattern)), index, int(counts[index]))
        for index, pattern in enumerate(patterns)
    )
    checks.validate_spellings(sheet, usages, "hypotheses")
    incomplete_names = compress(names, ~has_row.all(axis=0))
    sheet.add_note(
        f"Not everyone has a row for {format_list(incomplete_names)}. Check the spelling."
    )


def _find_empty_cells(sheet: Sheet, column: Column) -> BoolArray:
    """Return the mask, of shape (rows,), of the empty cells in the files that have `column`.

    A null in a typed file is a missing value, as NA is, and not an empty cell.
    """
    has_cells = np.array([not name.lower().endswith(TYPED_SUFFIXES) for name in sheet.file_names])
    if len(column.headers) == len(sheet.file_names):
        has_cells &= [bool(header) for header in column.headers]
    return np.asarray(~column.match_rows(bool) & has_cells[sheet.file_indices])


def _find_evidence_column(sheet: Sheet) -> Column | None:
    """Return the column `evidence`, unless it holds only words, which name a condition."""
    column = sheet.get("evidence")
    return None if column and _has_only_words([column]) else column


def _parse_probabilities(
    sheet: Sheet, column: Column | None, noun: str = "a probability"
) -> FloatArray:
    """Parse proportions or percentages to shape (rows,), with NaN for a missing cell or column."""
    if column is None:
        return np.full(len(sheet), np.nan)
    values = require_numbers(sheet, column, noun)
    is_invalid = (values < 0) | (values > 100 + FLOAT_TOLERANCE)
    remedy = "Correct it, or declare it with --missing=CODE if it means missing."
    sheet.reject_cells(is_invalid, column, f"{noun} lies between 0 and 1, or 0 and 100", remedy)
    return values


def _validate_hypothesis_count(sheet: Sheet, hypotheses: Sequence[str]) -> None:
    """Raise InputError unless there are from 2 to limits.HYPOTHESES hypotheses."""
    if not 2 <= len(hypotheses) <= limits.HYPOTHESES:
        raise InputError(
            f"{sheet.name}: an update has 2 to {limits.HYPOTHESES:,} hypotheses that exclude one "
            f"another, found {len(hypotheses):,}: {format_list(hypotheses, max_count=4)}."
        )


def _convert_to_common_unit(
    sheet: Sheet, values: FloatArray, format_location: Locator, remedy: str = ""
) -> tuple[FloatArray, float]:
    """Validate `values`, and return them and their unit: 100 if any row is in percent, else 1.

    `values` has shape (stages, participants, hypotheses). Rows of NaN are kept.
    """
    units = np.full(values.shape[:2], np.nan)
    for index, stage in enumerate(STAGES):
        locator = partial(format_location, index)
        units[index] = infer_units(values[index], locator, remedy, allows_nan=True)
        sums = 100 * values[index].sum(axis=1) / units[index]
        if (inexact_sums := sums[np.abs(sums / 100 - 1) > FLOAT_TOLERANCE]).size:
            bounds = dict.fromkeys(
                f"{bound:.10g}%" for bound in (inexact_sums.min(), inexact_sums.max())
            )
            count_text, interval = format_count(len(inexact_sums), stage), " to ".join(bounds)
            sheet.add_note(f"Normalised {count_text} that summed to {interval}.")
    distinct_units = set(units[~np.isnan(values[..., 0])].tolist())
    if not distinct_units:
        raise InputError(f"{sheet.name} holds no complete prior or posterior.")
    if len(distinct_units) == 1:
        return values, distinct_units.pop()
    sheet.add_note("Some distributions are shares and some percentages; each sum says which.")
    return _rescale_values(values, 100 / units[..., np.newaxis]), 100


def _rescale_values(values: FloatArray, factor: FloatArray | float) -> FloatArray:
    """Multiply `values`, of any shape, by `factor`, rounding so that 0.07 * 100 is exactly 7."""
    return np.char.mod("%.15g", values * factor).astype(np.float64)


def _add_negation(sheet: Sheet, raw_updates: _RawUpdates, columns: Sequence[Column]) -> _RawUpdates:
    """Add the negation of a single hypothesis, with the complementary probability."""
    (name,) = raw_updates.hypotheses
    unit = 100 if (raw_updates.values > 1).any() or _has_percent_sign(columns) else 1
    negation = f"not {name}"
    sheet.add_note(f"Added the hypothesis {quote_truncated(negation)}, with the rest of {unit}.")
    return replace(
        raw_updates,
        hypotheses=(name, negation),
        values=np.dstack([raw_updates.values, _rescale_values(unit - raw_updates.values, 1)]),
        is_empty=np.dstack([raw_updates.is_empty, raw_updates.is_empty]),
        likelihoods=np.pad(raw_updates.likelihoods, [(0, 0), (0, 1)], constant_values=np.nan),
    )


def _has_percent_sign(columns: Sequence[Column | None]) -> bool:
    return any("%" in text for column in columns if column for text in column.texts)


def _drop_unused_hypotheses(sheet: Sheet, raw_updates: _RawUpdates) -> _RawUpdates:
    """Remove the hypotheses that are NaN in every row and stage, provided that two remain."""
    is_used = ~np.isnan(raw_updates.values).all(axis=(0, 1))
    if is_used.all() or is_used.sum() < 2:
        return raw_updates
    unused_names = list(compress(raw_updates.hypotheses, ~is_used))
    sheet.note_names("Left out the hypotheses that nobody rated", unused_names)
    raw_updates = replace(
        raw_updates,
        values=raw_updates.values[..., is_used],
        is_empty=raw_updates.is_empty[..., is_used],
    )
    names = tuple(compress(raw_updates.hypotheses, is_used))
    return replace(
        raw_updates, hypotheses=names, likelihoods=raw_updates.likelihoods[:, np.r_[True, is_used]]
    )


def _validate_shared_hypotheses(
    sheet: Sheet, raw_updates: _RawUpdates, extras: Sequence[Column], first_rows: IndexArray
) -> None:
    """Raise InputError if a column of `extras` determines which participants rated a hypothesis.

    Such a hypothesis was not offered in some conditions, so its blanks are not zeros.
    `first_rows`, of shape (participants,), holds a row index for each participant.
    """
    is_unrated = np.isnan(raw_updates.values).all(axis=0)
    has_data = ~is_unrated.all(axis=1)
    is_unrated, first_rows = is_unrated[has_data], first_rows[has_data]
    for column in extras if is_unrated.any() else ():
        _, level_rows, levels, level_sizes = np.unique(
            column.codes[first_rows], return_index=True, return_inverse=True, return_counts=True
        )
        is_separated = (is_unrated == is_unrated[level_rows[levels]]).all(axis=0)
        is_absent = is_unrated & is_separated & ~is_unrated.all(axis=0)
        if level_sizes.min() > 1 and is_absent.any():
            participant_index, hypothesis_index = np.argwhere(is_absent)[0]
            argument = checks.quote_header(column)
            raise InputError(
                f"{sheet.name}: participants who are read together need the same hypotheses, but "
                f"nobody rated {quote_truncated(raw_updates.hypotheses[hypothesis_index])} where "
                f"{argument} is {quote_truncated(column[first_rows[participant_index]])}. Analyse "
                f"the levels separately with --by {argument}, or write 0 where a probability of 0 "
                "is meant."
            )


def _is_rounded_total(percentages: FloatArray) -> BoolArray:
    """Return the mask of the rows of `percentages`, of shape (n, k), that sum to 100.

    The tolerance is half of the last digit of each value that is not NaN.

    >>> _is_rounded_total(np.array([[33, 33, 33], [33.3, 33.3, 32.4], [50, 49, np.nan]])).tolist()
    [True, False, False]
    """
    values = np.nan_to_num(percentages)
    precision = np.zeros(len(values))
    for decimals in (2, 1, 0):
        is_rounded = np.abs(values - values.round(decimals)) < FLOAT_TOLERANCE
        precision[is_rounded.all(axis=1)] = 10.0**-decimals
    epsilon = 100 * FLOAT_TOLERANCE
    max_error = np.minimum(precision / 2 * np.count_nonzero(values, axis=1), 2) - epsilon
    return np.asarray(np.abs(values.sum(axis=1) - 100) <= np.maximum(max_error, epsilon))


def _resolve_blanks(sheet: Sheet, index: int, raw_updates: _RawUpdates) -> FloatArray:
    """Return stage `index`, of shape (participants, hypotheses), each row complete or NaN.

    Empty cells beside values that already sum to the unit are zeros. NA and an absent row or column
    state no probability, so the row becomes NaN, as it does for any other missing value.
    """
    stage = STAGES[index]
    values: FloatArray = raw_updates.values[index].copy()
    is_nan = np.isnan(values)
    is_partial = is_nan.any(axis=1) & ~is_nan.all(axis=1)
    if not is_partial.any():
        return values
    # A single 1 among percentages is not a complete distribution.
    unit = 100 if np.nansum(values, axis=1).max() > 10 else 1
    has_only_empty = (raw_updates.is_empty[index] | ~is_nan).all(axis=1)
    is_complete = is_partial & has_only_empty & _is_rounded_total(values * (100 / unit))
    values[is_nan & is_complete[:, np.newaxis]] = 0
    values[is_partial & ~is_complete] = np.nan
    if is_complete.any():
        sheet.add_note(
            f"Read blanks as 0 in {format_count(is_complete.sum(), stage)} whose other values sum "
            f"to {unit}, first {raw_updates.format_location(index, int(np.argmax(is_complete)))}."
        )
    if (is_incomplete := is_partial & ~is_complete).any():
        location = raw_updates.format_location(index, int(np.argmax(is_incomplete)))
        unrated_names = format_list(
            compress(raw_updates.hypotheses, is_nan[np.argmax(is_incomplete)])
        )
        if np.isnan(values).all():
            raise InputError(
                f"{location}: a {stage} needs a value for every hypothesis, found none for "
                f"{unrated_names}. Write 0 for a probability of 0: NA, null and absent rows are "
                "not 0."
            )
        sheet.add_note(
            f"Left out {format_count(is_incomplete.sum(), stage)} with blanks, first {location}, "
            f"which has no value for {unrated_names}."
        )
    return values


def _convert_likelihoods(sheet: Sheet, raw_updates: _RawUpdates, unit: float) -> FloatArray:
    """Convert the likelihoods, of shape (participants, 1 + hypotheses), to the table's `unit`."""
    valid_values = raw_updates.likelihoods[~np.isnan(raw_updates.likelihoods)]
    is_percent = raw_updates.has_percent_signs or (valid_values > 1).any()
    raw_unit = 100 if is_percent else 1 if (valid_values % 1).any() else unit
    if raw_unit == unit:
        return raw_updates.likelihoods
    unit_name = "percentages" if raw_unit == 100 else "shares"
    sheet.add_note(f"Read the evidence and reverse values as {unit_name}, unlike the priors.")
    return _rescale_values(raw_updates.likelihoods, unit / raw_unit)


def _format_exclusion_remedy(participant: Column, names: Sequence[str], values: FloatArray) -> str:
    """Format a --where remedy that excludes the participants with invalid sums, if few.

    `values` has shape (stages, participants, hypotheses).
    """
    is_invalid = find_invalid_sums(values[0]) | find_invalid_sums(values[1])
    invalid_names = sort_names(compress(names, is_invalid))
    if not participant.header or len(invalid_names) > min(_MAX_LISTED_PARTICIPANTS, len(names) / 2):
        return ""
    texts = (participant.header, *invalid_names)
    column, *literals = (text if text.isalnum() else f"'{text}'" for text in texts)
    condition = f"{column} not in ({', '.join(literals)})"
    participants = format_participant_count(len(invalid_names))
    return f'leave out the {participants} with such a sum: --where "{condition}"'


def _build_updates(
    sheet: Sheet,
    options: LayoutOptions,
    participant: Column,
    unit_codes: IndexArray,
    extras: Sequence[Column],
    raw_updates: _RawUpdates,
) -> Updates:
    """Validate `raw_updates` and build the table. `unit_codes`, (rows,), indexes its rows."""
    first_rows = find_first_rows(unit_codes)
    raw_updates = _drop_unused_hypotheses(sheet, raw_updates)
    _validate_shared_hypotheses(sheet, raw_updates, extras, first_rows)
    values = np.array([_resolve_blanks(sheet, index, raw_updates) for index in range(len(STAGES))])
    participants = tuple(participant[row] for row in first_rows)
    remedy = _format_exclusion_remedy(participant, participants, values)
    values, unit = _convert_to_common_unit(sheet, values, raw_updates.format_location, remedy)
    likelihoods = _convert_likelihoods(sheet, raw_updates, unit)
    is_absent = np.isnan(values[..., 0])
    absent_counts = map(format_count, is_absent.sum(axis=1), STAGES, strict=True)
    sheet.add_note(f"Not given: {' and '.join(absent_counts)}.")
    # Conditions that divide the questions of one update between them must be read together.
    group, paired_rows = options.group, first_rows[~is_absent.any(axis=0)]
    candidates = options.exclude_group(extras)
    has_pairs = (
        np.isin(column.codes[first_rows], column.codes[paired_rows]).all() for column in candidates
    )
    checks.note_pooled_factors(sheet, list(compress(candidates, has_pairs)))
    return Updates(
        hypotheses=tuple(raw_updates.hypotheses),
        participants=participants,
        prior=values[0],
        posterior=values[1],
        evidence=likelihoods[:, 0],
        reverse=likelihoods[:, 1:],
        group=None if group is None else np.array(group.texts)[group.codes[first_rows]],
        covariates=build_covariates(sheet, extras, unit_codes, participants),
        unit=unit,
    )


def read_summary(sheet: Sheet, options: LayoutOptions) -> UpdateSummary:
    """Read a row per hypothesis and stage. Histogram columns are headed 0, 1-10, 11-20, ..."""
    if options.group is not None:
        raise InputError(f"{sheet.name} holds summaries, which share no projector. Use --by.")
    hypothesis = sheet.normalize_labels(sheet["hypothesis"], "each row names its hypothesis")
    _validate_hypothesis_count(sheet, hypothesis.texts)
    stage, mean = sheet["stage"], sheet["mean"]
    stage_indices = parse_stages(sheet, stage)
    sd = sheet.get("sd")
    bins = _find_bin_columns(sheet)
    extras = list_extra_columns(sheet, [hypothesis, stage, mean, sd, *bins.values()])
    for column in extras if bins else ():
        # A spreadsheet turns 1-10 into a date, and the histogram would then lack that bin.
        if _MALFORMED_BIN.match(column.name):
            raise InputError(
                f"{sheet.name}, column {quote_truncated(column.header)}: a histogram bin is "
                "headed by its range, as text such as 1-10. Correct the header, or rename the "
                "column."
            )
    keys = combine_codes(stage_indices, hypothesis.codes)
    checks.reject_duplicates(sheet, keys, hypothesis, extras, "a stage lists each hypothesis once")
    checks.note_unused_columns(sheet, extras)
    rows = np.full((len(STAGES), len(hypothesis.texts)), -1)
    rows[stage_indices, hypothesis.codes] = np.arange(len(sheet))
    for stage_index, code in np.argwhere(rows < 0)[:1]:
        name = quote_truncated(hypothesis.texts[code])
        raise InputError(f"{sheet.name}: the hypothesis {name} has no {STAGES[stage_index]} row.")
    means = _parse_probabilities(sheet, mean)
    sheet.reject_cells(np.isnan(means), mean, "each row has its mean")
    location = f"{sheet.name}, column {quote_truncated(mean.header)}, stage "
    values = means[rows][:, np.newaxis]
    values, unit = _convert_to_common_unit(sheet, values, lambda index, _: location + STAGES[index])
    factors = np.rint(values[:, 0].sum(axis=1) / means[rows].sum(axis=1))
    sds = _parse_probabilities(sheet, sd, "an SD")[rows] * factors[:, np.newaxis]
    histograms = _parse_histograms(sheet, list(bins.values()))[rows]
    prior, posterior = (
        Stage(
            values[index, 0],
            _keep_if_complete(sheet, sds[index], f"SDs of the {name}"),
            _keep_if_complete(sheet, histograms[index], f"histograms of the {name}"),
        )
        for index, name in enumerate(STAGES)
    )
    divisor = 100 if unit == 1 and any(high > 1 for _, high in bins) else 1
    edges = tuple((low / divisor, high / divisor) for low, high in bins)
    return UpdateSummary(tuple(hypothesis.texts), prior, posterior, edges, unit)


def _find_bin_columns(sheet: Sheet) -> dict[tuple[float, float], Column]:
    bins = []
    for column in sheet.columns:
        if match := _BIN.fullmatch(column.name):
            low, high = (parse_number(edge) or 0.0 for edge in (match[1], match[2] or match[1]))
            bins.append(((low, high), column))
    bins.sort(key=lambda pair: pair[0])
    previous_bin = (-1.0, 0.0)
    for (low, high), column in bins:
        if not previous_bin[1] <= low <= high <= 100 or previous_bin == (low, high):
            raise InputError(
                f"{sheet.name}, column {quote_truncated(column.header)}: histogram bins are "
                "ranges within 0 to 100 that do not overlap, such as 0, 1-10 and 11-20."
            )
        previous_bin = low, high
    return dict(bins)


def _parse_histograms(sheet: Sheet, columns: list[Column]) -> FloatArray:
    """Return proportions of shape (rows, bins). A blank bin is 0, and a blank row is NaN."""
    frequencies = np.zeros((len(sheet), len(columns)))
    for index, column in enumerate(columns):
        frequencies[:, index] = np.nan_to_num(require_numbers(sheet, column, "a frequency"))
        is_invalid = (frequencies[:, index] < 0) | (frequencies[:, index] > 1e12)
        sheet.reject_cells(is_invalid, column, "a frequency is a count or a percentage")
    totals = frequencies.sum(axis=1, keepdims=True)
    return np.asarray(frequencies / np.where(totals > 0, totals, np.nan))


def _keep_if_complete(sheet: Sheet, values: FloatArray, description: str) -> FloatArray | None:
    """Return `values`, of shape (hypotheses, ...), or None if any is NaN."""
    is_nan = np.isnan(values)
    if is_nan.any() and not is_nan.all():
        sheet.add_note(f"The {description} are not used, since some are missing.")
    return None if is_nan.any() or not values.size else values
