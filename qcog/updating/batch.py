"""Projectors for a table of updates: one for each participant, and one for each group's means."""

from dataclasses import dataclass, replace
from textwrap import indent
from typing import Any, ClassVar

import numpy as np
import pandas as pd
lazy from qutip import Qobj

from qcog import display
from qcog.arrays import ComplexArray, FloatArray
from qcog.constraints.statistics import compute_nan_mean
from qcog.errors import InputError
from qcog.results import ExitStatus, Result, concatenate_tables, concatenate_tables_by_stem
from qcog.tables.data import Updates, UpdateSummary
from qcog.tables.names import DEFAULT_LEVEL
from qcog.updating import bounds
from qcog.updating.phases import solve_phases
from qcog.updating.request import InfeasibleError, ProjectorRequest, ReverseConditional
from qcog.updating.result import EvidenceProjector, split_complex
from qcog.updating.rules import is_bayesian
from qcog.updating.solve import try_construction

BAYESIAN, QUANTUM_ONLY, NEITHER, UNKNOWN = "Bayesian", "quantum only", "neither", "unknown"
MAX_DETAILED_GROUPS = 2  # with more, the summary prints one line for each group's means


@dataclass(frozen=True, eq=False)
class ParticipantProjectors:
    """The projectors of one group, with a row of `table` for each participant.

    `priors` has shape (participant, hypothesis), and `bases` (participant, hypothesis, rank).
    The unused columns of a basis are zero.
    """

    hypotheses: tuple[str, ...]
    table: pd.DataFrame
    priors: FloatArray
    bases: ComplexArray

    def build_basis_table(self) -> pd.DataFrame:
        """Build the long table of the vectors v of each projector F = Σ vv†."""
        vectors = self.bases.mT
        is_used = np.broadcast_to(vectors.any(axis=2, keepdims=True), vectors.shape)
        participant, vector, hypothesis = np.nonzero(is_used)
        columns = {
            "participant": self.table["participant"].to_numpy()[participant],
            "vector": vector + 1,
            "hypothesis": np.array(self.hypotheses)[hypothesis],
        }
        entries = vectors[is_used]
        return pd.DataFrame(columns).assign(real=entries.real, imaginary=entries.imag)


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectorCensus(Result):
    """Projectors for a table of updates. `members` and `means` are keyed by group.

    A participant is Bayesian if some likelihoods reproduce every reported probability, quantum
    only if no likelihoods do but a projector does, and otherwise neither.
    """

    kind: ClassVar[str] = "projector-census"

    members: dict[str, ParticipantProjectors]
    means: dict[str, EvidenceProjector]

    @property
    def people(self) -> pd.DataFrame:
        """A row per participant: the class, the limits of both rules, and the projector's rank."""
        if not self.members:
            return pd.DataFrame(columns=["group", "participant", "class"])
        tables = {group: members.table for group, members in self.members.items()}
        return concatenate_tables(tables, "group")

    @property
    def counts(self) -> pd.DataFrame:
        """The number of participants in each class, and with a lifted zero prior, by group."""
        tables = {group: members.table for group, members in self.members.items()}
        has_unknown = any((table["class"] == UNKNOWN).any() for table in tables.values())
        classes = [BAYESIAN, QUANTUM_ONLY, NEITHER] + [UNKNOWN] * has_unknown
        return pd.DataFrame(
            {"group": group, "people": len(table)}
            | {name: int((table["class"] == name).sum()) for name in classes}
            | {"lifted a zero": int((table["lifted_zeros"] > 0).sum())}
            for group, table in tables.items()
        )

    def state(self, participant: object, *, group: str | None = None) -> Qobj:
        """Return one participant's prior belief, as a ket."""
        members, row = self._find_participant(participant, group)
        return Qobj(np.sqrt(members.priors[row]))

    def projector(self, participant: object, *, group: str | None = None) -> Qobj | None:
        """Return one participant's evidence projector, or None if they have none."""
        members, row = self._find_participant(participant, group)
        basis = members.bases[row]
        return Qobj(basis @ basis.conj().T, isherm=True) if basis.any() else None

    @property
    def exit_status(self) -> ExitStatus:
        """Success if participants were classified, and otherwise the maximum status of `means`."""
        statuses = [result.exit_status for result in self.means.values()]
        return ExitStatus.DONE if self.members else max(statuses)

    def __str__(self) -> str:
        blocks, is_detailed = [], len(self.means) <= MAX_DETAILED_GROUPS
        if self.members:
            counts = self.counts
            participant_total, *class_totals, (_, lifted_total) = (
                counts.drop(columns="group").sum().items()
            )
            classes = ", ".join(
                f"{participant_count:,} {name}" for name, participant_count in class_totals
            )
            table = display.format_table(list(counts.columns), counts.itertuples(index=False))
            blocks.append(
                f"Of {display.format_count(participant_total[1], 'update')}: {classes}. "
                f"{lifted_total:,} lifted a prior of zero." + f"\n{table}" * (len(counts) > 1)
            )
        for group, result in self.means.items():
            suffix = "" if group == DEFAULT_LEVEL else f" of {display.to_single_line(group)}"
            body = f"\n{indent(str(result), '  ')}" if is_detailed else f" {result.headline}"
            blocks.append(f"The means{suffix}:{body}")
        return ("\n\n" if is_detailed else "\n").join(blocks)

    def document(self) -> dict[str, Any]:
        """Return the class counts, each group's means and each participant, as `--json` does."""
        means = [{"group": group, **result.document()} for group, result in self.means.items()]
        participants = []
        for group, members in self.members.items():
            bases = split_complex(members.bases.mT).tolist()
            for row, basis in zip(members.table.to_dict("records"), bases, strict=True):
                low, high = row.pop("evidence_low"), row.pop("evidence_high")
                row |= {"evidence_range": [low, high] if high > 0 else None}
                participants.append({"group": group, **row, "basis": basis[: row["rank"]]})
        document = {"counts": self.counts.to_dict("records"), "means": means}
        return (means[0] if len(means) == 1 else {}) | document | {"people": participants}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables of the participants, then those of the means, prefixed `mean_`."""
        tables = {}
        if self.members:
            bases = {group: members.build_basis_table() for group, members in self.members.items()}
            tables = {"people": self.people, "counts": self.counts}
            tables["bases"] = concatenate_tables(bases, "group")
        by_group = {group: result.tables() for group, result in self.means.items()}
        mean_tables = concatenate_tables_by_stem(by_group, "group")
        return tables | {f"mean_{stem}": table for stem, table in mean_tables.items()}

    def formulas(self) -> tuple[str, ...]:
        """Return the state and the projector of the means in LaTeX, if there is one group."""
        return next(iter(self.means.values())).formulas() if len(self.means) == 1 else ()

    def methods(self) -> str:
        """Return the methods paragraph."""
        classification = (
            "Each update was called Bayesian if some likelihoods reproduce everything that the "
            "person reported, and quantum only if none do but an orthogonal projector acting on "
            "the square roots of the prior does. "
        )
        return (classification if self.members else "") + " ".join(
            f"The mean ratings{f' of {group}' * (group != DEFAULT_LEVEL)} were analysed as one "
            "update. " + result.methods()
            for group, result in self.means.items()
        )

    def _find_participant(
        self, participant: object, group: str | None
    ) -> tuple[ParticipantProjectors, int]:
        """Return the group and the row index of `participant`, which must be unique."""
        matches = [
            (name, int(row))
            for name, members in self.members.items()
            for row in np.flatnonzero(members.table["participant"] == str(participant))
            if group is None or name == str(group)
        ]
        if not matches:
            raise InputError(f"No participant {participant!r} gave a prior and a posterior here.")
        if len(matches) > 1:
            groups = display.format_list([name for name, _ in matches])
            raise InputError(f"Participant {participant!r} is in {groups}. Name one with group=.")
        return self.members[matches[0][0]], matches[0][1]


def build_mean_request(
    table: Updates | UpdateSummary, constraints: dict[str, Any]
) -> ProjectorRequest:
    """Build the request of the means, each taken over the participants who gave that rating.

    `constraints` holds fields of `ProjectorRequest`, which replace any reported values.
    """
    if isinstance(table, UpdateSummary):
        missing_value = np.array(np.nan)
        means = [table.prior.proportions, table.posterior.proportions, missing_value, missing_value]
    else:
        beliefs = table.prior_proportions, table.posterior_proportions
        ratings = *beliefs, table.evidence_proportions, table.reverse_proportions
        means = list(map(compute_nan_mean, ratings))
    return _build_request(table.hypotheses, means, constraints)


def solve_batch(
    updates: Updates, constraints: dict[str, Any], rng: np.random.Generator | None = None
) -> ParticipantProjectors:
    """Classify every participant with a prior and a posterior, and construct their projectors."""
    updates = updates if updates.is_paired.all() else updates.select_rows(updates.is_paired)
    prior, posterior = updates.prior_proportions, updates.posterior_proportions
    reported_evidence, reverse_conditionals = (
        updates.evidence_proportions,
        updates.reverse_proportions,
    )
    if "evidence" in constraints:
        reported_evidence = np.full(len(prior), constraints["evidence"])
    if "reverse" in constraints:
        reverse_conditionals = np.full(prior.shape, np.nan)
        reverse_conditionals[:, constraints["reverse"].index] = constraints["reverse"].probability

    low, high = bounds.compute_evidence_range(prior, posterior)
    evidence = np.where(np.isnan(reported_evidence), high, reported_evidence)
    is_feasible, lengths = (
        bounds.is_within(evidence, low, high),
        np.sqrt(prior) * np.sqrt(posterior),
    )
    max_rank = constraints.get("rank", 1 + np.isfinite(reverse_conditionals).any())
    bases = np.zeros((*prior.shape, max_rank), np.complex128)
    amplitudes = bounds.compute_amplitude(lengths, evidence)
    bases[..., 0] = np.sqrt(posterior) * solve_phases(lengths, amplitudes)

    # The vectorised closed form covers rank one. The other participants are solved individually.
    reasons, is_undecided = np.full(len(prior), None), np.zeros(len(prior), dtype=bool)
    is_constrained = bool(constraints["real"] or rng or constraints.get("rank", 1) > 1)
    for row in np.flatnonzero(
        ~is_feasible | np.isfinite(reverse_conditionals).any(axis=1) | is_constrained
    ):
        ratings = [prior[row], posterior[row], reported_evidence[row], reverse_conditionals[row]]
        outcome = try_construction(_build_request(updates.hypotheses, ratings, constraints), rng)
        bases[row] = 0
        if isinstance(outcome, InfeasibleError):
            is_feasible[row], reasons[row] = False, str(outcome)
            is_undecided[row] = not outcome.is_decided
        else:
            bases[row, :, : outcome.shape[1]] = outcome

    is_bayesian_update = is_bayesian(prior, posterior, reported_evidence, reverse_conditionals)
    classes = np.select(
        [is_bayesian_update, is_feasible, is_undecided], [BAYESIAN, QUANTUM_ONLY, UNKNOWN], NEITHER
    )
    attained_evidence = np.abs(np.sum(np.sqrt(prior) * bases[..., 0], axis=1)) ** 2
    table = {
        "participant": updates.participants,
        "class": classes,
        "bayesian": is_bayesian_update,
        "feasible": is_feasible,
        "lifted_zeros": bounds.is_lifted(prior, posterior).sum(axis=1),
        "bayes_limit": bounds.compute_bayes_limit(prior, posterior),
        "evidence_low": np.where(high > 0, low, np.nan),
        "evidence_high": np.where(high > 0, high, np.nan),
        "evidence": np.where(is_feasible, np.minimum(attained_evidence, 1.0), np.nan),
        "rank": bases.any(axis=1).sum(axis=1),
        "reason": reasons,
    }
    return ParticipantProjectors(updates.hypotheses, pd.DataFrame(table), prior, bases)


def _build_request(
    names: tuple[str, ...], ratings: list[FloatArray], constraints: dict[str, Any]
) -> ProjectorRequest:
    """Build a request from a prior, a posterior, P(evidence) and the reverse conditionals.

    P(evidence) is a scalar, and the others have shape (hypothesis,), with NaN where unreported.
    Of several reverse conditionals, the one with the largest posterior - prior is imposed.
    """
    prior, posterior, evidence, reverse = ratings
    request = ProjectorRequest(hypotheses=names, prior=prior, posterior=posterior, **constraints)
    if request.evidence is None and np.isfinite(evidence):
        request = replace(request, evidence=float(evidence))
    if request.reverse is None and np.isfinite(reverse).any():
        index = int(np.argmax(np.where(np.isfinite(reverse), posterior - prior, -np.inf)))
        request = replace(request, reverse=ReverseConditional(index, float(reverse[index])))
    return request
