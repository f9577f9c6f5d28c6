"""The bound on P(evidence | hypothesis)"""

import sympy
from sympy import I, cos, exp, expand, simplify, sqrt, symbols

from derivations.steps import Step, build_equation, print_steps

p, q, s, t, c = symbols("p_k q_k s t c", positive=True)
theta = symbols("theta", real=True)


def compute_upper_bound() -> sympy.Expr:
    """Return the maximum reverse conditional c = F_kk, which is 1 - |χ_k|².

    p and q are the prior and posterior of hypothesis k, s = √P(evidence), θ is the phase of the
    posterior state at k, and t = |s - √(pq) exp(iθ)|. χ is the normalised part of the prior state
    that the projector F annihilates.
    """
    chi = sqrt(p) - s * sqrt(q) * exp(I * theta)
    squared_modulus = expand(chi * chi.conjugate(), complex=True).trigsimp() / (1 - s**2)
    law_of_cosines = (s**2 + p * q - t**2) / (2 * s * sqrt(p * q))
    return simplify(1 - squared_modulus.subs(cos(theta), law_of_cosines))


def compute_max_amplitude() -> sympy.Expr:
    """Return the maximum s = √P(evidence) that attains the reverse conditional c at phase θ = 0."""
    max_amplitude = (sqrt(p * q) + sqrt((1 - c) * (1 - c + q - p))) / (1 - c + q)
    condition = (1 - c) * (1 - s**2) - (sqrt(p) - s * sqrt(q)) ** 2
    assert (
        simplify((compute_upper_bound().subs(t, s - sqrt(p * q)) - c) * (1 - s**2) - condition) == 0
    )
    assert simplify(expand(condition.subs(s, max_amplitude) * (1 - c + q) ** 2)) == 0
    return max_amplitude


def derive_steps() -> list[Step]:
    """Verify the bounds on the reverse conditional, and return the steps."""
    max_increment = ((1 - p) * (1 - q) - t**2) / (1 - s**2)
    assert simplify(compute_upper_bound() - q - max_increment) == 0
    return [
        Step(
            r"A projector with $F\psi = s\phi$, where $s^2 = r$, fixes $\phi$ and annihilates "
            r"$\chi = (\psi - s\phi)/\sqrt{1 - r}$. So $F = \phi\phi^\dagger + G$, where $G$ is a "
            r"projector inside $P = 1 - \phi\phi^\dagger - \chi\chi^\dagger$. The reverse "
            r"conditional is $c = F_{kk} = q_k + G_{kk}$, and therefore never below the posterior.",
            sympy.Ge(c, q),
        ),
        Step(
            r"Let $\theta$ be the phase of $\phi_k$. The other terms of $\langle\psi|\phi\rangle$ "
            r"must sum to a number of modulus $t = |s - \sqrt{p_k q_k}\,e^{i\theta}|$. Expanding "
            r"$|\chi_k|^2$ with the law of cosines gives the largest $G_{kk}$:",
            build_equation("P_{kk}", max_increment),
        ),
        Step(
            r"It falls as $t$ grows, so the least $t$ that the other terms allow gives the largest "
            r"$c$. Where $P$ has rank 2 or more, turning a rank-one $G$ gives every lower value. "
            r"With three hypotheses $G$ is $0$ or $P$, which leaves a gap above $q_k$."
        ),
        Step(
            r"For a given $c$, the bound at $\theta = 0$ is quadratic in $s$. Its larger "
            r"root limits P(evidence):",
            sympy.Le(s, compute_max_amplitude()),
        ),
    ]


if __name__ == "__main__":
    print_steps(derive_steps())
