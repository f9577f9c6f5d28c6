"""The answer tables that two projectors can give: membership, construction and fitting.

Tables F and G (see `pair_tables`) come from two projectors and one state exactly when

    F10 + F01 = G10 + G01                                          (the QQ equality)
    dB² ≤ 4·min(F11·F01, F10·F00),   dA² ≤ 4·min(G11·G10, G01·G00)    (four cones)

where dB = P(B) - F11 - F01 and dA = P(A) - G11 - G10 are the violations of total probability.
The box coordinates pa, pb, rho, lam and mu are those of `pair_tables`, with qa = 1 - pa and
qb = 1 - pb.
"""

from collections.abc import Iterator
from itertools import product
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcog.arrays import BoolArray, FloatArray
from qcog.constraints.pair_tables import compute_projector_cells
from qcog.constraints.statistics import compute_g2
from qcog.errors import InputError
from qcog.language.tree import Literal
from qcog.optimize import conic
from qcog.quantum.model import HilbertModel, compute_complement
from qcog.quantum.validation import Matrix

Pair = tuple[str, str]

TOLERANCE = 1e-6  # in a probability
_MODEL_TOLERANCE = 1e-10  # a smaller model is preferred if no cell's error is larger
_ACTIVE_CONE_TOLERANCE = 1e-4

# Each cone as the coefficients of its d, and the indices of the two cells in its product.
_D_B, _D_A = np.array([-1, 0, -1, 0, 1, 0, 1, 0]), np.array([1, 1, 0, 0, -1, -1, 0, 0])
_CONES = (_D_B, 0, 2), (_D_B, 1, 3), (_D_A, 4, 5), (_D_A, 6, 7)
_IS_DISAGREEMENT = np.array([False, True, True, False])
_QQ_COEFFICIENTS = np.r_[_IS_DISAGREEMENT, -1 * _IS_DISAGREEMENT]


class PairFit(NamedTuple):
    """Realisable `cells`, of shape (8,), and the G² of the counts against them.

    `df` counts the active constraints: QQ, and each cone on which the fit lies.
    """

    cells: FloatArray
    g2: float
    df: int
    converged: bool


def compute_qq_difference(cells: ArrayLike) -> FloatArray:
    """Return F10 + F01 - G10 - G01, of shape (...), for `cells` of shape (..., 8)."""
    return np.asarray(np.asarray(cells) @ _QQ_COEFFICIENTS)


def compute_cone_excesses(cells: ArrayLike) -> FloatArray:
    """Return |d| - 2√(product) of each cone, (..., 4), for `cells`, (..., 8).

    d is dA or dB, and the product is that of cells i and j. The excess is ≤ 0 inside the cone.
    """
    cells = np.maximum(cells, 0)
    excesses = [abs(cells @ d) - 2 * np.sqrt(cells[..., i] * cells[..., j]) for d, i, j in _CONES]
    return np.stack(excesses, axis=-1)


def satisfies_qq(cells: ArrayLike, *, tolerance: float = TOLERANCE) -> BoolArray:
    """Return whether `cells`, (..., 8), satisfy the QQ equality, with shape (...)."""
    return np.asarray(np.abs(compute_qq_difference(cells)) <= tolerance)


def is_realisable(cells: ArrayLike, *, tolerance: float = TOLERANCE) -> BoolArray:
    """Return whether two projectors and a state, in any dimension, give `cells`, (..., 8).

    The QQ equality is not sufficient:

    >>> from qcog.constraints.pair_tables import compute_clipped_cells
    >>> cells = compute_clipped_cells(0.5, 0.5, 0.9, 0.2)
    >>> bool(satisfies_qq(cells)), bool(is_realisable(cells))
    (True, False)
    """
    is_within_cones = compute_cone_excesses(cells).max(axis=-1) <= tolerance
    return np.asarray(satisfies_qq(cells, tolerance=tolerance) & is_within_cones)


def compute_box_coordinates(cells: ArrayLike, *, noise: float = 1e-15) -> FloatArray:
    """Return (pa, pb, rho, lam, mu), of shape (..., 5), that give `cells`, of shape (..., 8).

    A coordinate that the tables do not depend on is 0. Each is clipped to its range, so tables
    outside the region give a point on its boundary. The covariance is shrunk by `noise`, the error
    in the cells: with a marginal near 0 or 1, noise alone would make rho ±1 and lose lam and mu.

    >>> compute_box_coordinates([0.375, 0.125, 0.375, 0.125, 0.25, 0.25, 0.25, 0.25]).round(12)
    array([0.5, 0.5, 0. , 0.5, 1. ])
    """
    f11, f10, f01, f00, g11, g10, g01, g00 = np.moveaxis(np.maximum(cells, 0.0), -1, 0)
    # Each complement is summed from its cells, because 1 - p loses a small one to rounding.
    pa, qa, pb, qb = f11 + f10, f01 + f00, g11 + g01, g10 + g00
    covariance = (pa + pb - f10 - f01) / 2 - pa * pb
    covariance = covariance - np.clip(covariance, -noise, noise)
    rho = _divide_clipped(covariance, np.sqrt(pa * qa * pb * qb), low=-1)
    k11 = np.sqrt(pa * pb) + rho * np.sqrt(qa * qb)
    lam = _divide_clipped(g11 - pb * k11**2, pb * qb * (1 - rho**2), low=0)
    mu = _divide_clipped(f11 - pa * k11**2, pa * qa * (1 - rho**2), low=0)
    return np.stack([pa / (pa + qa), pb / (pb + qb), rho, lam, mu], axis=-1)


