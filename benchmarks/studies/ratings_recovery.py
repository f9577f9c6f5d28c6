"""Parameter recovery and agreement between seeds, for population fits of ratings.

Run with `python -m benchmarks.studies.ratings_recovery` (about 3 CPU minutes). All data are
simulated, except in the last part, which needs QCOG_DATA.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import qcog
from benchmarks.studies.ratings_truth import GeneratingModel, build_questions
from qcog.models.population.matrices import compute_purity
from qcog.models.rating_mixture.belief_models import (
    CommutingModel,
    QuantumModel,
    build_parameterization,
)
from qcog.models.rating_mixture.design import RatingData
from qcog.models.rating_mixture.estimator import run_search
from qcog.models.rating_mixture.likelihood import compute_deviances
from qcog.models.rating_mixture.quantities import match_classes, mix_states
from qcog.parallel import SEED
from qcog.tables.reader import read

QUESTIONS = build_questions("ABC")


def build_sample(true_model: GeneratingModel, table: pd.DataFrame) -> RatingData:
    """Encode the ratings in `table` with the observation model of `true_model`."""
    return RatingData.from_table(read(table).levels["all"], true_model.link)


def measure_recovery(
    seed: int, participant_count: int, ratings_per_participant: int
) -> dict[str, float]:
    """Fit a random population of 4 classes and 3 styles, and return the recovery metrics."""
    rng = np.random.default_rng(seed)
    true_model = GeneratingModel.draw_model(QUESTIONS, rng)
    simulation = true_model.simulate_participants(
        participant_count, rng, rating_count=ratings_per_participant
    )
    true_mixture = true_model.mixture
    (fit,) = qcog.fit_population(simulation.table, classes=4, styles=3, folds=0, jobs=1).levels
    sample, (group,) = build_sample(true_model, simulation.table), fit.groups
    true_deviance = compute_deviances(
        sample, QuantumModel(sample.formulas, true_model.beliefs.parameterization), true_mixture
    ).mean()
    true_probabilities = true_model.beliefs.predict_probabilities(
        true_mixture.local, true_mixture.shared
    )
    fitted_probabilities = fit.predict_probabilities(QUESTIONS)
    class_permutation = match_classes(true_probabilities, fitted_probabilities)
    true_density = mix_states(
        true_mixture.weights[None], true_model.beliefs.compute_states(true_mixture.local)
    )[0]
    return {
        "reached the truth's likelihood": fit.deviance <= true_deviance,
        "error of probabilities": np.abs(
            fitted_probabilities[class_permutation] - true_probabilities
        ).max(),
        "error of weights": np.abs(
            fit.mixture.weights[class_permutation] - true_mixture.weights
        ).max(),
        "error of eigenvalues": np.abs(
            group.eigenvalues - np.linalg.eigvalsh(true_density)[::-1]
        ).max(),
        "classified correctly": np.mean(
            fit.raters.classes.argmax(axis=1) == class_permutation[simulation.classes]
        ),
        "interval covers purity": group.purity[0]
        <= compute_purity(true_density)
        <= group.purity[1],
    }


def compute_quantum_advantage(seed: int, baseline: type[CommutingModel] | None) -> float:
    """Return the commuting model's mean held-out deviance minus the quantum model's."""
    rng = np.random.default_rng(seed)
    true_model = GeneratingModel.draw_model(QUESTIONS, rng, baseline=baseline)
    training_data, test_data = (
        build_sample(true_model, true_model.simulate_participants(600, rng).table) for _ in range(2)
    )
    commuting_deviance, quantum_deviance = (
        compute_deviances(
            test_data, beliefs, run_search(training_data, beliefs, (4, 3), SEED, 0).mixture
        ).mean()
        for beliefs in (
            CommutingModel(training_data.formulas),
            QuantumModel(training_data.formulas, build_parameterization(training_data.events, 4)),
        )
    )
    return commuting_deviance - quantum_deviance


def estimate_across_seeds(path: Path) -> pd.DataFrame:
    """Return the estimates of three seeds on the first election triplet, and their range."""
    estimates = {}
    for seed in (1, 2, 3):
        result = qcog.fit_population(
            path, where="Triplet == 1", folds=0, resamples=0, seed=seed, jobs=1
        )
        estimates[seed] = result.tables()["estimates"].set_index("quantity")["estimate"]
        crt_scores = result.levels[0].raters.covariates["CRT Score"]
        estimates[seed]["distance of CRT 0-1 from 2-3"] = result.contrast(crt_scores >= 2)[
            "distance"
        ][0]
    table = pd.DataFrame(estimates)
    return table.assign(range=table.max(axis=1) - table.min(axis=1))


def main() -> None:
    """Print recovery, model discrimination and, with QCOG_DATA, agreement between seeds."""
    for run_count, participant_count, ratings_per_participant in ((20, 600, 78), (5, 3000, 6)):
        print(
            f"\n{run_count} runs of {participant_count:,} people "
            f"with {ratings_per_participant} ratings each"
        )
        metrics = pd.DataFrame(
            [
                measure_recovery(seed, participant_count, ratings_per_participant)
                for seed in range(run_count)
            ],
            dtype=float,
        )
        print(metrics.agg(["mean", "min", "median", "max"]).T.round(3), flush=True)
    for name, baseline in (("quantum", None), ("commuting", CommutingModel)):
        advantages = np.round([compute_quantum_advantage(seed, baseline) for seed in range(4)], 1)
        print(f"\nThe quantum model's advantage on fresh people, {name} truths: {advantages}")
    if "QCOG_DATA" in os.environ:
        print(
            "\n",
            estimate_across_seeds(
                Path(os.environ["QCOG_DATA"], "huang2023", "judgments.csv")
            ).round(3),
        )


if __name__ == "__main__":
    main()
