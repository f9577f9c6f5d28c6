"""Held-out deviance of quantum and classical mixtures on Huang et al.'s election ratings.

Run with `python -m benchmarks.studies.ratings_election`, with QCOG_DATA set (about 3 CPU minutes).
Each triplet is split into the same four folds that `qcog population --by Triplet` uses.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qcog.display import format_table
from qcog.models.rating_mixture.belief_models import (
    BASELINES,
    BeliefModel,
    QuantumModel,
    build_parameterization,
    linearize_averaging,
)
from qcog.models.rating_mixture.design import GATE_WIDTH, RatingData
from qcog.models.rating_mixture.estimator import (
    FOLD_COUNT,
    assign_participant_folds,
    fit_model,
    fit_unconstrained,
)
from qcog.models.rating_mixture.likelihood import EStep, Mixture, compute_deviances
from qcog.models.rating_mixture.response_styles import build_link
from qcog.parallel import SEED
from qcog.tables.reader import read

DRAWS_PER_CLASS = 24  # draws that approximate a continuous distribution around a class
NOISE_SCALES = (0.03, 0.06, 0.09, 0.13, 0.18)


@dataclass(frozen=True, eq=False)
class PerClassProjectors(BeliefModel):
    """A quantum belief model with a separate state and separate projectors for each class."""

    name = "own projectors"
    quantum: QuantumModel

    @property
    def sizes(self):
        return sum(self.quantum.sizes), 0

    def linearize_probabilities(self, class_parameters, shared_parameters, gate=GATE_WIDTH):
        """Return probabilities, (..., class, question), and their Jacobian, (..., parameter).

        `class_parameters` has shape (..., class, parameter). `shared_parameters` is unused.
        """
        states, angles = np.split(class_parameters, [self.quantum.sizes[0]], axis=-1)
        probabilities, jacobian = self.quantum.linearize_probabilities(
            states[..., None, :], angles, gate
        )
        return probabilities[..., 0, :], jacobian[..., 0, :, :]

    def normalize_parameters(self, class_parameters):
        """Return `class_parameters`, (..., class, parameter), with each state normalised."""
        states, angles = np.split(class_parameters, [self.quantum.sizes[0]], axis=-1)
        return np.concatenate([self.quantum.normalize_parameters(states), angles], axis=-1)


@dataclass(frozen=True, eq=False)
class QuantumWithAveraging(BeliefModel):
    """The averaging baseline, with Lüders' rule substituted for the joint distribution."""

    name = "quantum with averaging"
    quantum: QuantumModel

    @property
    def sizes(self):
        class_size, shared_size = self.quantum.sizes
        return class_size + 1, shared_size

    def linearize_probabilities(self, class_parameters, shared_parameters, gate=GATE_WIDTH):
        """Return probabilities, (..., class, question), and their Jacobian, (..., parameter).

        `class_parameters` is (..., class, parameter), and `shared_parameters` (..., parameter).
        """
        states = class_parameters[..., :-1].reshape(*class_parameters.shape[:-2], -1)
        prediction = self.quantum.build_sequence_model(
            class_parameters.shape[-2]
        ).compute_prediction(np.concatenate([states, shared_parameters], axis=-1))
        probabilities, jacobian = linearize_averaging(
            self.formulas,
            prediction.probabilities,
            prediction.compact_jacobian,
            class_parameters[..., -1:],
            gate,
        )
        state_size = self.quantum.sizes[0]
        return probabilities, np.concatenate(
            [jacobian[..., :state_size], jacobian[..., -1:], jacobian[..., state_size:-1]], -1
        )

    def fix_shared_parameters(self, shared_parameters):
        return replace(self, quantum=self.quantum.fix_shared_parameters(shared_parameters))

    def normalize_parameters(self, class_parameters):
        """Return `class_parameters`, (..., class, parameter), with each state normalised."""
        return np.concatenate(
            [
                self.quantum.normalize_parameters(class_parameters[..., :-1]),
                class_parameters[..., -1:],
            ],
            axis=-1,
        )


def use_more_likely_order(quantum_model: QuantumModel) -> QuantumModel:
    """Return `quantum_model` with a gate that selects the more likely order of each conjunction."""
    formulas = replace(quantum_model.formulas, terms=quantum_model.formulas.terms[[0, 1, 2, 0, 1]])
    return replace(quantum_model, formulas=formulas)


