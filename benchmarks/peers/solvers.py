"""The peers' solutions of the benchmark problems. This module runs in their own environment.

`python -m benchmarks.peers.solvers` reads a JSON request with `function`, `arguments` and `budget`,
and prints the function's `value` and its `cpu` seconds. Start-up and conversion are not timed.
"""

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import permutations, product

import cvxpy
import ncpol2sdpa
import numpy as np

from benchmarks.timing import time_call


def prepare_tomography(effect_parts: list, counts: list[float]) -> Callable[[], float]:
    """Return a call that minimises G², given effects of shape (real or imaginary, cell, d, d)."""
    real, imaginary = np.array(effect_parts)
    effects, observed_counts = real + 1j * imaginary, np.array(counts)

    def minimize_deviance() -> float:
        # A single matrix product for all cells minimises cvxpy's compilation time.
        state = cvxpy.Variable(effects.shape[1:], hermitian=True)
        cells = cvxpy.real(effects.conj().reshape(len(effects), -1) @ cvxpy.vec(state, order="C"))
        cvxpy.Problem(
            cvxpy.Maximize(observed_counts / observed_counts.sum() @ cvxpy.log(cells)),
            [state >> 0, cvxpy.real(cvxpy.trace(state)) == 1],
        ).solve(solver=cvxpy.CLARABEL)
        return float(
            -2 * np.log(np.einsum("cij,ji->c", effects, state.value).real) @ observed_counts
        )

    return minimize_deviance


def prepare_joint_distance(tables: dict[str, list[float]]) -> Callable[[], float]:
    """Return a call of `compute_joint_distance`."""
    return partial(compute_joint_distance, tables)


def compute_joint_distance(tables: dict[str, list[float]]) -> float:
    """Return the minimax error in the 8 cells of each of `tables`, by a level-2 moment matrix."""
    words = [(), *((event,) for event in "ABC"), *permutations("ABC", 2)]
    moments = cvxpy.Variable((len(words), len(words)), PSD=True)
    indices, constraints = {}, [moments[0, 0] == 1]
    for (i, left_word), (j, right_word) in product(enumerate(words), repeat=2):
        concatenated_word = left_word[::-1] + right_word
        word = tuple(
            event
            for k, event in enumerate(concatenated_word)
            if concatenated_word[k - 1 : k] != (event,)
        )
        if i <= j and (first_index := indices.setdefault(min(word, word[::-1]), (i, j))) != (i, j):
            constraints.append(moments[i, j] == moments[first_index])

    def build_cells(event: str, other_event: str) -> list:
        needed_words = [(event,), (other_event,), (event, other_event), (event, other_event, event)]
        event_probability, other_probability, cross_moment, yes_yes = (
            moments[indices[min(word, word[::-1])]] for word in needed_words
        )
        no_yes = other_probability - 2 * cross_moment + yes_yes
        return [yes_yes, event_probability - yes_yes, no_yes, 1 - event_probability - no_yes]

    errors = []
    for (first_event, second_event), targets in tables.items():
        reverse_cells = build_cells(second_event, first_event)
        cells = build_cells(first_event, second_event) + [reverse_cells[k] for k in (0, 2, 1, 3)]
        errors += [cell - target for cell, target in zip(cells, targets, strict=True)]
    objective = cvxpy.Minimize(cvxpy.norm_inf(cvxpy.hstack(errors)))
    return float(cvxpy.Problem(objective, constraints).solve(solver=cvxpy.CLARABEL))


def prepare_bound(problem: str, pairs: list[str], level: int) -> Callable[[], list[float]]:
    """Return a call that bounds the named `problem`, in which `pairs` of events commute."""

    def build_chsh(events: dict) -> object:
        ac, ad, bc, bd = (
            (2 * events[event] - 1) * (2 * events[other_event] - 1) for event, other_event in pairs
        )
        return (ac + ad + bc - bd).expand()

    names, build_objective = {
        "conjunction fallacy": (
            "AB",
            lambda events: events["A"] * events["B"] * events["A"] - events["B"],
        ),
        "CHSH": ("ABCD", build_chsh),
        "KCBS": ("ABCDE", lambda events: sum(events.values())),
    }[problem]
    return partial(compute_range, names, build_objective, pairs, level, problem == "KCBS")


def compute_range(
    names: str, build_objective: Callable, pairs: list[str], level: int, are_exclusive: bool
) -> list[float]:
    """Return the minimum and maximum of one relaxation, solved by Clarabel through cvxpy."""
    operators = ncpol2sdpa.generate_operators("X", len(names), hermitian=True)
    events = dict(zip(names, operators, strict=True))
    rules = {operator * operator: operator for operator in operators}
    for operator, other_operator in (map(events.get, sorted(pair)) for pair in pairs):
        rules |= (
            {operator * other_operator: 0, other_operator * operator: 0}
            if are_exclusive
            else {other_operator * operator: operator * other_operator}
        )
    relaxation = ncpol2sdpa.SdpRelaxation(operators)
    relaxation.get_relaxation(level, substitutions=rules)
    bounds = []
    for sign in (1, -1):
        relaxation.set_objective(sign * build_objective(events))
        with warnings.catch_warnings(action="ignore"):
            relaxation.solve(solver="cvxpy", solverparameters={"solver": cvxpy.CLARABEL})
        bounds.append(sign * float(relaxation.primal))
    return bounds


if __name__ == "__main__":
    request = json.load(sys.stdin)
    call = globals()[request["function"]](*request["arguments"])
    print(json.dumps({"value": call(), "cpu": time_call(call, budget=request["budget"]).cpu}))
