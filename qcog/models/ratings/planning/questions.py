"""The questions of a planned study."""

from collections.abc import Iterable, Sequence
from itertools import combinations, product
from numbers import Integral

from qcog import limits
from qcog.arguments import to_tuple
from qcog.display import quote_truncated
from qcog.errors import InputError
from qcog.language.parser import parse_question
from qcog.language.tree import Connective, Literal, Question

_QUESTIONS_PER_PAIR = 24


def parse_event_names(events: int | str | Iterable[str]) -> tuple[str, ...]:
    """Parse --events, which is a number of events or a list of their names.

    >>> parse_event_names("2"), parse_event_names("rain, bank teller")
    (('A1', 'A2'), ('rain', 'bank teller'))
    """
    if isinstance(events, str) and events.strip().lstrip("-").isdecimal() and len(events) < 20:
        events = int(events)
    if isinstance(events, Integral) and 0 < int(events) <= limits.RATED_EVENTS:
        return tuple(f"A{index + 1}" for index in range(events))
    entries = events.split(",") if isinstance(events, str) else events
    names = (
        [str(entry).strip().strip('"') for entry in entries]
        if isinstance(entries, Iterable)
        else []
    )
    if not names or not all(names) or len(set(names)) < len(names) or '"' in "".join(names):
        raise InputError(
            f"--events is a number from 1 to {limits.RATED_EVENTS}, or different names as in "
            f"rain,cold. Found {quote_truncated(str(events))}."
        )
    return tuple(names)


def build_full_design(events: Sequence[str]) -> tuple[Question, ...]:
    """Build Huang et al.'s design: each marginal, and each question on each pair in both orders.

    >>> len(build_full_design(["Ohio", "Michigan", "Missouri"]))
    78
    """
    question_count = 2 * len(events) + _QUESTIONS_PER_PAIR * len(events) * (len(events) - 1) // 2
    if question_count >= limits.TABLE_QUESTIONS:
        raise InputError(
            f"A table has fewer than {limits.TABLE_QUESTIONS:,} questions, and {len(events)} "
            f"events give {question_count:,}. List the questions with --question, without --events."
        )
    literals = [(Literal(name), ~Literal(name)) for name in events]
    questions = [Question((literal,)) for pair in literals for literal in pair]
    for first_literals, second_literals in combinations(literals, 2):
        pairs = [
            *product(first_literals, second_literals),
            *product(second_literals, first_literals),
        ]
        questions += [Question((target,), given=(condition,)) for condition, target in pairs]
        questions += [
            Question(pair, connective)
            for connective in (Connective.AND, Connective.OR)
            for pair in pairs
        ]
    return tuple(questions)


def parse_questions(texts: Iterable[str | Question] | str) -> tuple[Question, ...]:
    """Parse the values of --question. A question that is listed twice is asked twice."""
    entries = to_tuple(texts)
    if not 0 < len(entries) < limits.TABLE_QUESTIONS:
        raise InputError(
            f"--question takes from 1 to {limits.TABLE_QUESTIONS - 1:,} questions, "
            f"found {len(entries):,}."
        )
    return tuple(parse_question(str(text)) for text in entries)