def smooth_mixture(training_data: RatingData, beliefs: BeliefModel, mixture: Mixture) -> Mixture:
    """Replace each class by normal draws, at the noise scale of minimum training deviance."""
    class_parameters = beliefs.normalize_parameters(mixture.local)
    class_parameters = np.repeat(class_parameters, DRAWS_PER_CLASS, axis=0)
    noise = np.random.default_rng(0).standard_normal(class_parameters.shape)
    noise *= np.linalg.norm(class_parameters, axis=1, keepdims=True)
    weights = np.repeat(mixture.weights / DRAWS_PER_CLASS, DRAWS_PER_CLASS)
    candidates = [
        replace(mixture, local=class_parameters + noise_scale * noise, weights=weights)
        for noise_scale in NOISE_SCALES
    ]
    return min(
        candidates,
        key=lambda smoothed_mixture: EStep(training_data, beliefs, smoothed_mixture).deviance,
    )


def build_models(sample: RatingData) -> dict[str, BeliefModel]:
    """Return the belief models to compare, by name."""
    formulas = sample.formulas
    quantum_models = {
        dimension: QuantumModel(formulas, build_parameterization(sample.events, dimension))
        for dimension in (2, 4, 6, 8)
    }
    return {
        **{f"quantum, d = {dimension}": beliefs for dimension, beliefs in quantum_models.items()},
        "quantum, d = 4, larger order": use_more_likely_order(quantum_models[4]),
        "quantum, d = 4, projectors by class": PerClassProjectors(formulas, quantum_models[4]),
        "quantum, d = 4, both": PerClassProjectors(
            formulas, use_more_likely_order(quantum_models[4])
        ),
        "hybrid: quantum, d = 4, with averaging": QuantumWithAveraging(formulas, quantum_models[4]),
        **{baseline.name: baseline(formulas) for baseline in BASELINES},
    }


def compute_fold_deviances(
    training_data: RatingData, test_data: RatingData, fold_index: int
) -> dict[str, np.ndarray]:
    """Fit each model to `training_data`. Return each participant's deviance on `test_data`."""
    unconstrained_fit = fit_unconstrained(
        training_data, 16, 16, np.random.default_rng([SEED, 2, fold_index])
    )
    deviances_by_model = {}
    for name, beliefs in build_models(training_data).items():
        rng = np.random.default_rng([SEED, 3, fold_index])
        mixture = fit_model(training_data, beliefs, unconstrained_fit, rng).mixture
        deviances_by_model[name] = compute_deviances(test_data, beliefs, mixture)
        if name in ("quantum, d = 8", "averaging"):
            smoothed_mixture = smooth_mixture(training_data, beliefs, mixture)
            deviances_by_model[f"{name}, continuous"] = compute_deviances(
                test_data, beliefs, smoothed_mixture
            )
    return deviances_by_model


def main() -> None:
    """Print each model's mean held-out deviance and its difference from averaging."""
    folds = []
    path = Path(os.environ["QCOG_DATA"], "huang2023", "judgments.csv")
    for ratings in read(path, by="Triplet").levels.values():
        sample = RatingData.from_table(ratings, build_link(ratings.scale))
        fold = assign_participant_folds(sample, FOLD_COUNT, SEED)
        for fold_index in range(FOLD_COUNT):
            test_weights = 1.0 * (fold == fold_index)
            folds.append(
                compute_fold_deviances(
                    sample.apply_weights(1 - test_weights),
                    sample.apply_weights(test_weights),
                    fold_index,
                )
            )
    deviances_by_model = {name: np.concatenate([fold[name] for fold in folds]) for name in folds[0]}
    differences = {
        name: values - deviances_by_model["averaging"]
        for name, values in deviances_by_model.items()
    }
    rows = [
        (
            name,
            deviances_by_model[name].mean(),
            difference.mean(),
            difference.std(ddof=1) / np.sqrt(len(difference)),
        )
        for name, difference in differences.items()
    ]
    print(format_table(["model", "held-out deviance", "minus averaging", "SE"], rows, decimals=1))


if __name__ == "__main__":
    main()