def _divide_clipped(numerator: FloatArray, denominator: FloatArray, *, low: float) -> FloatArray:
    """Return the elementwise quotient clipped to [`low`, 1], and 0 where `denominator` is 0."""
    clipped = np.clip(numerator, low * denominator, denominator)
    return np.asarray(clipped / np.where(denominator > 0, denominator, 1))


def compute_model_cells(model: HilbertModel, pair: Pair) -> FloatArray:
    """Return the cells, of shape (8,), that `model` gives for a `pair` of its events."""
    answers = list(product(*((Literal(name), ~Literal(name)) for name in pair)))
    sequences = [sequence[::step] for step in (1, -1) for sequence in answers]
    return np.array(list(map(model.compute_sequence_probability, sequences)))


def build_pair_model(cells: ArrayLike, pair: Pair = ("A", "B")) -> HilbertModel:
    """Build a pure state and two projectors that give `cells`, (8,), in the least dimension.

    Dimension 4 always suffices.

    >>> model = build_pair_model([0.5, 0.5, 0, 0, 0.25, 0.25, 0.25, 0.25])
    >>> model.dimension, model.projectors["B"].full().real
    (2, array([[0.5, 0.5],
           [0.5, 0.5]]))
    """
    if not is_realisable(cells):
        raise InputError(
            f"No projectors give these tables of {pair[0]} and {pair[1]} to within {TOLERANCE:g}."
        )
    noise_levels = 1e-15, 1e-12, 1e-9, TOLERANCE
    boxes = [compute_box_coordinates(cells, noise=noise) for noise in noise_levels]
    errors = [np.abs(np.subtract(compute_projector_cells(*box), cells)).max() for box in boxes]
    box = boxes[np.argmin(errors)]
    expected = compute_projector_cells(*box)
    models = [_reduce_model(*projectors, pair) for projectors in _generate_projectors(*box)]
    return next(
        model
        for model in sorted(models, key=lambda model: model.dimension)
        if np.abs(compute_model_cells(model, pair) - expected).max() <= _MODEL_TOLERANCE
    )


def _generate_projectors(
    pa: float, pb: float, rho: float, lam: float, mu: float
) -> Iterator[tuple[Matrix, Matrix]]:
    """Yield the nearest projectors A and B, (3, 3), then exact real ones, (4, 4).

    The parameters are the box coordinates of `compute_projector_cells`. The state is (1, 0, ...).
    In dimension 3 each event or its complement is a ray. Two rays with probabilities x and y and
    correlation r give (lam, mu) = c·(1 - x, 1 - y) with c in [0, 1], and are coplanar with the
    state if c = 1.
    """
    for is_ray_a, is_ray_b in product((True, False), repeat=2):
        x, ray_lam = (pa, lam) if is_ray_a else (1 - pa, 1 - lam)
        y, ray_mu = (pb, mu) if is_ray_b else (1 - pb, 1 - mu)
        r = rho if is_ray_a == is_ray_b else -rho
        # lam moves the tables by y(1 - y) and mu by x(1 - x), so c is weighted by those.
        total_weight, residual = (x + y) * (1 - x) * (1 - y), (1 - y) * (1 - r**2)
        nearest_c = (ray_lam * y * (1 - y) + ray_mu * x * (1 - x)) / (total_weight or inf)
        for c in (0.0, 1.0, min(nearest_c, 1.0)):
            projector_a = _build_ray(sqrt(x), sqrt(1 - x), 0)
            in_plane_amplitude = r * sqrt(1 - y) + 1j * sqrt(c * residual)
            projector_b = _build_ray(sqrt(y), in_plane_amplitude, sqrt((1 - c) * residual))
            yield (
                projector_a if is_ray_a else compute_complement(projector_a),
                projector_b if is_ray_b else compute_complement(projector_b),
            )
    projector_a = _build_ray(sqrt(pa), sqrt(1 - pa), 0, 0) + _build_ray(
        0, 0, sqrt(lam), sqrt(1 - lam)
    )
    projector_b = _build_ray(sqrt(pb), rho * sqrt(1 - pb), sqrt((1 - rho**2) * (1 - pb)), 0)
    yield (
        projector_a,
        projector_b + _build_ray(0, -sqrt(mu * (1 - rho**2)), rho * sqrt(mu), sqrt(1 - mu)),
    )


