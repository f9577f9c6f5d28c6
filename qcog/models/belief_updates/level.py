"""The stored fit of one table of updates: its rules' scores, groups' states and predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qcog.arrays import BoolArray, FloatArray
from qcog.errors import InputError
from qcog.models.belief_updates import data
from qcog.models.belief_updates.fitting import RuleScore, select_projector
from qcog.models.belief_updates.rules import Lueders, Prediction, Rule, build_classical_rules
from qcog.models.population.results import Group
from qcog.updating import mixed
from qcog.updating.rules import ShaferGroup

MIN_STANDARD_ERRORS = 2  # by which one rule's loss must be lower for it to be called better


@dataclass(frozen=True, kw_only=True, eq=False)
class UpdateGroup(Group):
    """A group's state ρ = mean ψψᵀ, where ψ = √prior is non-negative by convention.

    `purity_estimate` is tr ρ², the mean squared overlap of two priors. `purity_unbiased` omits the
    overlap of each prior with itself.
    """

    people: int
    purity_estimate: float
    purity_unbiased: float | None

    def document(self) -> dict[str, Any]:
        """Return this group's entry of `groups` in the JSON."""
        purity = {"purity_estimate": self.purity_estimate, "purity_unbiased": self.purity_unbiased}
        return super().document() | {"hypotheses": self.basis, "people": self.people} | purity


@dataclass(frozen=True, kw_only=True, eq=False)
class UpdatesLevel:
    """`participants`, `row_groups`, `priors` and `posteriors` have a row for each prior."""

    name: str
    hypotheses: tuple[str, ...]
    participants: tuple[str, ...]
    row_groups: tuple[str, ...]
    priors: FloatArray
    posteriors: FloatArray
    groups: tuple[UpdateGroup, ...]
    scores: tuple[RuleScore, ...]
    uses_likelihood: bool
    real: bool
    shafer: ShaferGroup | None
    evidence_reported: bool
    nested_loss: float | None
    nested_converged: bool = True

    @cached_property
    def best(self) -> RuleScore:
        """The score of the projector of the selected rank."""
        return select_projector(self.scores)

    @property
    def baseline(self) -> RuleScore:
        """The score of the classical rule with the lowest held-out loss."""
        return min(
            (score for score in self.scores if not score.rank), key=lambda score: score.mean_loss
        )

    @property
    def winner(self) -> str:
        """ "quantum" or "classical" if that rule has a significantly lower loss, or else "tie"."""
        if self.best.exceeds_baseline(self.baseline, standard_errors=MIN_STANDARD_ERRORS):
            return "classical"
        is_better = self.baseline.exceeds_baseline(self.best, standard_errors=MIN_STANDARD_ERRORS)
        return "quantum" if is_better else "tie"

    @property
    def unconverged_rules(self) -> list[str]:
        """The names of the rules whose fit to all data, or to a fold, did not converge."""
        names = [score.name for score in self.scores if not score.converged]
        return names if self.nested_converged else [*names, "the nested choice of rank"]

    @property
    def converged(self) -> bool:
        """Whether every rule's fits to all data and to the folds converged."""
        return not self.unconverged_rules

    @property
    def loss_name(self) -> str:
        """The name of the loss that the rules minimized."""
        return "deviance" if self.uses_likelihood else "squared error"

    @property
    def evidence_identified(self) -> bool:
        """Whether P(evidence) is identified. At rank 1 that requires reports of it."""
        return self.best.rank != 1 or self.evidence_reported

    @property
    def has_posterior(self) -> BoolArray:
        """A mask, (row,), of the rows with a reported posterior."""
        return np.asarray(np.isfinite(self.posteriors[:, 0]))

    def get_score(self, model: str | None = None) -> RuleScore:
        """Return the score of the rule called `model`, by default of the selected projector."""
        scores_by_name = {score.name.casefold(): score for score in self.scores}
        if model is not None and str(model).casefold() not in scores_by_name:
            names = "; ".join(score.name for score in self.scores)
            raise InputError(f"model must be one of: {names}. Found {model!r}.")
        return self.best if model is None else scores_by_name[str(model).casefold()]

    def get_row_mask(self, group: str | None) -> BoolArray:
        """Return a mask, (row,), of the rows of `group`, or of all rows if it is None."""
        return np.array([group in (None, row_group) for row_group in self.row_groups])

    def get_noise_parameters(self, score: RuleScore) -> tuple[float, float] | None:
        """Return the precision κ and the lapse rate ε, if the rules were fitted by likelihood."""
        values = score.optimum.loss_values
        return (float(np.exp(values[0])), float(values[1])) if self.uses_likelihood else None

    def get_estimates(self, score: RuleScore) -> dict[str, FloatArray]:
        """Return a rule's identified parameters, each of shape (1,) or (hypothesis,)."""
        rule = self._rules[score.name]
        estimates = rule.get_estimates(score.optimum.rule_values)
        if noise := self.get_noise_parameters(score):
            estimates["kappa"] = np.array(noise[:1])
            if not rule.absorbs_lapses:
                estimates["lapse"] = np.array(noise[1:])
        return estimates

    def predict_updates(self, priors: FloatArray, score: RuleScore) -> Prediction:
        """Apply a fitted rule to `priors`, of shape (update, hypothesis)."""
        return self._rules[score.name].predict_updates(score.optimum.rule_values, priors)[0]

    def compute_zero_proportions(self, group: str | None = None) -> dict[str, float | None]:
        """Return the observed and the predicted proportion of posterior ratings that round to 0."""
        row_mask, observed, predicted = self.get_row_mask(group) & self.has_posterior, None, None
        if row_mask.any():
            observed = float(np.mean(data.round_to_points(self.posteriors[row_mask]) == 0))
            if noise := self.get_noise_parameters(self.best):
                posteriors = self.predict_updates(self.priors[row_mask], self.best).posteriors
                concentrations = data.compute_concentrations(posteriors, *noise)
                predicted = data.predict_zero_proportion(concentrations)
        return {"observed": observed, "predicted": predicted}

    def compute_means(self, group: UpdateGroup) -> dict[str, FloatArray]:
        """Return mean posteriors, (hypothesis,): observed, predicted, and the diagonal of FρF.

        F is the evidence projector and ρ is the state of `group`.
        """
        row_mask = self.get_row_mask(group.group)
        states, posteriors = (
            np.sqrt(self.priors[row_mask]),
            self.posteriors[row_mask & self.has_posterior],
        )
        weights = np.full(len(states), 1 / len(states))
        group_update = mixed.update_group(states + 0j, group.projector_arrays["evidence"], weights)
        predicted_mean = self.predict_updates(self.priors[row_mask], self.best).posteriors.mean(
            axis=0
        )
        observed_entry = {"observed_mean": posteriors.mean(axis=0)} if len(posteriors) else {}
        return {
            **observed_entry,
            "predicted_mean": predicted_mean,
            "evidence_weighted_mean": group_update.pooled,
        }

    def build_comparison(self) -> list[dict[str, Any]]:
        """Return a row per rule. `excess` is its held-out loss minus the selected projector's."""
        rows = []
        for score in self.scores:
            excess = score.compare_losses(self.best)
            row = {"model": score.name, "k": score.parameter_count}
            row |= {"fitted": score.optimum.mean_loss, "heldout": score.mean_loss}
            row |= {"excess": excess.value, "se": excess.standard_error}
            rows.append(row | {"chosen": score is self.best})
        return rows

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        projectors = (Lueders(score.rank, self.real) for score in self.scores if score.rank)
        rules: list[Rule] = [*build_classical_rules(self.shafer), *projectors]
        return {rule.name: rule for rule in rules}
