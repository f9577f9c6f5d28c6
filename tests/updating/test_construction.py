import numpy as np
import pytest

import qcog
from qcog.updating.bounds import compute_bayes_limit, compute_evidence_range
from qcog.updating.construction import construct_basis
from qcog.updating.request import (
    InfeasibleError,
    ProjectorRequest,
    ReverseConditional,
    UndecidedError,
)

SIZES = [2, 2, 3, 3, 3, 4, 4, 5, 6, 10, 37, 200]


def build_request(prior, posterior, **options):
    names = tuple(f"H{number + 1}" for number in range(len(prior)))
    return ProjectorRequest(
        hypotheses=names, prior=np.array(prior), posterior=np.array(posterior), **options
    )


def draw_distribution(rng, dimension):
    """Draw probabilities, of shape (dimension,), that include zeros and tiny values."""
    probabilities = rng.dirichlet(np.full(dimension, rng.choice([0.3, 1, 5])))
    scale = rng.choice([1, 0, 1e-9, 1e-30, 1e-200], dimension, p=[0.7, 0.15, 0.05, 0.05, 0.05])
    scale[np.argmax(probabilities)] = 1
    return probabilities * scale / (probabilities @ scale)


def assert_satisfies_request(basis, request):
    """Assert that `basis`, (dimension, rank), satisfies `request`. Return its P(evidence)."""
    projector = basis @ basis.conj().T
    image = np.abs(projector @ np.sqrt(request.prior)) ** 2
    assert np.abs(projector @ projector - projector).max() < 1e-10
    assert np.abs(image / image.sum() - request.posterior).max() < 1e-10
    if request.evidence is not None:
        assert image.sum() == pytest.approx(request.evidence, abs=1e-10)
    if request.reverse:
        index = request.reverse.index
        assert projector[index, index] == pytest.approx(request.reverse.probability, abs=1e-10)
    if request.rank:
        assert np.trace(projector) == pytest.approx(request.rank)
    if request.real:
        assert not projector.imag.any()
    return image.sum()


def draw_projection(rng, dimension, *, real):
    """Apply a random projector to a random state. Return the prior, posterior and constraints."""
    rank = int(rng.choice([1, dimension - 1, rng.integers(1, dimension)]))
    columns = rng.standard_normal((dimension, rank))
    if not real and rng.random() < 0.7:
        columns = columns + 1j * rng.standard_normal((dimension, rank))
    basis, prior = np.linalg.qr(columns).Q, draw_distribution(rng, dimension)
    image = np.abs(basis @ (basis.conj().T @ np.sqrt(prior))) ** 2
    index = int(rng.integers(dimension))
    reverse = ReverseConditional(index, float(np.sum(np.abs(basis[index]) ** 2)))
    return prior, image / image.sum(), {"evidence": image.sum(), "reverse": reverse, "rank": rank}


def test_evidence_ranges_match_worked_example():
    prior, posterior = np.array([0.5, 0.5]), np.array([0.9, 0.1])
    assert compute_evidence_range(prior, posterior) == pytest.approx((1 / 5, 4 / 5))
    assert compute_bayes_limit(prior, posterior) == pytest.approx(5 / 9)


@pytest.mark.parametrize("seed", range(4))
def test_evidence_is_feasible_exactly_within_range(seed):
    rng = np.random.default_rng(seed)
    for dimension in SIZES * 3:
        prior, posterior = draw_distribution(rng, dimension), draw_distribution(rng, dimension)
        lengths = np.sqrt(prior * posterior)
        low, high = max(0, 2 * lengths.max() - lengths.sum()) ** 2, lengths.sum() ** 2
        if high < 1e-8:
            continue
        feasible_values = [high, np.nextafter(high, 2), rng.uniform(low, high)]
        for evidence in feasible_values + [low, np.nextafter(low, 0)] * int(low > 1e-8):
            request = build_request(
                prior, posterior, evidence=evidence, rank=int(rng.integers(1, dimension))
            )
            assert_satisfies_request(construct_basis(request, rng if seed % 2 else None), request)
        for evidence in [high + 1e-11, low - 1e-11]:
            with pytest.raises(InfeasibleError, match="must"):
                construct_basis(build_request(prior, posterior, evidence=evidence))


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_random_projection_is_found_feasible(seed, real):
    rng = np.random.default_rng(seed)
    for dimension in SIZES[:-2] * 6 + SIZES[-2:]:
        prior, posterior, fields = draw_projection(rng, dimension, real=real)
        options = {name: value for name, value in fields.items() if rng.random() < 0.75}
        request = build_request(prior, posterior, real=real, **options)
        evidence = assert_satisfies_request(
            construct_basis(request, rng if seed % 2 else None), request
        )
        assert evidence > fields["evidence"] - 1e-9  # without a request, the largest is used


