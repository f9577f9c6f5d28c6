"""How far quantum probability can break the 18 identities"""

import sympy

import qcog
from derivations.interference import A, B, build_sequence_operator, reduce_operator
from derivations.steps import Step, build_equation, print_steps
from qcog.language import named

_MAX_ORDER_EFFECT, _QUARTER, _HALF = 2 * sympy.sqrt(3) / 9, sympy.Rational(1, 4), sympy.S.Half

#: The exact range of each identity but Z8, whose maximum is not a sum of square roots.
RANGES = {
    ("Z1", "Z2", "Z9", "Z12", "Z13", "Z14"): (-_MAX_ORDER_EFFECT, _MAX_ORDER_EFFECT),
    ("Z3", "Z4", "Z5", "Z6", "Z7"): (-_QUARTER, _HALF),
    ("Z10", "Z11"): (-_HALF, _HALF),
    ("Z15", "Z16"): (-_QUARTER, _MAX_ORDER_EFFECT),
    ("Z17", "Z18"): (-_MAX_ORDER_EFFECT, _HALF),
}


def derive_steps() -> list[Step]:
    """Verify the quantum range of each identity, and return the steps."""
    for identity in named.IDENTITIES.values():
        assert qcog.prove(f"{identity} == 0", theory="classical").verdict == "proved"
        assert qcog.prove(f"{identity} == 0", given="commute(A, B)").verdict == "proved"
    for preserved_identity in (
        named.COMPLEMENTARITY,
        named.CONDITIONAL_COMPLEMENTARITY,
        named.DE_MORGAN,
        named.QQ,
    ):
        assert qcog.prove(f"{preserved_identity} == 0").verdict == "proved"
    steps = [
        Step(
            "Each identity of Zhu, Sanborn and Chater (2020) is zero under classical probability, "
            "and whenever the two events commute. Otherwise quantum probability keeps none of "
            "them. It does keep complementarity, for conditionals too, De Morgan's law and the QQ "
            "equality. In the ranges below, the more likely event is asked first, and either at a "
            "tie. Every end has an exact certificate and a model that attains it."
        )
    ]
    for names, endpoints in RANGES.items():
        for name in names:
            bounds = qcog.bound(named.IDENTITIES[name])
            assert bounds.min and bounds.max and bounds.verdict == "sharp"
            assert (bounds.min.lower, bounds.max.upper) == endpoints
        definitions = "; ".join(f"{name} = `{named.IDENTITIES[name]}`" for name in names)
        steps.append(Step(f"{definitions}:", sympy.Interval(*endpoints)))
    return [*steps, *_derive_z8_range()]


def _derive_z8_range() -> list[Step]:
    """Bound Z8, and derive a polynomial in the eigenvalue z with a root at its maximum."""
    bounds = qcog.bound(named.IDENTITIES["Z8"])
    assert bounds.min and bounds.max and bounds.min.sharp and bounds.min.lower == -_HALF
    # The case in which P(~B) >= P(A) >= P(B).
    operator = reduce_operator(
        build_sequence_operator(1 - B, A)
        + build_sequence_operator(1 - A, B)
        + 2 * build_sequence_operator(A, B)
        - A
        - B
    )
    # By Jordan's lemma it is enough to take two rank-one projectors in a plane.
    squared_cosine, eigenvalue = sympy.symbols("t z", positive=True)
    off_diagonal = sympy.sqrt(squared_cosine * (1 - squared_cosine))
    rays = {
        A: sympy.diag(1, 0),
        B: sympy.Matrix([[squared_cosine, off_diagonal], [off_diagonal, 1 - squared_cosine]]),
    }
    block = sympy.zeros(2)
    for term in operator.args:
        coefficient, monomial = term.as_coeff_Mul()
        block += coefficient * sympy.prod(rays[event] for event in sympy.Mul.make_args(monomial))
    characteristic_polynomial = sympy.expand((block - eigenvalue * sympy.eye(2)).det())
    resultant = sympy.resultant(
        characteristic_polynomial,
        sympy.diff(characteristic_polynomial, squared_cosine),
        squared_cosine,
    )
    (polynomial,) = (
        factor
        for factor, _ in sympy.factor_list(resultant)[1]
        if sympy.Poly(factor, eigenvalue).count_roots(bounds.max.lower, bounds.max.upper)
    )
    return [
        Step(
            f"Z8 = `{named.IDENTITIES['Z8']}` has the minimum $-1/2$. Its maximum is certified to "
            f"lie between {float(bounds.max.lower):.6f} and {float(bounds.max.upper):.6f}. In that "
            "interval the greatest eigenvalue for two rays in a plane is stationary, at a root of",
            build_equation(polynomial, 0),
        )
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
