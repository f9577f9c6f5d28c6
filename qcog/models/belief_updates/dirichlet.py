"""The Dirichlet-multinomial distribution of 100 points over the hypotheses.

    P(n) = N! / (κ)_N · Π (α_i)_{n_i} / n_i!,   where κ = Σ α_i and (x)_n = x (x + 1) ⋯ (x + n - 1).

An exact zero has positive probability, so no rating needs to be replaced.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qcog.arrays import FloatArray
from qcog.jit import compile_kernel


@compile_kernel
def compute_log_likelihoods(
    concentrations: FloatArray, points: NDArray[np.int64]
) -> tuple[FloatArray, FloatArray]:
    """Return log P(n), of shape (update,), and its gradient in α, (update, hypothesis).

    `concentrations` is α and `points` is n, both (update, hypothesis). All rows share κ and N.
    """
    update_count, hypothesis_count = points.shape
    log_likelihoods, gradients = np.empty(update_count), np.empty((update_count, hypothesis_count))
    kappa, point_count = 0.0, 0
    for i in range(hypothesis_count):
        kappa += concentrations[0, i]
        point_count += points[0, i]
    inverses, constant, constant_gradient = np.empty(point_count), 0.0, 0.0
    for j in range(point_count):
        inverses[j] = 1 / (j + 1)
        constant += math.log((j + 1) / (kappa + j))
        constant_gradient += 1 / (kappa + j)
    for row in range(update_count):
        # With 100 factors and κ ≤ 10⁴, the product stays in range and needs only one logarithm.
        product = 1.0
        for i in range(hypothesis_count):
            rising_factorial, derivative = 1.0, 0.0
            for j in range(points[row, i]):
                factor = (concentrations[row, i] + j) * inverses[j]
                derivative = derivative * factor + rising_factorial * inverses[j]
                rising_factorial *= factor
            product *= rising_factorial
            gradients[row, i] = derivative / rising_factorial - constant_gradient
        log_likelihoods[row] = constant + math.log(product)
    return log_likelihoods, gradients
