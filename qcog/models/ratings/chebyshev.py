"""Chebyshev interpolation of a function of a probability.

The log likelihood of a rating is smooth in the subjective probability p, but its curvature is large
near 0 and 1. It is therefore expanded in Chebyshev polynomials of x ∝ √(p + ε) - √(1 - p + ε),
which stretches both ends, and which changes sign when p becomes 1 - p.
"""

from functools import cache
from math import sqrt

import numpy as np

from qcog.arrays import FloatArray

SOFTENING = 0.01  # ε
STRETCH = 1 / (sqrt(1 + SOFTENING) - sqrt(SOFTENING))


def transform_probability(p: FloatArray) -> FloatArray:
    """Map probabilities `p`, of any shape, to x = STRETCH·(√(p + ε) - √(1 - p + ε)) in [-1, 1].

    ε is `SOFTENING`.
    """
    difference: FloatArray = np.sqrt(p + SOFTENING) - np.sqrt(1 + SOFTENING - p)
    return difference * STRETCH


def compute_transform_derivative(p: FloatArray) -> FloatArray:
    """Return the derivative of `transform_probability` at probabilities `p`, in their shape."""
    return (1 / np.sqrt(p + SOFTENING) + 1 / np.sqrt(1 + SOFTENING - p)) * (STRETCH / 2)


@cache
def compute_nodes(node_count: int) -> FloatArray:
    """Return the probabilities, (node,), at the extrema of a Chebyshev polynomial in x.

    >>> transform_probability(compute_nodes(4)).round(9).tolist()  # cos of π, 2π/3, π/3 and 0
    [-1.0, -0.5, 0.5, 1.0]
    """
    difference = -np.cos(np.linspace(0, np.pi, node_count)) / STRETCH
    return np.clip((1 + difference * np.sqrt(2 + 4 * SOFTENING - difference**2)) / 2, 0, 1)


def evaluate_polynomials(p: FloatArray, term_count: int) -> FloatArray:
    """Evaluate the first `term_count` Chebyshev polynomials at `transform_probability(p)`.

    The probabilities `p` have any shape, (...), and the result is (..., term).
    """
    angle = np.arccos(np.minimum(np.maximum(transform_probability(p), -1), 1))
    return np.cos(angle[..., np.newaxis] * np.arange(term_count))


@cache
def build_expansion_matrix(node_count: int) -> FloatArray:
    """Return the matrix, (node, term), that maps values at the nodes to Chebyshev coefficients.

    >>> coefficients = np.exp(compute_nodes(24)) @ build_expansion_matrix(24)
    >>> bool(abs(evaluate_polynomials(np.array(0.3), 24) @ coefficients - np.exp(0.3)) < 1e-9)
    True
    """
    angles = np.linspace(np.pi, 0, node_count)
    return np.linalg.inv(np.cos(np.outer(np.arange(node_count), angles))).astype(np.float64)
