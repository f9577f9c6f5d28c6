"""Bounded quasi-Newton minimisation from several starts."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from qcog.arrays import FloatArray
from qcog.optimize.result import LocalMinima

_LIMIT_REACHED = 1  # L-BFGS-B's status; 2 means that no step lowers the loss any further


def minimize_multistart(
    objective: Callable[[FloatArray], tuple[float, FloatArray]],
    starts: Iterable[FloatArray],
    bounds: FloatArray,
    *,
    max_iterations: int = 1000,
) -> LocalMinima:
    """Run L-BFGS-B from each start.

    Args:
        objective: Maps values of shape (parameter,) to the loss and its gradient.
        starts: Initial values, each of shape (parameter,).
        bounds: The lower and upper bounds, of shape (parameter, 2).
        max_iterations: The iteration limit of each start.

    Returns:
        The local minima, in ascending order of loss.
    """
    options = {"maxiter": max_iterations, "ftol": 1e-10, "gtol": 1e-6}
    run_search = partial(minimize, objective, jac=True, method="L-BFGS-B", options=options)
    runs = [run_search(start, bounds=Bounds(*bounds.T)) for start in starts]
    runs.sort(key=lambda run: np.nan_to_num(run.fun, nan=np.inf))
    # If every parameter is fixed, scipy evaluates the objective once and gives no status.
    is_at_limit = np.array([run.get("status") == _LIMIT_REACHED for run in runs])
    return LocalMinima(
        values=np.array([run.x for run in runs]),
        losses=np.array([run.fun for run in runs], dtype=float),
        converged=~is_at_limit & np.isfinite([run.fun for run in runs]),
        evaluation_count=sum(run.nfev for run in runs),
    )
