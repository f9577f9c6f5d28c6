import numpy as np
import pytest

from qcog.models.rating_mixture.contrasts import compute_contrasts

LABELS = list("xxxyyy")


@pytest.mark.parametrize(("angle", "membership"), [(np.pi / 2, 1), (0.4, 0.8)])
def test_contrast_matches_enumeration_of_all_twenty_splits(angle, membership):
    states = np.array([[1, 0], [np.cos(angle), 1j * np.sin(angle)]])
    memberships = np.repeat([[membership, 1 - membership], [1 - membership, membership]], 3, axis=0)
    (contrast,) = compute_contrasts(
        LABELS, np.arange(6), memberships, states, is_identified=True, seed=0
    )
    # The pure states are sin(angle) apart. Two splits give the full distance, and 18 a third of it.
    distance = (2 * membership - 1) * np.sin(angle)
    assert contrast.distance == pytest.approx(distance)
    assert contrast.chance == pytest.approx(distance * (2 + 18 / 3) / 20, rel=0.05)
    assert contrast.p == pytest.approx(2 / 20, abs=0.03)


@pytest.mark.parametrize(
    ("participant", "p"), [([0, 1, 2, 3, 4, 5], 2 / 20), ([0, 1, 2] * 2, 2 / 8)]
)
def test_contrast_permutes_within_participants_who_are_in_both_groups(participant, p):
    states, memberships = np.array([[1, 0], [0.6, 0.8]]), np.repeat(np.eye(2), 3, axis=0)
    (contrast,) = compute_contrasts(
        LABELS, np.array(participant), memberships, states, is_identified=True, seed=0
    )
    assert contrast.distance == pytest.approx(0.8)  # √(1 - |⟨a|b⟩|²) for pure states
    assert contrast.p == pytest.approx(p, abs=0.04)
