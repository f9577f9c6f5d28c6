"""Recovery of a shared evidence projector and its rank from simulated participants.

Run with `python -m benchmarks.studies.shared_projector`.
"""

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles

import qcog
from benchmarks.harness import print_row
from qcog.models.belief_updates.data import UpdateData
from qcog.models.belief_updates.fitting import Deviance, RuleEstimator, RuleFit, RuleOptimum
from qcog.models.belief_updates.rules import Lueders
from qcog.tables.reader import read

RUN_COUNT = 10
LAPSE_RATE = 0.02

# (participant count, precision of the posteriors, precision of the priors or None if exact)
CONDITIONS = [(200, 50, None), (200, 5, None), (30, 50, None), (200, 50, 50)]


def simulate_updates(
    seed: int,
    *,
    participant_count: int,
    hypothesis_count: int,
    rank: int,
    kappa: float | None = 50,
    prior_kappa: float | None = None,
    zero_probability: float = 0.47,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate updates by participants who share a random real projector.

    Return the wide table and the projector's orthonormal basis, of shape (hypotheses, rank).
    `kappa` and `prior_kappa` are the precisions of the posterior and prior ratings; None means no
    noise.
    """
    rng = np.random.default_rng(seed)

    def add_rating_noise(probabilities: np.ndarray, precision: float | None) -> np.ndarray:
        """Draw Dirichlet-multinomial ratings; both arrays have shape (rows, hypotheses)."""
        if precision is None:
            return probabilities
        concentrations = precision * (
            (1 - LAPSE_RATE) * probabilities + LAPSE_RATE / hypothesis_count
        )
        return rng.multinomial(100, [rng.dirichlet(row) for row in concentrations]) / 100

    priors = rng.dirichlet(np.ones(hypothesis_count), participant_count) * (
        rng.random((participant_count, hypothesis_count)) > zero_probability
    )
    priors[~priors.any(axis=1)] = 1
    priors /= priors.sum(axis=1, keepdims=True)
    basis = np.linalg.qr(rng.standard_normal((hypothesis_count, rank))).Q
    joint_probabilities = (np.sqrt(priors) @ basis @ basis.T) ** 2
    posteriors = joint_probabilities / joint_probabilities.sum(axis=1, keepdims=True)
    columns = [
        f"{stage}_H{number}"
        for stage in ("prior", "posterior")
        for number in range(1, hypothesis_count + 1)
    ]
    ratings = np.hstack(
        [add_rating_noise(priors, prior_kappa), add_rating_noise(posteriors, kappa)]
    )
    return pd.DataFrame(ratings, columns=columns), basis


def recover_projectors() -> None:
    """Print the largest principal angle between true and fitted ranges (rank 3 of 10)."""
    header = ["people", "κ", "priors", "angle: median (worst)", "fitted κ", "worse than the truth"]
    print_row(header)
    print_row(["---"] * len(header))
    rule, loss = Lueders(3), Deviance()
    for participant_count, kappa, prior_kappa in CONDITIONS:
        angles, kappas, worse_than_truth_count = [], [], 0
        for seed in range(RUN_COUNT):
            table, basis = simulate_updates(
                seed,
                participant_count=participant_count,
                hypothesis_count=10,
                rank=3,
                kappa=kappa,
                prior_kappa=prior_kappa,
            )
            data = UpdateData.from_table(read(table).levels["all"])
            optimum = RuleEstimator(rule, loss).fit_data(data).optimum
            true_optimum = RuleOptimum(
                basis.ravel(), np.array([np.log(kappa), LAPSE_RATE]), 0, 0, 0
            )
            worse_than_truth_count += (
                optimum.mean_loss > RuleFit(rule, loss, true_optimum).compute_losses(data).mean()
            )
            angles.append(np.degrees(subspace_angles(basis, optimum.rule_values.reshape(10, 3))[0]))
            kappas.append(np.exp(optimum.loss_values[0]))
        cells = [f"{np.median(angles):.1f}° ({max(angles):.1f}°)", f"{np.median(kappas):.1f}"]
        prior_label = "noisy" if prior_kappa else "exact"
        print_row(
            [
                str(participant_count),
                str(kappa),
                prior_label,
                *cells,
                f"{worse_than_truth_count} of {RUN_COUNT}",
            ]
        )


def recover_ranks() -> None:
    """Print how often cross-validation selects the true rank (5 hypotheses, 40 participants)."""
    print()
    for loss in ("likelihood", "squares"):
        correct_count = 0
        for seed, rank in enumerate([1, 2, 3, 4] * 3):
            table, _ = simulate_updates(seed, participant_count=40, hypothesis_count=5, rank=rank)
            correct_count += (
                qcog.fit_population(table, loss=loss, resamples=0).levels[0].best.rank == rank
            )
        print(f"- True rank chosen by {loss}: {correct_count} of 12")


if __name__ == "__main__":
    recover_projectors()
    recover_ranks()
