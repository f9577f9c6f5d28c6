"""Parsing of priors, posteriors and their options, from command-line text or Python values."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from qcog import limits
from qcog.arrays import ComplexArray, FloatArray
from qcog.display import format_list
from qcog.errors import InputError
from qcog.quantum import validation
from qcog.quantum.validation import Axis, HilbertSpace, Matrix, get_entries, get_labels, is_pandas
from qcog.tables.data import normalize_distribution
from qcog.updating.rules import ShaferGroup


@dataclass(frozen=True, eq=False)
class Belief:
    """A distribution over hypotheses.

    Attributes:
        probabilities: The probabilities, of shape (hypothesis,).
        raw_values: The values as given, for exact arithmetic.
        names: The names of the hypotheses.
        factor: T with ρ = TT†, of shape (hypothesis, rank), if a QuTiP state was given.
        notes: Any note on normalisation.
    """

    probabilities: FloatArray
    raw_values: Sequence[Any]
    names: tuple[str, ...] = ()
    factor: ComplexArray | None = None
    notes: tuple[str, ...] = ()


def parse_beliefs(
    values: Sequence[Any],
    argument_names: Sequence[str],
    hypotheses: Any = None,
    *,
    space: HilbertSpace | None = None,
) -> list[Belief]:
    """Parse beliefs over the same hypotheses, aligned by label, and record their axis in `space`.

    Args:
        values: Each is text such as "0,50,50", a list, a dict or Series, or a QuTiP state.
        argument_names: The name of each value in errors and notes.
        hypotheses: The names of the hypotheses, in the order of the result. By default they are
            the first labels found, or else H1, H2, and so on.
        space: Receives the labels, tensor dims and precision of the values.
    """
    space = space or HilbertSpace()
    values = [value.squeeze() if is_pandas(value) and value.size > 1 else value for value in values]
    first_labelled_value: Any = next(
        (value for value in values if get_labels(value) is not None), None
    )
    names = None if hypotheses is None else _parse_names(hypotheses)
    # An integer index aligns the values, but as row numbers it need not match `hypotheses`.
    has_row_numbers = (
        is_pandas(first_labelled_value) and first_labelled_value.index.inferred_type == "integer"
    )
    if names and (not has_row_numbers or set(names) == set(get_labels(first_labelled_value) or ())):
        space.axis = Axis(names, "the hypotheses")
    beliefs = [_parse_belief(*pair, space) for pair in zip(values, argument_names, strict=True)]
    hypothesis_count = space.dimension = len(beliefs[0].probabilities)
    for belief, argument_name in zip(beliefs, argument_names, strict=True):
        if len(belief.probabilities) != hypothesis_count:
            raise InputError(
                f"The {argument_names[0]} and the {argument_name} need a value for each "
                f"hypothesis, found {hypothesis_count} and {len(belief.probabilities)} values."
            )
    if names is None and not (
        has_row_numbers and validation.is_default_index(first_labelled_value.index)
    ):
        names = space.axis.labels and _parse_names(space.axis.labels)
    elif names is not None and names != space.axis.labels:
        names = _parse_names(space.axis.align_values(hypotheses, "hypotheses"))
    names = names or tuple(f"H{number}" for number in range(1, hypothesis_count + 1))
    if len(names) != hypothesis_count:
        raise InputError(
            f"--hypotheses needs a name for each of {hypothesis_count} values, found {len(names)}."
        )
    return [replace(belief, names=names) for belief in beliefs]


def parse_list(value: Any, *, name: str) -> list[Any]:
    """Return the entries of a list, dict or Series, or of comma-separated text."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if not np.iterable(value):
        raise InputError(f"{name} must be a list, found {value!r}.")
    return list(get_entries(value))


def parse_probability(value: Any, *, name: str) -> float:
    """Parse a number from 0 to 1, which may be written as a fraction or with a percent sign."""
    number = _parse_number(value, name)
    if not 0 <= number <= 1:
        remedy = f" For a percentage write {number:g}%, or {number / 100:g}." * (1 < number <= 100)
        raise InputError(f"{name} must be a probability from 0 to 1, found {value}.{remedy}")
    return number


def parse_fraction(value: Any) -> Fraction:
    """Parse the exact value of a decimal or fraction: 0.1 is 1/10, not the nearest float."""
    digit_limit_error = InputError(
        f"--exact takes at most {limits.EXACT_DIGITS} digits, found {value}."
    )
    if isinstance(value, Rational):
        fraction = Fraction(int(value.numerator), int(value.denominator))
    else:
        text = str(value).strip()
        # Fraction would expand a large exponent into all of its digits.
        if len(text.lower().partition("e")[2].lstrip("+-0")) > 2:
            raise digit_limit_error
        try:
            fraction = Fraction(text.rstrip("% ")) / (100 if "%" in text else 1)
        except ValueError:
            raise InputError(f"--exact takes decimals and fractions, found {text}.") from None
    if max(fraction.numerator, fraction.denominator) > 10**limits.EXACT_DIGITS:
        raise digit_limit_error
    return fraction


