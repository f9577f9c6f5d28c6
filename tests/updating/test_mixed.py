import numpy as np
import pytest
import qutip

import qcog
from qcog.updating import mixed


@pytest.fixture
def population():
    projector = qcog.event([qutip.rand_ket(6, seed=seed) for seed in range(3)])
    return projector, [qutip.rand_ket(6, seed=seed) for seed in range(10, 18)]


@pytest.mark.parametrize(("participant_count", "ranks"), [(2, (2, 4)), (8, (3, 3))])
def test_shared_projector_is_recovered_from_kets(population, participant_count, ranks):
    projector, priors = population[0], population[1][:participant_count]
    posteriors = [1j * qcog.condition(prior, projector) for prior in priors]
    result = qcog.shared_projector(priors, posteriors)
    assert result.feasible and result.ranks == ranks
    assert result.evidence == pytest.approx(qutip.expect(projector, priors))
    assert all((result.projector * ket - projector * ket).norm() < 1e-12 for ket in priors)


def test_shared_failure_is_final_only_for_kets(population):
    projector, priors = population
    posteriors = [qcog.condition(prior, projector) for prior in priors]
    assert qcog.shared_projector(priors, posteriors[::-1]).feasible is False
    distributions = [
        [np.abs(ket.full().ravel()) ** 2 for ket in kets] for kets in (priors, posteriors)
    ]
    assert qcog.shared_projector(*distributions).feasible is None
    assert qcog.shared_projector([[1, 0]], [[0, 1]]).feasible is False


def test_pooled_posterior_matches_mixed_state(population):
    rng, (projector, _) = np.random.default_rng(0), population
    priors, weights = rng.dirichlet(np.ones(6), 5), rng.dirichlet(np.ones(5))
    update = qcog.update_group(priors, projector, weights=weights)
    state = qcog.condition(qcog.belief(priors, weights=weights), projector)
    covariance = weights * update.evidence @ (update.posteriors - update.mean)
    assert update.pooled == pytest.approx(state.diag().real)
    assert update.pooled == pytest.approx(update.mean + covariance / (weights @ update.evidence))


def test_unconverged_phase_search_adds_note(monkeypatch):
    update = qcog.belief([[0.8, 0.2, 0], [0.1, 0.3, 0.6]]), [0.2, 0.5, 0.3]
    assert len(qcog.find_projector(*update).notes) == 1
    monkeypatch.setattr(mixed, "ITERATION_COUNT", 1)
    assert "iteration limit" in qcog.find_projector(*update).notes[1]
