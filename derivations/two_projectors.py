"""The tables of two projectors

Which answer tables of two events come from projectors, and a box of five numbers that gives them.
"""

from itertools import product

import sympy
from sympy import ImmutableMatrix as Matrix
from sympy import cos, sin

from derivations.steps import Step, build_equation, print_steps

# Written as sines, the coordinates stay in their ranges and every square root is a polynomial:
# pA = sin²a, pB = sin²b, ρ = cos r, λ = sin²u and μ = sin²v.
ANGLES = sympy.symbols("a b r u v", real=True)
CELL_NAMES = [f"{table}_{{{i}{j}}}" for table in "FG" for i, j in product("10", repeat=2)]


def build_bases() -> tuple[Matrix, Matrix]:
    """Return real orthonormal bases of A and B, each 4 × 2, in the angles a, b, r, u and v."""
    a, b, r, u, v = ANGLES
    basis_a = Matrix([[sin(a), 0], [cos(a), 0], [0, sin(u)], [0, cos(u)]])
    basis_b = Matrix(
        [
            [sin(b), 0],
            [cos(r) * cos(b), -sin(v) * sin(r)],
            [sin(r) * cos(b), cos(r) * sin(v)],
            [0, cos(v)],
        ]
    )
    assert _are_zero(*(basis_a.T * basis_a - sympy.eye(2)), *(basis_b.T * basis_b - sympy.eye(2)))
    return basis_a, basis_b


def compute_cells() -> list[sympy.Expr]:
    """Return F11, F10, F01, F00, G11, G10, G01, G00 for ψ = (1, 0, 0, 0), by Lüders' rule."""
    state = Matrix([1, 0, 0, 0])
    projector_a, projector_b = (basis * basis.T for basis in build_bases())
    answers = list(
        product(
            *((projector, sympy.eye(4) - projector) for projector in (projector_a, projector_b))
        )
    )
    orders = [
        (first_projector, second_projector) for first_projector, second_projector in answers
    ] + [(second_projector, first_projector) for first_projector, second_projector in answers]
    # ‖Y X ψ‖² = ⟨Xψ, Y Xψ⟩, since Y is a projector.
    return [
        _reduce_polynomial(
            ((first_projector * state).T * second_projector * (first_projector * state))[0]
        )
        for first_projector, second_projector in orders
    ]


