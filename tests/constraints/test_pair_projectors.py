from itertools import combinations, product

import numpy as np
import pytest
import sympy

from derivations import two_projectors
from qcog import InputError, probability
from qcog.constraints.joint_projectors import build_joint_model, compute_joint_distance
from qcog.constraints.pair_projectors import (
    build_pair_model,
    compute_box_coordinates,
    compute_model_cells,
    compute_qq_difference,
    is_realisable,
    satisfies_qq,
)
from qcog.constraints.pair_tables import compute_clipped_cells, compute_projector_cells
from qcog.quantum.model import HilbertModel, compute_span_projector

KINDS = ("complex", "real", "classical", "certain", "nearly certain", "repeated")


def draw_model(rng, kind, *, dimension, events="AB"):
    """Draw a model inside the quantum region if complex and large, or else on its boundary."""

    def draw_normal(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "complex" else 0)

    state = draw_normal(dimension)
    spans = {name: draw_normal(dimension, rng.integers(1, dimension)) for name in events}
    projectors = {name: compute_span_projector(span) for name, span in spans.items()}
    if kind == "classical":
        projectors = {name: np.diag(rng.integers(0, 2, dimension) * 1.0) for name in events}
    if kind == "repeated":
        projectors["B"] = projectors["A"]
    if "certain" in kind:
        state = projectors["A"] @ state + (kind != "certain") * 10.0 ** rng.integers(-9, -1) * state
    return HilbertModel(state / np.linalg.norm(state), projectors)


@pytest.mark.parametrize("kind", KINDS)
def test_pair_model_reproduces_cells_in_no_more_dimensions(kind):
    rng = np.random.default_rng(1)
    for dimension in [2, 3, 4, 6] * 3:
        cells = compute_model_cells(draw_model(rng, kind, dimension=dimension), ("A", "B"))
        rebuilt_model = build_pair_model(cells)
        HilbertModel.from_inputs(rebuilt_model.state_array, rebuilt_model.projector_arrays)
        assert compute_model_cells(rebuilt_model, ("A", "B")) == pytest.approx(cells, abs=1e-8)
        assert rebuilt_model.dimension <= min(dimension, 4)


def test_box_coordinates_invert_projector_cells():
    interior_points = np.random.default_rng(2).uniform([0, 0, -1, 0, 0], 1, (200, 5))
    assert compute_box_coordinates(
        [compute_projector_cells(*point) for point in interior_points]
    ) == pytest.approx(interior_points, abs=1e-8)
    boundary_points = product((0, 0.3, 1), (0, 0.6, 1), (-1, 0.2, 1), (0, 0.9, 1), (0, 0.1, 1))
    cells = np.array([compute_projector_cells(*point) for point in boundary_points])
    assert is_realisable(cells).all()
    assert [
        compute_projector_cells(*point) for point in compute_box_coordinates(cells)
    ] == pytest.approx(cells, abs=1e-12)


@pytest.mark.parametrize(
    ("box", "dimension"),
    [
        ((1, 0, 0, 0, 0), 1),
        ((0.3, 0.6, 1, 0.2, 0.9), 2),
        ((0.3, 0.6, 0.5, 0.7, 0.4), 2),
        ((0.3, 0.6, 0.5, 0.35, 0.2), 3),
        ((0.3, 0.6, 0.5, 0.85, 0.2), 3),
        ((0.3, 0.6, 0.5, 0.35, 0.7), 3),
        ((0.3, 0.6, 0.5, 0.85, 0.7), 3),
        ((0.3, 0.6, 0.5, 0.2, 0.9), 4),
    ],
)
def test_pair_model_has_minimal_dimension(box, dimension):
    assert build_pair_model(compute_projector_cells(*box)).dimension == dimension


def test_projector_cells_match_derivation():
    compute_derived_cells = sympy.lambdify(two_projectors.ANGLES, two_projectors.compute_cells())
    for angle_a, angle_b, angle_rho, angle_lam, angle_mu in np.random.default_rng(5).uniform(
        0, np.pi / 2, (20, 5)
    ) * [1, 1, 2, 1, 1]:
        pa, pb, lam, mu = np.sin([angle_a, angle_b, angle_lam, angle_mu]) ** 2
        assert compute_projector_cells(pa, pb, np.cos(angle_rho), lam, mu) == pytest.approx(
            compute_derived_cells(angle_a, angle_b, angle_rho, angle_lam, angle_mu)
        )


def test_cones_agree_with_semidefinite_program():
    rng = np.random.default_rng(3)
    verdicts = []
    for p_disagreement, *proportions in rng.uniform(size=(40, 5)):
        cells = [
            cell
            for p_yes_given_agreement, p_yes_given_disagreement in (
                proportions[:2],
                proportions[2:],
            )
            for cell in (
                (1 - p_disagreement) * p_yes_given_agreement,
                p_disagreement * p_yes_given_disagreement,
                p_disagreement * (1 - p_yes_given_disagreement),
                (1 - p_disagreement) * (1 - p_yes_given_agreement),
            )
        ]
        verdicts.append(bool(is_realisable(cells)))
        assert verdicts[-1] == (compute_joint_distance({("A", "B"): cells}) < 1e-7)
    assert 5 < sum(verdicts) < 35


def test_clipped_cells_can_violate_qq_and_realisability():
    assert abs(compute_qq_difference(compute_clipped_cells(0.8, 0.2, 0.5, 0.1))) == pytest.approx(
        0.1
    )
    assert not satisfies_qq(compute_clipped_cells(0.8, 0.2, 0.5, 0.1))
    with pytest.raises(InputError, match="No projectors"):
        build_pair_model(compute_clipped_cells(0.8, 0.2, 0.5, 0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("events", "dimensions"), [("ABC", [2, 2, 3, 4, 6]), ("ABCD", [2, 5])])
def test_joint_model_reproduces_pairs_on_boundary(kind, events, dimensions):
    rng = np.random.default_rng(4)
    for dimension in dimensions:
        model = draw_model(rng, kind, dimension=dimension, events=events)
        tables = {pair: compute_model_cells(model, pair) for pair in combinations(events, 2)}
        rebuilt_model = build_joint_model(tables)
        HilbertModel.from_inputs(rebuilt_model.state_array, rebuilt_model.projector_arrays)
        for pair, cells in tables.items():
            assert compute_model_cells(rebuilt_model, pair) == pytest.approx(cells, abs=1e-8)


def test_joint_model_accepts_omitted_and_reversed_pairs():
    cells = compute_projector_cells(0.3, 0.6, 0.5, 0.2, 0.9)
    model = build_joint_model({("Y", "X"): cells, ("Y", "Z"): cells})
    assert probability("P(Y then X)", model.state, model.projectors) == pytest.approx(cells[0])
    assert probability("P(Z then Y)", model.state, model.projectors) == pytest.approx(cells[4])


def test_realisable_pairs_can_lack_joint_model():
    # Three correlations of -0.9 are impossible; -0.5 is the limit, 0.1 away in each cell.
    tables = dict.fromkeys(
        combinations("ABC", 2), compute_projector_cells(0.5, 0.5, -0.9, 0.5, 0.5)
    )
    assert is_realisable(list(tables.values())).all()
    assert compute_joint_distance(tables) == pytest.approx(0.1, abs=1e-7)
    with pytest.raises(InputError, match=r"miss a cell by 0\.1"):
        build_joint_model(tables)
