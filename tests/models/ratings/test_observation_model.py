from itertools import product

import numpy as np
import pytest

from derivations import markov as derived
from qcog.models.ratings.observation_model import UNTIMED, Lapses, ObservationModel, Rounding
from qcog.models.ratings.responses import Markov, PosteriorMean, PosteriorSample
from qcog.tables.data import Scale
from tests.models.ratings import reference

CONTEXTS = np.array([0.0, 1.0])  # a simple question, and a conjunction or disjunction


def test_markov_matches_dense_exponential_within_bounds():
    rng = np.random.default_rng(0)
    corners = product((0, 200), (-200, 0, 200), (1e-6, 200))
    interior_values = rng.uniform(-1, 1, (25, 3)) ** 3 * 200
    interior_values[:, [0, 2]] = abs(interior_values[:, [0, 2]])
    for values in np.vstack([*corners, interior_values]):
        probabilities = np.array([0, rng.random(), 1])
        actual = Markov().compute_distributions(values[np.newaxis], probabilities, UNTIMED, 101)[
            0, 0
        ]
        assert (
            np.abs(
                actual.T
                - [reference.compute_markov(probability, *values) for probability in probabilities]
            ).max()
            < 1e-12
        )


@pytest.mark.parametrize("point_count", [2, 3, 11, 250])
def test_markov_matches_dense_exponential_for_any_scale_and_time(point_count):
    times, probabilities = np.array([0.01, 0.7, 5]), np.linspace(0, 1, 11)
    actual = Markov().compute_distributions(
        np.array([[9, -2, 0.6]]), probabilities, times, point_count
    )[0]
    for (time_index, time), column in product(enumerate(times), (0, 3, 9)):
        assert (
            np.abs(
                actual[time_index, :, column]
                - reference.compute_markov(probabilities[column], 9, -2, 0.6, point_count, time)
            ).max()
            < 1e-12
        )


def test_markov_converges_to_derived_stationary_distribution():
    values = {derived.alpha: 6, derived.k: -0.5, derived.p: 0.7}
    expected = np.array(
        derived.compute_stationary_distribution(6).subs(derived.RATES).subs(values), float
    )
    actual = Markov().compute_distributions(
        np.array([[6, -0.5, 3]]), np.array([0.7]), np.array([60.0]), 6
    )
    assert np.abs(actual[0, 0] - expected).max() < 1e-12


@pytest.mark.parametrize(("beta", "n1", "n2"), [(1e-6, 1, 1), (0.4, 12, 3), (200, 601, 301)])
def test_posterior_sample_matches_binomial_mixture_of_betas(beta, n1, n2):
    probabilities = np.array([0, 0.31, 1])
    actual = PosteriorSample().compute_distributions(
        np.array([[beta, n1, n2]], float), probabilities, CONTEXTS, 101
    )[0]
    for context, sample_size in enumerate((n1, n2)):
        expected = [
            reference.compute_posterior_sample(probability, beta, sample_size)
            for probability in probabilities
        ]
        assert np.abs(actual[context].T - expected).max() < 1e-11


def test_posterior_mean_matches_closed_form_in_both_contexts():
    beta, n1, n2, probabilities = 1.5, 10, 4, np.array([0.2])
    actual = (
        PosteriorMean()
        .compute_means(np.array([[beta / n2, n2 / n1]]), probabilities, CONTEXTS)
        .ravel()
    )
    assert actual == pytest.approx(
        [(sample_size * 0.2 + beta) / (sample_size + 2 * beta) for sample_size in (n1, n2)]
    )


def test_modifiers_move_mass_to_tens_midpoint_and_uniform():
    masses = reference.compute_markov(0.8, 20, 3, 4)
    masses_at_tens = np.zeros(101)
    for rating, mass in enumerate(masses):
        for nearest_ten in (rating + 4) // 10, (rating + 5) // 10:
            masses_at_tens[10 * nearest_ten] += mass / 2
    rounded_masses = 0.9 * (0.7 * masses + 0.3 * masses_at_tens) + 0.1 * (np.arange(101) == 50)
    model = ObservationModel(Markov(), (Rounding(), Lapses()), Scale())
    actual = model.compute_distributions(
        np.array([[20, 3, 4, 0.3, 0.1, 0.2]]), np.array([0.8]), UNTIMED
    )
    assert actual.ravel() == pytest.approx(0.8 * rounded_masses + 0.2 / 101)


def test_last_bin_includes_top_of_scale():
    model, masses = (
        ObservationModel(Markov(), (), Scale.from_value("0:100:1", bin=5)),
        reference.compute_markov(0.9, 40, 9, 1),
    )
    actual = model.compute_likelihoods(np.array([[40.0, 9, 1]]), np.array([0.9]), UNTIMED).ravel()
    outcomes = model.encode_ratings(np.array([0.0, 4, 5, 95, 100]))
    expected = [masses[:5].sum()] * 2 + [masses[5:10].sum()] + [masses[95:].sum()] * 2
    assert actual[outcomes] == pytest.approx(expected)
