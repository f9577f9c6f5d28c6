import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from qcog.optimize.multistart import minimize_multistart


def test_best_start_finds_the_lower_of_two_minima():
    def compute_tilted_double_well(values):
        (x,) = values
        return (x**2 - 1) ** 2 + x / 2, np.array([4 * x * (x**2 - 1) + 1 / 2])

    minima = minimize_multistart(compute_tilted_double_well, [[1.1], [-1.1]], np.array([[-2, 2]]))
    optimum = minima.select_best()
    assert optimum.values[0] == pytest.approx(np.roots([4, 0, -4, 1 / 2]).min(), abs=1e-5)
    assert optimum.converged and len(optimum.start_losses) == 2


def test_search_at_iteration_limit_is_reported_as_unconverged():
    bounds = np.array([[-5, 5]] * 2)
    minima = minimize_multistart(
        lambda x: (rosen(x), rosen_der(x)), [[-3, -4]], bounds, max_iterations=2
    )
    assert not minima.select_best().converged