@pytest.mark.parametrize("change", [0, 1e-12, 1e-8, 1e-6, 1e-4, 1e-3])
def test_nearly_certain_evidence_keeps_reverse_conditional(change):
    rng = np.random.default_rng(1)
    for dimension in [3, 4, 7] * 5:
        state = np.sqrt(rng.dirichlet(np.ones(dimension)))
        normal_vector = rng.standard_normal(dimension)
        normal_vector += (change - normal_vector @ state) * state
        projector = np.eye(dimension) - np.outer(normal_vector, normal_vector) / (
            normal_vector @ normal_vector
        )
        image = (projector @ state) ** 2
        reverse = ReverseConditional(0, projector[0, 0])
        request = build_request(
            state**2, image / image.sum(), evidence=image.sum(), reverse=reverse
        )
        assert_satisfies_request(construct_basis(request), request)


def test_random_solutions_respect_reverse_bound():
    prior, posterior = [0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]
    rng = np.random.default_rng(2)
    request = build_request(prior, posterior, evidence=0.5, rank=3)
    conditionals = [np.sum(np.abs(construct_basis(request, rng)[0]) ** 2) for _ in range(300)]
    maximum = 0.4 + (0.9 * 0.6 - (0.5**0.5 - 0.2) ** 2) / 0.5
    assert maximum - 0.01 < max(conditionals) <= maximum
    for infeasible_value, expected_message in [
        (maximum + 1e-9, "between 0.4 and 0.9656"),
        (0.4 - 1e-9, "never below"),
    ]:
        with pytest.raises(InfeasibleError, match=expected_message):
            construct_basis(
                build_request(
                    prior, posterior, evidence=0.5, reverse=ReverseConditional(0, infeasible_value)
                )
            )


def test_three_hypotheses_leave_gap_in_reverse_conditional():
    request = build_request(
        [0.2, 0.3, 0.5], [0.5, 0.3, 0.2], evidence=0.8, reverse=ReverseConditional(0, 0.52)
    )
    with pytest.raises(InfeasibleError, match=r"must be 0\.5, or between"):
        construct_basis(request)


def test_disjoint_supports_are_infeasible():
    with pytest.raises(InfeasibleError, match="share no hypothesis"):
        construct_basis(build_request([1.0, 0.0], [0.0, 1.0], hypothesis_ranks=(2, 2)))


def test_full_rank_is_feasible_only_for_unchanged_belief():
    assert construct_basis(build_request([0.3, 0.7], [0.3, 0.7], rank=2)).shape == (2, 2)
    with pytest.raises(InfeasibleError, match="identity"):
        construct_basis(build_request([0.3, 0.7], [0.7, 0.3], rank=2))


def test_infeasible_real_request_names_nearest_evidence():
    with pytest.raises(InfeasibleError, match=r"work: 0\.2 and 0\.8\."):
        construct_basis(build_request([0.5, 0.5], [0.9, 0.1], evidence=0.3, real=True))


def test_incomplete_sign_search_is_undecided():
    uniform = np.full(60, 1 / 60)
    with pytest.raises(UndecidedError):
        construct_basis(build_request(uniform, uniform, evidence=0.5, real=True))


def test_second_dimension_removes_lower_evidence_bound():
    request = build_request([0.5, 0.5], [0.9, 0.1], evidence=0.01, hypothesis_ranks=(2, 1))
    basis = construct_basis(request)
    image = np.abs(basis @ basis.conj().T @ np.sqrt([0.5, 0, 0.5])) ** 2
    assert [image[:2].sum(), image[2]] == pytest.approx([0.009, 0.001])
    with pytest.raises(InfeasibleError):
        construct_basis(
            build_request([0.5, 0.5], [0.9, 0.1], evidence=0.01, hypothesis_ranks=(1, 2))
        )


def test_solution_is_stable_under_rounding_error():
    rng = np.random.default_rng(0)
    for prior, posterior in rng.dirichlet(np.full(5, 8), (20, 2)):
        options = {"evidence": 0.4, "reverse": {1: posterior[0] + 0.05}}
        original_matrix, perturbed_matrix = (
            qcog.find_projector(
                prior + perturbation * np.arange(-2, 3), posterior, **options
            ).matrix
            for perturbation in (0, 1e-15)
        )
        assert np.abs(original_matrix - perturbed_matrix).max() < 1e-6
