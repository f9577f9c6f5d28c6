import numpy as np
import pytest
from scipy.optimize import linprog

import qcog
from qcog.published import basieva

TABLE_4 = {"Chad": 0, "family": 10, "staff": 40, "burglar": 50}
GROUP = {"Chad": ["family"]}


def test_shafer_and_dempster_match_published_tables():
    assert 100 * qcog.shafer_update(TABLE_4, GROUP) == pytest.approx(basieva.table(5)["belief"])
    combined_belief = qcog.dempster_update(TABLE_4, GROUP, support=0.8)
    assert combined_belief == pytest.approx([2 / 7, 1 / 14, 2 / 7, 5 / 14])
    *_, shafer_verdict, dempster_verdict = qcog.find_projector(
        TABLE_4, combined_belief, shafer=GROUP
    ).rivals
    assert (shafer_verdict.fits, dempster_verdict.fits, dempster_verdict.weight) == (
        False,
        True,
        pytest.approx(2 / 7),
    )


@pytest.mark.parametrize(("experiment_number", "expected_weight"), [(1, 0.427432), (2, 0.721920)])
def test_urn_weight_matches_known_value(experiment_number, expected_weight):
    means = basieva.experiment(experiment_number)
    urn_verdict = qcog.find_projector(means.prior, means.posterior).rivals[2]
    assert urn_verdict.weight == pytest.approx(expected_weight, abs=1e-6)


def test_friedman_update_matches_iterated_draws():
    ball_counts = np.array([3.0, 1.0, 0.0])
    for _ in range(7):
        ball_counts += (1 - ball_counts / ball_counts.sum()) / 2
    assert qcog.friedman_update([75, 25, 0], balls=4, draws=7) == pytest.approx(ball_counts / 11)


def test_bayes_verdict_accepts_only_consistent_reverse():
    prior, likelihoods = np.array([0.2, 0.3, 0.5]), np.array([0.9, 0.4, 0.1])
    posterior, evidence = qcog.bayes_update(prior, likelihoods), prior @ likelihoods

    def is_bayesian(**options):
        return qcog.find_projector(prior, posterior, **options).bayesian

    assert is_bayesian() and is_bayesian(evidence=evidence, reverse={2: 0.4})
    assert is_bayesian(reverse={2: 0.44}) and not is_bayesian(reverse={2: 0.45})
    assert not is_bayesian(evidence=evidence, reverse={2: 0.41})
    assert is_bayesian(evidence=evidence / 0.9) and not is_bayesian(evidence=evidence / 0.89)


def test_minimum_smoothing_matches_linear_program():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(25):
        (prior, posterior), evidence = rng.dirichlet(np.ones(4), 2), rng.uniform(0.1, 0.7)
        verdict = qcog.find_projector(prior, posterior, evidence=evidence).rivals[1]
        optimum = linprog([1], (prior - 0.25)[:, None], prior - evidence * posterior, bounds=(0, 1))
        assert verdict.fits == optimum.success
        assert verdict.weight == (pytest.approx(optimum.fun, abs=1e-9) if optimum.success else None)
        verdicts.add(verdict.fits)
    assert verdicts == {True, False}


def test_smoothing_weight_is_recovered_from_reverse():
    prior, likelihoods = np.array([0.0, 0.4, 0.6]), np.array([0.9, 0.4, 0.1])
    posterior = qcog.bayes_update(prior, likelihoods, smoothing=1 / 3)
    evidence = (prior / 2 + 1 / 6) @ likelihoods
    verdict = qcog.find_projector(prior, posterior, evidence=evidence, reverse={1: 0.9}).rivals[1]
    assert verdict.fits and verdict.weight == pytest.approx(0.5)
