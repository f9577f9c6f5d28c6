"""When an evidence projector exists"""

import sympy
from sympy import I, Matrix, Rational, cos, exp, expand, simplify, sqrt, symbols

from derivations.steps import Step, build_equation, print_steps

HYPOTHESIS_COUNT = 3  # every sum has one term per hypothesis; no step depends on the count

p = symbols(f"p1:{HYPOTHESIS_COUNT + 1}", positive=True)
q = symbols(f"q1:{HYPOTHESIS_COUNT + 1}", positive=True)
angles = symbols(f"t1:{HYPOTHESIS_COUNT + 1}", real=True)
X, Y, Z = symbols("X Y Z", positive=True)

psi = Matrix([sqrt(probability) for probability in p])
phi = Matrix(
    [sqrt(probability) * exp(I * angle) for probability, angle in zip(q, angles, strict=True)]
)
lengths = [sqrt(prior * posterior) for prior, posterior in zip(p, q, strict=True)]


def compute_overlap() -> sympy.Expr:
    """Return <ψ|φ>, whose modulus is √P(evidence)."""
    return (psi.H * phi)[0]


def compute_evidence_range() -> tuple[sympy.Expr, sympy.Expr]:
    """Return the bounds L² and B² on P(evidence), from the triangle inequality."""
    total = sum(lengths)
    return sympy.Max(0, *(2 * length - total for length in lengths)) ** 2, total**2


def compute_triangle_phase() -> sympy.Expr:
    """Return u with |u| = 1 and |X - Yu| = Z, by the half-angle form of the law of cosines."""
    sine, cosine = symbols("sine cosine", positive=True)
    substitutions = {sine: sqrt((Z - X + Y) * (Z + X - Y)), cosine: sqrt((X + Y + Z) * (X + Y - Z))}
    u = (cosine + I * sine) ** 2 / (4 * X * Y)
    assert expand(expand(u * u.conjugate()).subs(substitutions)) == 1
    assert expand(expand((X - Y * u) * (X - Y * u).conjugate()).subs(substitutions)) == Z**2
    return u.subs(substitutions)


def derive_steps() -> list[Step]:
    """Verify that L² ≤ P(evidence) ≤ B² is necessary and sufficient, and return the steps."""
    # Necessity, for any Hermitian F: <ψ|Fψ> - ‖Fψ‖² is <ψ|F - F²|ψ>, which a projector makes 0.
    entries = sympy.Matrix(
        HYPOTHESIS_COUNT, HYPOTHESIS_COUNT, symbols(f"f:{HYPOTHESIS_COUNT**2}", real=True)
    )
    hermitian = entries + entries.T + I * (entries - entries.T)
    image = hermitian * psi
    assert (
        (psi.H * image - image.H * image - psi.H * (hermitian - hermitian**2) * psi)
        .expand()
        .is_zero_matrix
    )

    terms = sum(length * exp(I * angle) for length, angle in zip(lengths, angles, strict=True))
    assert expand(compute_overlap() - terms) == 0
    pairs = [(i, j) for i in range(HYPOTHESIS_COUNT) for j in range(i)]
    gap = sum(2 * lengths[i] * lengths[j] * (1 - cos(angles[i] - angles[j])) for i, j in pairs)
    assert expand(sum(lengths) ** 2 - terms * terms.conjugate() - gap.rewrite(exp)) == 0

    # Sufficiency: φφ' is a projector once Σq = 1, and it takes ψ to a multiple of φ.
    projector = phi * phi.H
    assert projector == projector.H
    assert (projector**2 - sum(q) * projector).expand().is_zero_matrix
    assert (projector * psi - compute_overlap().conjugate() * phi).expand().is_zero_matrix

    example_prior = dict(zip(p, (Rational(1, 2), Rational(1, 2), 0), strict=True))
    example = example_prior | dict(zip(q, (Rational(9, 10), Rational(1, 10), 0), strict=True))
    endpoints = [simplify(endpoint.subs(example)) for endpoint in compute_evidence_range()]
    assert endpoints == [Rational(1, 5), Rational(4, 5)]

    return [
        Step(
            r"Let $\psi = \sqrt p$ be the prior state. If a projector $F$ gives the posterior $q$ "
            r"with probability $r$, then $F\psi = \sqrt r\,\phi$, where $\phi$ has some phases.",
            build_equation(r"\phi", phi),
        ),
        Step(
            r"Because $F = F^\dagger = F^2$, $\langle\psi|F\psi\rangle = \|F\psi\|^2 = r$. "
            r"So $\sqrt r = \langle\psi|\phi\rangle$, a sum of terms of lengths "
            r"$a_i = \sqrt{p_i q_i}$.",
            build_equation(sqrt(sympy.Symbol("r")), terms),
        ),
        Step(
            r"With $B = \sum a_i$, the gap $B^2 - r$ is a sum of terms that are never negative.",
            build_equation(sympy.Symbol("B") ** 2 - sympy.Symbol("r"), gap),
        ),
        Step(
            r"The same inequality for all terms but one gives $\sqrt r \ge a_j - (B - a_j)$. Hence "
            r"$L^2 \le r \le B^2$ is necessary, where",
            build_equation("L^2", compute_evidence_range()[0]),
        ),
        Step(
            r"Conversely, take $s = \sqrt r$ between $L$ and $B$, and let $j$ be the first index "
            r"with $s + a_1 + \dots + a_j > H = (s + B)/2$. Then $X = s + \sum_{i<j} a_i$, "
            r"$Y = a_j$ and $Z = \sum_{i>j} a_i$ sum to $2H$. $X \le H$ and $Z < H$ by the choice "
            r"of $j$, and $Y \le H$ because $s \ge L$. So they form a triangle, and this $u$ has "
            r"$|u| = 1$ and $|X - Yu| = Z$:",
            build_equation("u", compute_triangle_phase()),
        ),
        Step(
            r"Give the terms before $j$ the phase $-1$, term $j$ the phase $u$, and the rest the "
            r"direction of $X - Yu$. They then sum to $s$. The projector $F = \phi\phi^\dagger$ "
            r"has $F\psi = \langle\phi|\psi\rangle\phi = s\,\phi$, as required.",
            build_equation("F", projector.applyfunc(sympy.powsimp)),
        ),
        Step(
            r"For $p = (1/2, 1/2)$ and $q = (9/10, 1/10)$ the range is",
            build_equation("r", sympy.Interval(*endpoints)),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
