"""Exact arithmetic on numbers built from square roots: signs, conjugates and parsing."""

import ast
import operator
from collections.abc import Sequence
from functools import cmp_to_key, lru_cache
from typing import Any

import sympy
from sympy.core.evalf import PrecisionExhausted

from qcog.errors import InputError

Exact = Any  # a sympy expression; sympy has no type annotations

MAX_EXPANDED_OPERATIONS = 24  # expanding a longer expression tends to lengthen it

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def compute_sign(number: Exact) -> int:
    """Return the sign of a real number, from certified digits, or 0 from its minimal polynomial.

    >>> compute_sign(sympy.sqrt(2) + sympy.sqrt(3) - sympy.sqrt(5 + 2 * sympy.sqrt(6)))
    0
    """
    digit_count = 100
    while True:
        try:
            return int(sympy.sign(sympy.N(number, 5, strict=True, maxn=digit_count)))
        except PrecisionExhausted:
            number = sympy.expand(number)
            if digit_count > 100 and sympy.minimal_polynomial(number).is_Symbol:
                return 0
            digit_count *= 10


EXACT_ORDER = cmp_to_key(lambda first, second: compute_sign(first - second))  # type: ignore[operator]


def compute_root(number: Exact) -> Exact:
    """Return the square root of a non-negative number."""
    return sympy.sqrt(simplify_number(number)) if compute_sign(number) else sympy.S.Zero


def compute_conjugate(number: Exact) -> Exact:
    """Return the complex conjugate. No radicand is negative, so only the imaginary unit changes."""
    return number.xreplace({sympy.I: -sympy.I})


def compute_squared_modulus(number: Exact) -> Exact:
    """Return |`number`|², as an expression without the imaginary unit.

    >>> compute_squared_modulus((1 + sympy.I) * (2 - sympy.sqrt(3) * sympy.I))
    14
    """
    real, imaginary = _split_complex(number)
    return simplify_number(real**2 + imaginary**2)


def _split_complex(number: Exact) -> tuple[Exact, Exact]:
    """Return the real and imaginary parts of `number`, by recursion on its terms or factors."""
    # sympy's as_real_imag would first have to prove each radicand positive.
    if not number.has(sympy.I):
        return number, sympy.S.Zero
    if number is sympy.I:
        return sympy.S.Zero, sympy.S.One
    terms = [number.base] * number.exp if number.is_Pow else number.args
    (real, imaginary), *other_parts = map(_split_complex, terms)
    for term_real, term_imaginary in other_parts:
        real, imaginary = (
            (real + term_real, imaginary + term_imaginary)
            if number.is_Add
            else (
                real * term_real - imaginary * term_imaginary,
                real * term_imaginary + imaginary * term_real,
            )
        )
    return real, imaginary


def simplify_number(number: Exact) -> Exact:
    """Expand a short expression and rationalise its denominator, unless that lengthens it."""
    if (operation_count := sympy.count_ops(number)) > MAX_EXPANDED_OPERATIONS:
        return number
    expanded_number = sympy.expand(sympy.radsimp(number, symbolic=False, max_terms=2))
    return expanded_number if sympy.count_ops(expanded_number) <= operation_count + 4 else number


def parse_matrix(rows: Sequence[Sequence[str]]) -> sympy.Matrix:
    """Parse a matrix from the text of its entries. The text is never executed.

    >>> parse_matrix([["1/2 + sqrt(3)*I/2"]])
    Matrix([[1/2 + sqrt(3)*I/2]])
    """
    trees = ([ast.parse(text, mode="eval").body for text in row] for row in rows)
    return sympy.Matrix([list(map(_convert_node, row)) for row in trees])


def _convert_node(node: ast.expr) -> Exact:
    match node:
        case ast.Constant(value=int(integer)):
            return sympy.Integer(integer)
        case ast.Name(id="I"):
            return sympy.I
        case ast.UnaryOp(op=ast.USub()):
            return -_convert_node(node.operand)
        case ast.Call(func=ast.Name(id="sqrt"), args=[radicand]):
            return _compute_power(_convert_node(radicand), sympy.S.Half)
        case ast.BinOp(op=ast.Pow()) if abs(exponent := _convert_node(node.right)) <= 8:
            return _compute_power(_convert_node(node.left), exponent)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](_convert_node(node.left), _convert_node(node.right))
    raise InputError(f"An exact number holds only arithmetic and sqrt, found {ast.unparse(node)}.")


# The same few roots recur in every entry, and sympy analyses a radicand at each occurrence.
_compute_power = lru_cache(maxsize=4096)(sympy.Pow)