def parse_assignment(
    value: Any, hypotheses: Sequence[str], *, name: str, example: str
) -> tuple[int, Any]:
    """Return the hypothesis index and the value in "K=VALUE", {K: value}, or (K, value)."""
    if isinstance(value, str):
        parts = value.rsplit("=", 1)
    elif (labels := get_labels(value)) is not None:
        parts = [*labels, *get_entries(value)]
    else:
        parts = parse_list(value, name=name)
    if len(parts) != 2:
        raise InputError(f"{name} takes one hypothesis, as in {example}, found {value!r}.")
    return _find_hypothesis(parts[0], hypotheses, name), parts[1]


def parse_shafer_group(
    value: Any, hypotheses: Sequence[str], *, name: str = "--shafer"
) -> ShaferGroup | None:
    """Parse "Chad=John,Jane" or {"Chad": ["John", "Jane"]}: a target and its group members."""
    if value is None:
        return None
    target, other_members = parse_assignment(value, hypotheses, name=name, example="Chad=John,Jane")
    members = {
        _find_hypothesis(key, hypotheses, name) for key in parse_list(other_members, name=name)
    }
    return ShaferGroup(target, tuple(sorted(members | {target})))


def _parse_belief(value: Any, name: str, space: HilbertSpace) -> Belief:
    if hasattr(value, "isket"):
        space.dimension = None  # the caller reports a difference in size
        factor = _factor_state(space.read_state(value, name), space.epsilon)
        probabilities = np.sum(np.abs(factor) ** 2, axis=1)
        belief = Belief(probabilities, probabilities.tolist(), factor=factor)
    elif isinstance(value, Set) or getattr(value, "ndim", 1) > 1 < min(value.shape):
        raise InputError(f"The {name} must be one list of numbers, found a {type(value).__name__}.")
    else:
        raw_values = parse_list(space.axis.align_values(value, name), name=f"The {name}")
        numbers = [_parse_number(item, f"Each value of the {name}") for item in raw_values]
        scale = 100 if all(isinstance(item, str) and "%" in item for item in raw_values) else 1
        probabilities, notes = normalize_distribution(np.multiply(numbers, scale), name=name)
        if np.float32 in map(type, raw_values):
            space.epsilon = validation.SINGLE_EPSILON
            if abs(sum(numbers) / (100 if sum(numbers) > 10 else 1) - 1) < space.tolerance:
                notes = ()
        belief = Belief(probabilities, raw_values, notes=notes)
    if not 2 <= len(probabilities) <= limits.HILBERT_DIMENSION:
        raise InputError(
            f"The {name} needs from 2 to {limits.HILBERT_DIMENSION:,} hypotheses, "
            f"found {len(probabilities):,}."
        )
    return belief


def _parse_names(hypotheses: Any) -> tuple[str, ...]:
    names = tuple(map(str, parse_list(hypotheses, name="--hypotheses")))
    for name, occurrence_count in Counter(names).items():
        if occurrence_count > 1 or not name:
            raise InputError(
                f"Each hypothesis needs a name of its own, found {name!r} {occurrence_count}×."
            )
    return names


def _find_hypothesis(key: Any, hypotheses: Sequence[str], name: str) -> int:
    """Return the zero-based index for a hypothesis name or, failing that, a one-based position."""
    text = str(key).strip()
    for candidates in (list(hypotheses), [hypothesis.casefold() for hypothesis in hypotheses]):
        for spelling in (text, text.casefold()):
            if candidates.count(spelling) == 1:
                return candidates.index(spelling)
    if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= len(hypotheses):
        return int(text) - 1
    raise InputError(
        f"{name} needs a hypothesis ({format_list(hypotheses, max_count=12)}) or its position "
        f"from 1 to {len(hypotheses)}, found {text!r}."
    )


def _parse_number(value: Any, name: str) -> float:
    """Parse a number, a fraction or a percentage. A missing value is an error, never 0."""
    try:
        if isinstance(value, float | int | np.integer):
            return float(value)
        # Parse a float32 from its shortest decimal: casting 0.8 to float64 gives 0.80000001.
        if isinstance(value, str | np.float32) or np.ma.is_masked(value):
            text = str(value).strip()
            numerator, slash, denominator = text.removesuffix("%").partition("/")
            divisor = 100 if "%" in text else 1
            return float(numerator) / float(denominator if slash else 1) / divisor
        return float(np.asarray(value, dtype=object).reshape(()).item())
    except TypeError, ValueError, ArithmeticError:
        raise InputError(f"{name} must be a number, found {value!r}.") from None


def _factor_state(state: Matrix, epsilon: float) -> ComplexArray:
    """Factor `state`, a ket, (n,), or a density matrix ρ, (n, n), as ρ = TT†.

    Return T, of shape (n, rank). Zero probabilities stay exactly zero.
    """
    if state.ndim == 1:
        return state[:, np.newaxis].astype(np.complex128)
    weights, vectors = np.linalg.eigh(state)
    if weights[-1] > 1 - max(1e-12, 8 * epsilon):
        column = state[:, [np.argmax(state.diagonal().real)]]
        return np.asarray(column / np.linalg.norm(column), dtype=np.complex128)
    factor = vectors * np.sqrt(np.maximum(weights, 0)) * (state.diagonal().real > 0)[:, np.newaxis]
    return np.asarray(factor[:, weights > 1e-15], dtype=np.complex128)