def _build_ray(*unit_vector: complex) -> Matrix:
    """Return the projector, of shape (n, n), onto a unit vector of n entries."""
    projector = np.outer(unit_vector, np.conj(unit_vector))
    return projector if projector.imag.any() else projector.real


def _reduce_model(projector_a: Matrix, projector_b: Matrix, pair: Pair) -> HilbertModel:
    """Build the model of two projectors, (n, n), on the coordinates reachable from (1, 0, ...)."""
    adjacency = (projector_a != 0) | (projector_b != 0) | np.eye(len(projector_a), dtype=bool)
    reachable_indices = np.flatnonzero(np.linalg.matrix_power(adjacency, len(projector_a))[0])
    block = np.ix_(reachable_indices, reachable_indices)
    return HilbertModel(
        np.eye(len(reachable_indices))[0],
        {pair[0]: projector_a[block], pair[1]: projector_b[block]},
    )


def fit_both_orders(counts: FloatArray) -> PairFit:
    """Fit the `counts`, (8,), of both orders by maximum likelihood. Inside the cones, test QQ.

    >>> fit = fit_both_orders(np.array([40, 10, 20, 30, 30, 20, 20, 30]))
    >>> round(fit.g2, 3), fit.df
    (2.203, 1)
    """
    rows, tables = counts.reshape(2, 4), np.empty((2, 4))
    for mask in (_IS_DISAGREEMENT, ~_IS_DISAGREEMENT):
        # QQ fixes how often the answers differ, and each order splits that as it was observed.
        observed_counts = rows[:, mask] + 1e-300
        tables[:, mask] = (
            observed_counts
            / observed_counts.sum(1, keepdims=True)
            * observed_counts.sum()
            / rows.sum()
        )
    cells, df, converged = tables.ravel(), 1, True
    if not is_realisable(cells, tolerance=1e-12):
        cells, converged = _maximize_likelihood(counts, np.eye(8))
        df += int((compute_cone_excesses(cells) > -_ACTIVE_CONE_TOLERANCE).sum())
    return PairFit(cells, compute_g2(counts, cells * rows.sum(axis=1).repeat(4)), df, converged)


def fit_one_order(a_first_counts: FloatArray, b_alone_counts: FloatArray) -> PairFit:
    """Fit the counts with A first, of shape (4,), and those of B without A before it, (2,).

    The table of the unobserved order is unidentified, and is chosen to give dimension 3.
    """
    cells = np.r_[
        a_first_counts / a_first_counts.sum(), np.tile(b_alone_counts / b_alone_counts.sum(), 2) / 2
    ]
    g2, df, converged = 0.0, 0, True
    if compute_cone_excesses(cells)[:2].max() > 1e-12:
        design = np.r_[np.eye(8)[:4], np.c_[np.zeros((2, 4)), np.eye(2), np.eye(2)]]
        counts, sample_sizes = (
            np.r_[a_first_counts, b_alone_counts],
            np.repeat([a_first_counts.sum(), b_alone_counts.sum()], [4, 2]),
        )
        cells, converged = _maximize_likelihood(counts, design)
        g2, df = compute_g2(counts, design @ cells * sample_sizes), 1
    pa, pb, rho, _, mu = compute_box_coordinates(cells)
    lam = float(np.interp(mu, [0, 1 - pb, 1], [0, 1 - pa, 1]))
    return PairFit(np.array(compute_projector_cells(pa, pb, rho, lam, mu)), g2, df, converged)


def _maximize_likelihood(counts: FloatArray, design: FloatArray) -> tuple[FloatArray, bool]:
    """Maximise Σ count·ln(design @ cells) over the quantum region, which is convex.

    `counts` has shape (count,) and `design` (count, 8). Returns the cells, of shape (8,), and
    whether the solver converged.
    """
    weights, design = counts[counts > 0] / counts.sum(), design[counts > 0]
    cells, log_probabilities = np.split(np.eye(8 + len(weights)), [8])
    equalities = np.array([np.arange(8) < 4, np.arange(8) >= 4, _QQ_COEFFICIENTS])
    constraints = [conic.build_zero_cone(equalities @ cells, [-1, -1, 0])]
    for coefficients, i, j in _CONES:
        # With d = coefficients @ cells and x, y ≥ 0, d² ≤ 4xy iff x + y ≥ ‖(d, x - y)‖.
        x, y = cells[i], cells[j]
        constraints.append(conic.build_second_order_cone([x + y, coefficients @ cells, x - y]))
    for log_probability, probability in zip(log_probabilities, design @ cells, strict=True):
        constraints.append(
            conic.build_exponential_cone(
                [log_probability, 0 * log_probability, probability], [0, 1, 0]
            )
        )
    solution = conic.solve_program(-weights @ log_probabilities, constraints, tolerance=1e-10)
    # A small weight on the uniform tables moves the solver's point strictly inside the cones.
    return np.asarray((1 - 1e-8) * solution.x[:8] + 1e-8 / 4), solution.status == "optimal"
