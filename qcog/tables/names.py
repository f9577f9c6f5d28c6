"""Column roles, file suffixes, and the comparison and ordering of user-supplied names."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from qcog.display import to_single_line
from qcog.language.tree import get_event_key
from qcog.tables.cells import parse_number

PARTICIPANT_ROLES = ("participant", "id", "subject", "participant_id", "subject_id")
ROLES = frozenset(
    {
        *PARTICIPANT_ROLES,
        *("question", "rating", "time", "group", "repeat"),
        *("first", "second", "first_answer", "second_answer", "questions", "answers", "count"),
        *("order", "hypothesis", "prior", "posterior", "evidence", "reverse"),
        *("stage", "mean", "sd"),
    }
)
# Also matches variants such as Pr(A) and P[A], so that they raise an error and are not ignored.
QUESTION_HEADER = re.compile(r"(?:p|pr|prob) ?[(\[{]", re.IGNORECASE)
BELIEF_HEADER = re.compile(r"(prior|posterior|reverse)(?:[_.:] ?| - | )(.+)", re.IGNORECASE)
STATISTICAL_SUFFIXES = (".sav", ".zsav", ".dta")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TYPED_SUFFIXES = (*STATISTICAL_SUFFIXES, *PARQUET_SUFFIXES, *JSON_SUFFIXES)  # formats with nulls
DEFAULT_LEVEL = "all"  # the name of the one group, or level, of a table that has no others


@lru_cache(maxsize=4096)  # the search for the header row normalizes each cell repeatedly
def normalize_header(name: str) -> str:
    """Return a header's comparison key, which ignores letter case and word separators.

    >>> normalize_header("First Answer"), normalize_header("first-answer")
    ('first_answer', 'first_answer')
    """
    return re.sub(r"[\s_]+|(?<=[a-z])-(?=[a-z])", "_", name.strip().casefold())


def has_role(name: str) -> bool:
    """Return whether some layout reads a column of this name."""
    return normalize_header(name) in ROLES or bool(
        QUESTION_HEADER.match(name) or BELIEF_HEADER.fullmatch(name)
    )


def sort_names(names: Iterable[str]) -> tuple[str, ...]:
    """Sort the distinct names, comparing numbers by value.

    >>> sort_names(["p10", "p9", "p9", "7", "007"]), sort_names(["0.5", "0.25", "-1"])
    (('007', '7', 'p9', 'p10'), ('-1', '0.25', '0.5'))
    """
    values = {name: parse_number(name) for name in set(names)}
    if None in values.values():
        return tuple(sorted(values, key=get_event_key))
    return tuple(sorted(values, key=lambda name: (values[name], name)))


def casefold_name(name: str) -> str:
    """Return a name's comparison key, which ignores letter case and a final full stop."""
    return name.casefold().removesuffix(".")


def choose_spellings(name_counts: Mapping[str, int]) -> dict[str, str]:
    """Map each name to the most frequent name with the same `casefold_name` key.

    >>> choose_spellings({"ohio": 1, "Ohio": 9})
    {'ohio': 'Ohio', 'Ohio': 'Ohio'}
    """
    sort_keys = {
        name: (-frequency, len(name), name.isupper(), name)
        for name, frequency in name_counts.items()
    }
    # The preferred spelling is inserted last, so it overwrites the others.
    spellings = {
        casefold_name(name): name for name in sorted(sort_keys, key=sort_keys.__getitem__)[::-1]
    }
    return {name: spellings[casefold_name(name)] for name in name_counts}


def format_group_name(level: str, group: str) -> str:
    """Format the qualified name of a `--group` within a level of `--by`.

    >>> pairs = ("all", "women"), ("1997", "all"), ("1997", "women")
    >>> tuple(format_group_name(level, group) for level, group in pairs)
    ('women', '1997', '1997/women')
    """
    return "/".join(name for name in (level, group) if name != DEFAULT_LEVEL) or DEFAULT_LEVEL


def format_level_prefix(level: str) -> str:
    """Format the prefix of a sentence about `level`, which is empty for the default level."""
    return "" if level == DEFAULT_LEVEL else f"{to_single_line(level)}: "