def derive_steps() -> list[Step]:
    """Verify the closed forms of the cells and of the four cones, and return the steps.

    The variables are named after the symbols that the steps define.
    """
    a, b, r, u, v = ANGLES
    pa, qa, pb, qb, rho, lam, mu, s = sympy.symbols("p_A q_A p_B q_B rho lambda mu s")
    k11, k10, k01, k00 = overlaps = sympy.symbols("k_11 k_10 k_01 k_00")
    root = sympy.sqrt
    definitions = [
        root(pa) * root(pb) + rho * root(qa) * root(qb),
        root(pa) * root(qb) - rho * root(qa) * root(pb),
        root(qa) * root(pb) - rho * root(pa) * root(qb),
        root(qa) * root(qb) + rho * root(pa) * root(pb),
    ]
    roots = {root(pa): sin(a), root(qa): cos(a), root(pb): sin(b), root(qb): cos(b), rho: cos(r)}
    angles = {
        symbol: value.xreplace(roots) for symbol, value in zip(overlaps, definitions, strict=True)
    }
    angles |= {pa: sin(a) ** 2, qa: cos(a) ** 2, pb: sin(b) ** 2, qb: cos(b) ** 2}
    angles |= {rho: cos(r), s: sin(r) ** 2, lam: sin(u) ** 2, mu: sin(v) ** 2}

    def are_identically_zero(*differences: sympy.Expr) -> bool:
        """Return whether every difference is zero once it is written in `ANGLES`."""
        return _are_zero(*(difference.xreplace(angles) for difference in differences))

    f11, f10, f01, f00, g11, g10, g01, g00 = closed_forms = [
        pa * (k11**2 + mu * qa * s),
        pa * (k10**2 + (1 - mu) * qa * s),
        qa * (k01**2 + mu * pa * s),
        qa * (k00**2 + (1 - mu) * pa * s),
        pb * (k11**2 + lam * qb * s),
        qb * (k10**2 + lam * pb * s),
        pb * (k01**2 + (1 - lam) * qb * s),
        qb * (k00**2 + (1 - lam) * pb * s),
    ]
    assert are_identically_zero(
        *(
            closed_form - derived_cell
            for closed_form, derived_cell in zip(closed_forms, compute_cells(), strict=True)
        )
    )

    assert are_identically_zero(f10 + f01 - g10 - g01)
    db, da = pb - f11 - f01, pa - g11 - g10
    margins = {
        "4 F_{11} F_{01} - d_B^2": (4 * f11 * f01 - db**2, 4 * pa * qa * pb * s * mu),
        "4 F_{10} F_{00} - d_B^2": (4 * f10 * f00 - db**2, 4 * pa * qa * qb * s * (1 - mu)),
        "4 G_{11} G_{10} - d_A^2": (4 * g11 * g10 - da**2, 4 * pb * qb * pa * s * lam),
        "4 G_{01} G_{00} - d_A^2": (4 * g01 * g00 - da**2, 4 * pb * qb * qa * s * (1 - lam)),
    }
    assert are_identically_zero(
        *(margin - factored_margin for margin, factored_margin in margins.values())
    )

    covariance = (pa + pb - f10 - f01) / 2 - pa * pb
    assert _are_zero(covariance.xreplace(angles) - cos(r) * sin(a) * cos(a) * sin(b) * cos(b))

    # Two rays in three complex dimensions, with c = sin²v.
    c = sin(v) ** 2
    overlap = sin(a) * sin(b) + cos(a) * cos(b) * (cos(r) + sympy.I * sin(v) * sin(r))
    squared_overlap = sympy.expand(overlap * sympy.conjugate(overlap))
    assert are_identically_zero(
        f11.subs(mu, c * qb) - pa * squared_overlap, g11.subs(lam, c * qa) - pb * squared_overlap
    )

    basis_a, basis_b = build_bases()
    return [
        Step(
            r"Let $F_{ij}$ be the chance that $A$ gets answer $i$ and $B$ answer $j$ when $A$ is "
            r"asked first, and $G_{ij}$ the same when $B$ is. Write $p_A = 1 - q_A = P(A)$, "
            r"$d_B = p_B - F_{11} - F_{01}$ and $d_A = p_A - G_{11} - G_{10}$. For any "
            r"projectors, both $F_{10} + F_{01}$ and $G_{10} + G_{01}$ are "
            r"$\langle (A - B)^2 \rangle$: the QQ equality. And $d_B/2$ is the real inner "
            r"product of $BA\psi$ with $B(1 - A)\psi$, so Cauchy-Schwarz gives "
            r"$d_B^2 \le 4 F_{11} F_{01}$, and three more cones likewise. What follows shows "
            r"that nothing else is required."
        ),
        Step(
            r"Take $\psi = (1, 0, 0, 0)$. Let $A$ project onto the orthonormal columns of", basis_a
        ),
        Step("and $B$ onto those of", basis_b),
        Step(
            r"Put $p_A = \sin^2 a$, $p_B = \sin^2 b$, $\rho = \cos r$, $s = 1 - \rho^2$, "
            r"$\lambda = \sin^2 u$, $\mu = \sin^2 v$, and",
            build_equation(Matrix(overlaps), Matrix(definitions)),
        ),
        Step(
            "Lüders' rule then gives the eight cells.",
            build_equation(
                Matrix([sympy.Symbol(name) for name in CELL_NAMES]), Matrix(closed_forms)
            ),
        ),
        Step(
            r"They obey QQ, and they can be solved for the coordinates: $F_{11}$ gives $\mu$, "
            r"$G_{11}$ gives $\lambda$, and the chance that the answers differ gives",
            build_equation(
                rho,
                ((pa + pb - sympy.Symbol("F_{10}") - sympy.Symbol("F_{01}")) / 2 - pa * pb)
                / root(pa * qa * pb * qb),
            ),
        ),
        Step(
            r"So any tables that obey QQ have this form, for some real $\rho$, $\lambda$ and "
            r"$\mu$. The margins of the four cones factor:",
            build_equation(
                Matrix([sympy.Symbol(name) for name in margins]),
                Matrix([factored_margin for _, factored_margin in margins.values()]),
            ),
        ),
        Step(
            r"With marginals strictly between 0 and 1, the cones therefore hold exactly when "
            r"$s \ge 0$ and $\lambda, \mu \in [0, 1]$, where the model above exists. The other "
            r"tables follow by continuity, since the box is closed."
        ),
        Step(
            r"If $A$ and $B$ are rays, in three complex dimensions, then "
            r"$(\lambda, \mu) = c\,(q_A, q_B)$ for some $c \in [0, 1]$, and $c = 1$ keeps them in "
            r"a plane. Their complements give the segments from $(q_A, q_B)$ to the other corners "
            r"of the square. All other points with $s > 0$ need four dimensions."
        ),
    ]


def _reduce_polynomial(polynomial: sympy.Expr) -> sympy.Expr:
    """Return the normal form of `polynomial` modulo sin² + cos² = 1."""
    generators = [function(angle) for angle in ANGLES for function in (cos, sin)]
    identities = [cos(angle) ** 2 + sin(angle) ** 2 - 1 for angle in ANGLES]
    ring, *_ = sympy.ring(generators, sympy.QQ)
    return ring(polynomial).rem([ring(identity) for identity in identities]).as_expr()


def _are_zero(*polynomials: sympy.Expr) -> bool:
    """Return whether every polynomial is zero modulo sin² + cos² = 1."""
    return all(_reduce_polynomial(polynomial) == 0 for polynomial in polynomials)


if __name__ == "__main__":
    print_steps(derive_steps())
