"""Local identifiability of a model under a design, from the Jacobian of its predictions.

The rank of the Jacobian at a generic point counts the effective parameters. A quantity is locally
identified if its gradient lies in the Jacobian's row space, and a parameter is such a quantity.
"""

from collections.abc import Callable

import numpy as np

from qcog.arrays import BoolArray, FloatArray, IndexArray

RANK_TOLERANCE = 1e-8  # a singular value below this proportion of the largest is rounding error


def compute_jacobian(
    predict: Callable[[FloatArray], FloatArray], values: FloatArray, steps: FloatArray
) -> FloatArray:
    """Differentiate `predict` by central differences.

    Args:
        predict: Maps values of shape (batch, parameter) to predictions of shape (batch, ...).
        values: The point, of shape (parameter,).
        steps: The step of each parameter, of shape (parameter,). A step of 0 omits the parameter.

    Returns:
        The derivatives, of shape (..., parameter with a step).
    """
    offsets = np.diag(steps)[steps != 0]
    differences = predict(values + offsets) - predict(values - offsets)
    return np.asarray(np.moveaxis(differences, 0, -1) / (2 * steps[steps != 0]))


def compute_rank(jacobians: FloatArray) -> int:
    """Return the largest rank among `jacobians`, of shape (..., prediction, parameter).

    >>> compute_rank(np.array([[1.0, 2.0], [2.0, 4.0]]))
    1
    """
    singular_values = np.linalg.svd(jacobians, compute_uv=False)
    return int(_find_nonzero(singular_values, RANK_TOLERANCE).sum(axis=-1).max())


def find_identified_quantities(
    jacobians: FloatArray,
    gradients: FloatArray,
    *,
    rank_tolerance: float = RANK_TOLERANCE,
    residual_tolerance: float = 1e-6,
) -> BoolArray:
    """Test whether each gradient lies in the Jacobian's row space at every point.

    Args:
        jacobians: Shape (point, prediction, parameter).
        gradients: Shape (point, quantity, parameter).
        rank_tolerance: The smallest nonzero singular value, relative to the largest.
        residual_tolerance: The largest relative norm of a gradient outside the row space.

    Returns:
        A mask of shape (quantity,).

    >>> find_identified_quantities(np.array([[[1.0, 1.0]]]), np.array([[[2.0, 2.0], [1.0, 0.0]]]))
    array([ True, False])
    """
    _, singular_values, basis = np.linalg.svd(jacobians, full_matrices=False)
    basis = basis * _find_nonzero(singular_values, rank_tolerance)[..., None]
    residuals = np.linalg.norm(gradients - gradients @ basis.mT @ basis, axis=-1)
    scale = np.maximum(np.linalg.norm(gradients, axis=-1), 1)
    return np.asarray(np.all(residuals <= residual_tolerance * scale, axis=0))


def find_unidentified_parameters(jacobian: FloatArray) -> IndexArray:
    """Return the columns of `jacobian`, (prediction, parameter), of unidentified parameters.

    The result holds indices. The tolerances exceed the error of finite differences.

    >>> find_unidentified_parameters(np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]))
    array([0, 1])
    """
    triangular_factor, identity = np.linalg.qr(jacobian, mode="r"), np.eye(jacobian.shape[1])
    is_identified = find_identified_quantities(
        triangular_factor[None], identity[None], rank_tolerance=1e-7, residual_tolerance=1e-3
    )
    return np.flatnonzero(~is_identified)


def _find_nonzero(singular_values: FloatArray, tolerance: float) -> BoolArray:
    """Return a mask of the descending `singular_values`, (..., n), that exceed rounding error."""
    # Predictions are of order 1, so a Jacobian that is all rounding error has rank 0.
    return np.asarray(singular_values > tolerance * np.maximum(singular_values[..., :1], 1e-2))
