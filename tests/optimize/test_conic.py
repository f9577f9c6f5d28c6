import itertools
import signal
import time

import numpy as np
import pytest

from qcog.optimize import conic


def test_linear_program_returns_vertex_and_duals():
    normalization = conic.build_zero_cone([1, 1, 1], -1)
    solution = conic.solve_program(
        [3, 1, 2], [normalization, conic.build_nonnegative_cone(np.eye(3))]
    )
    assert solution.status == "optimal" and solution.converged
    assert solution.x == pytest.approx([0, 1, 0], abs=1e-7)
    assert np.concatenate(solution.duals) == pytest.approx([1, 2, 0, 1], abs=1e-7)


def test_semidefinite_dual_is_lowest_eigenprojector():
    matrix = np.random.default_rng(1).normal(size=(4, 4))
    matrix += matrix.T
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    solution = conic.solve_program([1], [conic.build_semidefinite_cone([np.eye(4)], matrix)])
    assert solution.value == pytest.approx(-eigenvalues[0])
    assert solution.duals[0] == pytest.approx(
        np.outer(eigenvectors[:, 0], eigenvectors[:, 0]), abs=1e-5
    )


def test_quadratic_program_with_inactive_constraints_solves_normal_equations():
    quadratic = np.array([[2.0, 1.0], [1.0, 3.0]])
    solution = conic.solve_program(
        [-1, -1], [conic.build_nonnegative_cone(np.eye(2), 5)], quadratic=quadratic
    )
    assert solution.x == pytest.approx([0.4, 0.2], abs=1e-6)


def test_status_identifies_infeasible_and_unbounded_programs():
    assert (
        conic.solve_program([1], [conic.build_nonnegative_cone([[1], [-1]], [-2, 1])]).status
        == "infeasible"
    )
    assert conic.solve_program([-1], [conic.build_nonnegative_cone([1])]).status == "unbounded"


def test_second_order_cone_projects_point_onto_unit_disc():
    disc = conic.build_second_order_cone([[0, 0], [1, 0], [0, 1]], [1, 0, 0])
    solution = conic.solve_program([-3, -4], [disc], quadratic=np.eye(2))
    assert solution.x == pytest.approx([3 / 5, 4 / 5], abs=5e-5)


def test_exponential_cone_bounds_variable_by_logarithm():
    solution = conic.solve_program([-1], [conic.build_exponential_cone([[1], [0], [0]], [0, 1, 2])])
    assert -solution.value == pytest.approx(np.log(2), abs=3e-7)


def test_semidefinite_cone_accepts_complex_hermitian_matrix():
    solution = conic.solve_program(
        [1], [conic.build_semidefinite_cone([np.eye(2)], [[0, 2j], [-2j, 0]])]
    )
    assert solution.value == pytest.approx(2, abs=5e-7)


def build_eigenvalue_problem(order):
    """Return the cost, constraints and optimal value of min t such that tI + M is semidefinite."""
    matrix = np.random.default_rng(1).normal(size=(order, order))
    matrix += matrix.T
    return (
        [1],
        [conic.build_semidefinite_cone([np.eye(order)], matrix)],
        -np.linalg.eigvalsh(matrix)[0],
    )


def test_cpu_timeout_ignores_wall_time(monkeypatch):
    # A stopped CPU clock is the limit of a thread that is almost never scheduled.
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    cost, constraints, expected = build_eigenvalue_problem(6)
    solution = conic.solve_program(cost, constraints, cpu_timeout=1e-9)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(expected)


def test_cpu_timeout_stops_solver_at_first_iteration_past_deadline(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(time, "thread_time", clock.__next__)
    cost, constraints, _ = build_eigenvalue_problem(6)
    solution = conic.solve_program(cost, constraints, cpu_timeout=2.5)
    assert solution.status == "timeout" and not solution.converged
    assert next(clock) == 4  # one reading sets the deadline, and the third after it exceeds it


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a CPU interval timer")
def test_keyboard_interrupt_during_solve_propagates():
    cost, constraints, _ = build_eigenvalue_problem(50)
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            conic.solve_program(cost, constraints, cpu_timeout=0.2)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
