"""The steps of a derivation, for printing in a terminal and typesetting in the manual."""

from collections.abc import Iterable
from dataclasses import dataclass

import sympy


@dataclass(frozen=True)
class Step:
    """Markdown text, with mathematics between dollar signs, and the formula that follows it."""

    text: str
    formula: sympy.Basic | sympy.MatrixBase | None = None


def build_equation(left: str | sympy.Basic, right: object) -> sympy.Basic:
    """Return the unevaluated equation `left = right`. A string `left` is a LaTeX symbol name."""
    left_side = sympy.Symbol(left) if isinstance(left, str) else left
    return sympy.Eq(left_side, right, evaluate=False)


def print_steps(steps: Iterable[Step]) -> None:
    """Print the text and the formula of each step."""
    for step in steps:
        print(step.text, end="\n\n")
        if step.formula is not None:
            print(sympy.pretty(step.formula), end="\n\n")
