"""Slow reference implementations of the rating models, written directly from their formulas."""

import numpy as np
from scipy import stats
from scipy.linalg import expm

EPSILON = 2.220446049250313e-16


def compute_beta_masses(a, b, point_count):
    """Return the normalised Beta(a, b) density on the scale, (point,)."""
    positions = np.linspace(0, 1, point_count)
    positions[0], positions[-1] = positions[1] / 2, 1 - positions[1] / 2
    log_density = stats.beta.logpdf(positions, a, b)
    density = np.exp(log_density - log_density.max())
    return density / density.sum()


def compute_markov(p, drift, bias, shape, point_count=101, time=1):
    """Return exp(Kt)φ(0), (point,), at the subjective probability `p`.

    K is the generator matrix, t is `time`, and φ(0) is the Beta(shape, shape) distribution.
    """
    up_rate, down_rate = p * drift + 1 + max(bias, 0), (1 - p) * drift + 1 + max(-bias, 0)
    rates = np.diag(np.full(point_count - 1, up_rate), -1) + np.diag(
        np.full(point_count - 1, down_rate), 1
    )
    generator = rates - np.diag(rates.sum(axis=0))
    return expm(generator * time) @ compute_beta_masses(shape, shape, point_count)


def compute_posterior_sample(p, beta, n, point_count=101):
    """Return Σ Binomial(s; n, p)·Beta(beta + s, beta + n - s), (point,).

    `p` is the subjective probability, `n` the sample size, and s the number of successes.
    """
    return sum(
        stats.binom.pmf(s, n, p) * compute_beta_masses(beta + s, beta + n - s, point_count)
        for s in range(n + 1)
    )


def compute_interference(question, pa, pb, conditional, o):
    """Return the probability of a question about A and B, given P(A), P(B), P(B | A) and o.

    o is the interference, and f and g are the tables with A and with B asked first.
    """
    f = {(1, 1): pa * conditional, (1, 0): pa * (1 - conditional)}
    g = {(1, 1): np.clip(f[1, 1] - o, 0, pb)}
    g[1, 0] = np.clip(f[1, 0] - (-o if pa >= pb else o), 0, 1 - pb)
    g[0, 1], g[0, 0] = pb - g[1, 1], 1 - pb - g[1, 0]
    f[0, 0] = np.clip(g[0, 0] - o, 0, 1 - pa)
    f[0, 1] = 1 - pa - f[0, 0]
    literals = question.given + question.literals
    is_disjunction = question.kind == "disjunction"
    answers = {literal.event: int(literal.affirmed != is_disjunction) for literal in literals}
    marginals = {"A": pa if answers.get("A") else 1 - pa, "B": pb if answers.get("B") else 1 - pb}
    first_event = literals[0].event
    if len(literals) == 1:
        return marginals[first_event]
    if question.unordered:
        first_event = max("BA" if answers["A"] else "AB", key=marginals.get)
    cell = (f if first_event == "A" else g)[answers["A"], answers["B"]]
    return cell / marginals[first_event] if question.given else abs(is_disjunction - cell)
