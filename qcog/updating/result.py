"""The result of one request: a projector or why none exists, and the classical verdicts."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd
lazy from qutip import Qobj
lazy from sympy import Matrix, latex

from qcog import display
from qcog.arrays import ComplexArray, FloatArray
from qcog.quantum.validation import TensorDims, create_qobj
from qcog.results import ExitStatus, Result
from qcog.updating.bounds import compute_bayes_limit
from qcog.updating.request import ProjectorRequest
from qcog.updating.rules import RuleVerdict
lazy from qcog.updating.radicals import parse_matrix

MAX_PRINTED_DIMENSION = 10  # the summary prints a larger projector's size only


@dataclass(frozen=True)
class ExactForm:
    """A solution in sympy's syntax, and the checked steps that prove it."""

    evidence_range: tuple[str, str] | None
    proof: tuple[str, ...]
    evidence: str | None = None
    state: tuple[str, ...] = ()
    projector: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class EvidenceProjector(Result):
    """Whether Lüders' rule can make an update, and with which projector.

    `state` and `projector` are QuTiP objects. The projector is VV† for the orthonormal columns V
    of `basis`, and the state is TT† for T = `factor`, which has one column if the state is pure.
    """

    kind: ClassVar[str] = "projector"

    request: ProjectorRequest
    factor: ComplexArray
    evidence_range: tuple[float, float] | None
    rivals: tuple[RuleVerdict, ...]
    basis: ComplexArray | None = None
    reason: str | None = None
    decided: bool = True
    remedies: tuple[str, ...] = ()
    exact: ExactForm | None = None
    dims: TensorDims = None

    @property
    def feasible(self) -> bool:
        """Whether a projector was found."""
        return self.basis is not None

    def __bool__(self) -> bool:
        return self.feasible

    @property
    def bayesian(self) -> bool:
        """Whether Bayes' rule reproduces the update and satisfies every requested constraint."""
        return self.rivals[0].fits

    @property
    def bayes_limit(self) -> float:
        """The largest P(evidence) with which Bayes' rule gives this posterior."""
        return float(compute_bayes_limit(self.request.prior, self.request.posterior))

    @property
    def rank(self) -> int | None:
        """The projector's rank."""
        return None if self.basis is None else self.basis.shape[1]

    @property
    def evidence(self) -> float | None:
        """P(evidence) under the projector."""
        return None if self.basis is None else min(float(self._joint_probabilities.sum()), 1.0)

    @property
    def error(self) -> float | None:
        """The maximum absolute error of the posterior, P(evidence) and reverse conditional."""
        if self.basis is None:
            return None
        request, evidence = self.request, self._joint_probabilities.sum()
        errors = [np.abs(self._joint_probabilities / evidence - request.posterior).max()]
        if request.evidence is not None:
            errors.append(abs(evidence - request.evidence))
        if request.reverse:
            conditional = np.sum(np.abs(self.basis[request.reverse.index]) ** 2)
            errors.append(abs(conditional - request.reverse.probability))
        return float(max(errors))

    @cached_property
    def matrix(self) -> ComplexArray | None:
        """The projector as an array."""
        return None if self.basis is None else self.basis @ self.basis.conj().T

    @property
    def state(self) -> Qobj:
        """The prior belief, as a ket or a density matrix."""
        return create_qobj(self._state_array, self.dims)

    @property
    def projector(self) -> Qobj | None:
        """The evidence projector."""
        return None if self.matrix is None else create_qobj(self.matrix, self.dims, isherm=True)

    @property
    def exact_state(self) -> Matrix | None:
        """The prior belief as a sympy matrix, if an exact solution was requested and exists."""
        exact = self.exact
        return parse_matrix([[entry] for entry in exact.state]) if exact and exact.state else None

    @property
    def exact_projector(self) -> Matrix | None:
        """The projector as a sympy matrix, if an exact solution was requested and exists."""
        return parse_matrix(self.exact.projector) if self.exact and self.exact.projector else None

    @property
    def exit_status(self) -> ExitStatus:
        """Success if a projector exists, and otherwise whether that was decided."""
        if self.feasible:
            return ExitStatus.DONE
        return ExitStatus.NEGATIVE if self.decided else ExitStatus.UNKNOWN

    @property
    def headline(self) -> str:
        """The verdict in one line."""
        if self.basis is None:
            return f"{'infeasible' if self.decided else 'unknown'}   {self.reason}"
        field = "complex" if self.basis.imag.any() else "real"
        line = f"A {field} projector of rank {self.rank} gives this update"
        line += f" with P(evidence) = {self.evidence:.6g}"
        if reverse := self.request.reverse:
            name = self.request.hypotheses[reverse.index]
            line += f" and P(evidence | {name}) = {reverse.probability:.6g}"
        return f"feasible   {line}."

    def __str__(self) -> str:
        lines = [self.headline, *(f"  {remedy}" for remedy in self.remedies)]
        if self.evidence_range and self.feasible:
            low, high = self.evidence_range
            interval = f"from {low:.6g} to {high:.6g}" if low else f"above 0, up to {high:.6g}"
            lines.append(f"  Projectors give this posterior with P(evidence) {interval}.")
        for verdict in self.rivals:
            phrase = "could have done it," if verdict.fits else "could not:"
            lines.append(f"  {verdict.rule.capitalize()} {phrase} {verdict.detail}.")
        if self.exact:
            lines += ["", "  Proof:", *(f"    {step}" for step in self.exact.proof)]
            if self.exact.evidence:
                lines.append(f"  P(evidence) = {self.exact.evidence}.")
        if self.matrix is not None:
            lines += ["", self._format_projector(self.matrix)]
        return "\n".join(lines)

    def document(self) -> dict[str, Any]:
        """Return the verdict, the request and any projector, as `--json` does."""
        request = self.request
        document: dict[str, Any] = {
            "feasible": self.feasible if self.decided else None,
            "evidence_range": self.evidence_range,
            "hypotheses": request.hypotheses,
            "prior": request.prior,
            "posterior": request.posterior,
            "bayes": {"feasible": self.bayesian, "evidence_limit": self.bayes_limit},
            "rivals": [asdict(verdict) for verdict in self.rivals],
        }
        if self.matrix is None:
            document |= {"reason": self.reason, "remedies": self.remedies}
        else:
            document |= {"evidence": self.evidence, "rank": self.rank, "error": self.error}
            document["state"] = split_complex(self._state_array)
            document["projector"] = split_complex(self.matrix)
        if self.exact:
            document |= {name: value for name, value in asdict(self.exact).items() if value}
        return document

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables `update`, `rivals` and, if one exists, `projector`."""
        request = self.request
        beliefs = {"prior": request.prior, "posterior": request.posterior}
        tables = {
            "update": pd.DataFrame({"hypothesis": request.hypotheses, **beliefs}),
            "rivals": pd.DataFrame(map(asdict, self.rivals)),
        }
        if self.matrix is not None:
            tables["projector"] = build_matrix_table(self.matrix, self.dimensions)
            if self.exact:
                tables["projector"]["exact"] = np.array(self.exact.projector, dtype=object).ravel()
        return tables

    def formulas(self) -> tuple[str, ...]:
        """Return the state and the projector in LaTeX, up to `MAX_PRINTED_DIMENSION` rows."""
        if self.matrix is None or len(self.matrix) > MAX_PRINTED_DIMENSION:
            return ()
        if self.exact and self.exact.projector:
            state, projector = map(latex, (self.exact_state, self.exact_projector))
        else:
            state, projector = _format_latex(self._state_array), _format_latex(self.matrix)
        name = r"\psi" if self._state_array.ndim == 1 else r"\rho"
        return (rf"{name} = {state}, \quad F = {projector}",)

    def methods(self) -> str:
        """Return the methods paragraph."""
        state = "a density matrix" if self.factor.shape[1] > 1 else "the square roots of the prior"
        return (
            f"Beliefs in {len(self.request.hypotheses)} hypotheses were represented by {state}, "
            "and evidence by a projector that acts by Lüders' rule (Basieva et al., 2017). "
            f"{self.headline.split(maxsplit=1)[1]} Bayes' rule could "
            f"{'also' if self.bayesian else 'not'} have made the update. A projector that fits one "
            "update is seldom unique, so its existence is not evidence for the quantum model."
        )

    @property
    def dimensions(self) -> list[str]:
        """The name of each dimension: its hypothesis, numbered where that has several."""
        names, ranks = self.request.hypotheses, self.request.hypothesis_ranks
        return [
            name if rank == 1 else f"{name} ({index + 1})"
            for name, rank in zip(names, ranks or [1] * len(names), strict=True)
            for index in range(rank)
        ]

    @property
    def _state_array(self) -> ComplexArray:
        is_pure = self.factor.shape[1] == 1
        return self.factor[:, 0] if is_pure else self.factor @ self.factor.conj().T

    @cached_property
    def _joint_probabilities(self) -> FloatArray:
        """P(evidence then hypothesis), of shape (hypothesis,)."""
        assert self.basis is not None
        image = self.basis @ (self.basis.conj().T @ self.factor)
        ranks = np.array(self.request.hypothesis_ranks or [1] * len(image))
        return np.add.reduceat(np.sum(np.abs(image) ** 2, axis=1), ranks.cumsum() - ranks)

    def _format_projector(self, matrix: ComplexArray) -> str:
        """Format `matrix`, (n, n), as a table, or return a message if it is too large to print."""
        names, exact = self.dimensions, self.exact
        if exact and sum(max(map(len, row)) for row in exact.projector) <= 130:
            entries: Any = exact.projector
        elif exact:
            return "  The exact entries are long: --json prints them, and --out saves them."
        elif matrix.imag.any() and len(names) <= MAX_PRINTED_DIMENSION / 2:
            entries = [[f"{entry.real:z.3f}{entry.imag:+z.3f}i" for entry in row] for row in matrix]
        elif not matrix.imag.any() and len(names) <= MAX_PRINTED_DIMENSION:
            entries = matrix.real.tolist()
        else:
            return f"  The projector has {len(names):,} rows: --json prints it, and --out saves it."
        rows = [[name, *row] for name, row in zip(names, entries, strict=True)]
        return display.format_table(["projector", *names], rows)


def split_complex(entries: ComplexArray) -> FloatArray:
    """Return the real and imaginary parts of `entries`, (...), as an array of shape (..., 2)."""
    return np.stack([entries.real, entries.imag], axis=-1) + 0.0


def _format_latex(matrix: ComplexArray) -> str:
    """Format a matrix, (n, n), or a vector, (n,), as a column, in LaTeX to two decimals."""
    template = "{0.real:z.2f}{0.imag:+z.2f}i" if matrix.imag.any() else "{0.real:z.2f}"
    rows = (" & ".join(map(template.format, row)) for row in matrix.reshape(len(matrix), -1))
    return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}"


def build_matrix_table(matrix: ComplexArray, names: list[str]) -> pd.DataFrame:
    """Build the long table of `matrix`, (n, n), with a row for each entry."""
    indices = {"row": np.repeat(names, len(names)), "column": np.tile(names, len(names))}
    return pd.DataFrame({**indices, "real": matrix.real.ravel(), "imaginary": matrix.imag.ravel()})
