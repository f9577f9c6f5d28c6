from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from qcog.errors import InputError
from qcog.models.population.projectors import ProjectorParameterization, build_balanced_assignments


def find_commuting_pairs(parameterization: ProjectorParameterization):
    angles = np.random.default_rng(0).normal(size=parameterization.angle_count)
    stacks = parameterization.split_by_question(
        parameterization.evaluate_projectors(angles).projectors
    )
    for stack in stacks.values():
        np.testing.assert_allclose(
            stack.sum(axis=0), np.eye(parameterization.dimension), atol=1e-12
        )
        np.testing.assert_allclose(stack @ stack, stack, atol=1e-12)
    return {
        frozenset((first, second))
        for first, second in combinations(stacks, 2)
        if all(np.abs(p @ q - q @ p).max() < 1e-12 for p in stacks[first] for q in stacks[second])
    }


@pytest.mark.parametrize("real", [False, True])
def test_parameterization_commutes_exactly_the_declared_pairs(real):
    for graph in (graph for graph in nx.graph_atlas_g()[:19] if len(graph) == 4):
        pairs = [("ABCD"[first], "ABCD"[second]) for first, second in graph.edges]
        assignment = build_balanced_assignments(dict.fromkeys("ABCD", 2), 16, pairs)[0]
        assert find_commuting_pairs(
            ProjectorParameterization.from_assignment(assignment, real=real)
        ) == set(map(frozenset, pairs))


def test_parameterization_commutes_path_with_three_answers():
    pairs = [("A", "B"), ("B", "C")]
    (assignment,) = build_balanced_assignments({"A": 3, "B": 2, "C": 2}, 6, pairs)
    assert find_commuting_pairs(ProjectorParameterization.from_assignment(assignment)) == set(
        map(frozenset, pairs)
    )


def test_balanced_assignments_are_empty_if_dimension_is_too_small():
    assert build_balanced_assignments({"A": 2, "B": 2}, 3, [("A", "B")]) == []
    assert build_balanced_assignments({"A": 3, "B": 2}, 2) == []


def test_neighbours_differ_by_one_rank():
    (assignment,) = build_balanced_assignments({"A": 2, "B": 2}, 4)
    expected = {((1, 3), (2, 2)), ((3, 1), (2, 2)), ((2, 2), (1, 3)), ((2, 2), (3, 1))}
    assert {neighbour.ranks for neighbour in assignment.iterate_neighbours()} == expected


def test_balanced_assignments_reject_five_cycle():
    with pytest.raises(InputError, match=r"--commute.*chord.*A, B, C, D, E"):
        build_balanced_assignments(
            dict.fromkeys("ABCDE", 2), 8, list(zip("ABCDE", "BCDEA", strict=True))
        )


@pytest.mark.parametrize("pair", [("A", "A"), ("A", "X")])
def test_balanced_assignments_reject_invalid_pair(pair):
    with pytest.raises(InputError, match=f"--commute.*A, B, found {','.join(pair)}"):
        build_balanced_assignments({"A": 2, "B": 2}, 4, [pair])
