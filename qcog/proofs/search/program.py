"""The terms of known sign that a proof may sum, and the conic program that they define.

The program has one floating-point variable for each monomial. Its primal solutions are moments,
from which models are constructed. Its dual solutions are weights, from which proofs are.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import QQ

from qcog.arrays import BoolArray, FloatArray
from qcog.language.tree import Answers, Question
from qcog.optimize import conic
from qcog.proofs.exact import moments, surds
from qcog.proofs.exact.budget import check_deadline
from qcog.proofs.exact.cases import Fact
from qcog.proofs.exact.certificate import Entries, Entry, Term
from qcog.proofs.exact.moments import ONE, Algebra, Polynomial, Vector, multiply_polynomials
from qcog.proofs.exact.surds import Number

Ratio = tuple[Polynomial, Polynomial]  # a numerator and a denominator

_TOLERANCE = 1e-11
_MAX_MAGNITUDE = 1e15  # of an entry of a solver's iterate


@dataclass(frozen=True)
class Scalar:
    """The constraint `polynomial relation 0`, where polynomial = scale · (expansion of `term`)."""

    polynomial: Polynomial
    relation: str
    term: Term
    scale: Number = QQ.one

    @classmethod
    def from_facts(cls, facts: Sequence[Fact]) -> list[Scalar]:
        """Convert each fact to a scalar of magnitude 1, so that all have the same scale."""
        scalars = []
        for index, fact in enumerate(facts):
            scale = 1 / get_magnitude(fact.polynomial)
            polynomial = moments.scale_terms(scale, fact.polynomial)
            scalars.append(cls(polynomial, fact.relation, Term(facts=(index,)), scale))
        return scalars

    @classmethod
    def from_histories(cls, algebra: Algebra, histories: Iterable[Answers]) -> list[Scalar]:
        """Build P(history) >= 0 for each history, omitting zero and duplicate polynomials."""
        scalars_by_polynomial: dict[object, Scalar] = {}
        for history in histories:
            if polynomial := algebra.get_probability(history):
                term = Term(probabilities=(str(Question(history)),))
                scalars_by_polynomial.setdefault(
                    frozenset(polynomial.items()), cls(polynomial, ">=", term)
                )
        return list(scalars_by_polynomial.values())

    @classmethod
    def from_inner_product(cls, algebra: Algebra, left: Vector, right: Vector) -> Scalar:
        """Build ⟨left, right⟩ == 0, valid if `right` is zero or an equality multiplies it."""
        term = Term(inners=((to_entries(left), to_entries(right)),))
        return cls(algebra.expand_inner_product(left, right), "==", term)

    @property
    def degree(self) -> int:
        """The degree of the polynomial in the moments."""
        return get_degree(self.polynomial)

    def __mul__(self, other: Scalar) -> Scalar:
        relations = (self.relation, other.relation)
        return Scalar(
            multiply_polynomials(self.polynomial, other.polynomial),
            next(relation for relation in ("==", ">=", ">") if relation in relations),
            Term(
                facts=self.term.facts + other.term.facts,
                probabilities=self.term.probabilities + other.term.probabilities,
                minors=self.term.minors + other.term.minors,
                inners=self.term.inners + other.term.inners,
            ),
            self.scale * other.scale,
        )

    def to_term(self, weight: Number, vector: Vector | None = None) -> Term:
        """Build the certificate term weight · polynomial, times ‖vector‖² if `vector` is given."""
        norms = () if vector is None else (to_entries(vector),)
        return replace(self.term, weight=surds.format_number(weight * self.scale), norms=norms)


UNIT = Scalar(ONE, ">", Term())


@dataclass(frozen=True)
class Gram:
    """The matrix multiplier · ⟨vᵢ, vⱼ⟩, which is positive semidefinite in every model."""

    vectors: Sequence[Vector]
    multiplier: Scalar = UNIT

    def expand_entry(self, algebra: Algebra, left: Vector, right: Vector) -> Polynomial:
        """Expand multiplier · ⟨left, right⟩."""
        inner_product, factor = algebra.expand_inner_product(left, right), self.multiplier
        return (
            inner_product
            if factor is UNIT
            else multiply_polynomials(factor.polynomial, inner_product)
        )


def get_degree(*polynomials: Polynomial) -> int:
    """Return the greatest number of moments in one monomial of `polynomials`."""
    return max(map(len, itertools.chain(*polynomials)), default=0)


def get_magnitude(polynomial: Polynomial) -> Number:
    """Return the maximum absolute rational in the coefficients of `polynomial`, or 1 if none."""
    rationals = (surds.get_terms(coefficient).values() for coefficient in polynomial.values())
    return max(map(abs, itertools.chain(*rationals)), default=QQ.one)


def normalize_polynomial(polynomial: Polynomial) -> Polynomial:
    """Divide `polynomial` by its magnitude."""
    return moments.scale_terms(1 / get_magnitude(polynomial), polynomial)


def to_entries(vector: Vector) -> Entries:
    """Convert `vector` to the entries of a certificate, in order of word length."""
    keys = sorted(vector, key=lambda key: (len(key[0]), key))
    return tuple(Entry(surds.format_number(vector[key]), *key) for key in keys)


@dataclass(frozen=True)
class MomentSolution:
    """The solver's status, with the primal and dual solutions of a `MomentProgram`.

    `moments` has shape (monomials,) and `weights` has shape (scalars,). `matrices` holds the dual
    matrix of each Gram matrix.
    """

    status: conic.Status
    value: float
    moments: FloatArray
    weights: FloatArray
    matrices: tuple[FloatArray, ...]


class MomentProgram:
    """Scalars and Gram matrices in shared variables. The constant 1 is the first of each.

    Attributes:
        index: The index of each monomial's variable.
        rows: The coefficients of the scalars, of shape (scalars, monomials).
        is_strict: The mask of the scalars with the relation >, of shape (scalars,).
        is_equality: The mask of the scalars with the relation ==, of shape (scalars,).
        tensors: The coefficients of each Gram matrix, of shape (monomials, vectors, vectors).
    """

    def __init__(
        self, algebra: Algebra, scalars: Iterable[Scalar], grams: Sequence[Gram] = ()
    ) -> None:
        self.algebra, self.grams = algebra, [gram for gram in grams if gram.vectors]
        self.scalars = [UNIT, *scalars]
        entries = [self._expand_gram(gram) for gram in self.grams]
        polynomials = [scalar.polynomial for scalar in self.scalars]
        monomials = itertools.chain(*polynomials, *itertools.chain(*map(dict.values, entries)))
        self.index = {monomial: index for index, monomial in enumerate(dict.fromkeys(monomials))}
        self.rows = np.array([self.to_row(polynomial) for polynomial in polynomials])
        relations = np.array([scalar.relation for scalar in self.scalars])
        self.is_strict, self.is_equality = relations == ">", relations == "=="
        self.tensors = list(map(self._build_tensor, self.grams, entries, strict=True))

    def to_row(self, polynomial: Polynomial) -> FloatArray:
        """Convert `polynomial` to its coefficient vector, of shape (monomials,)."""
        row = np.zeros(len(self.index))
        for monomial, coefficient in polynomial.items():
            row[self.index[monomial]] = float(coefficient)
        return row

    def evaluate_grams(self, moments: FloatArray) -> list[FloatArray]:
        """Evaluate each Gram matrix at `moments`, of shape (monomials,)."""
        return [np.tensordot(moments, tensor, 1) for tensor in self.tensors]

    def maximize_margin(self, *, include_nonstrict: bool = False) -> MomentSolution:
        """Maximize the minimum of the strict scalars, and optionally of the facts with >=."""
        return self._solve_program(self._get_margin_mask(include_nonstrict))

    def maximize_min_eigenvalue(self) -> MomentSolution:
        """Maximize the minimum eigenvalue of the Gram matrices."""
        return self._solve_program(np.arange(len(self.scalars)) == 0, gram_margin=1)

    def maximize_ratio(
        self, numerator: FloatArray, denominator: Polynomial = ONE, *, floor: FloatArray | float = 0
    ) -> MomentSolution:
        """Maximize a linear-fractional objective, with the moments scaled to a denominator of 1.

        `numerator` has shape (monomials,). `floor` bounds the scalars below, with shape (scalars,).
        """
        return self._solve_program(None, objective=numerator, normalizer=denominator, floor=floor)

    def find_interior_point(self) -> MomentSolution:
        """Solve with a zero objective, so that the solver stops inside the feasible set."""
        return self.maximize_ratio(self.to_row({}))

    def find_dual_ray(
        self, costs: FloatArray | float = 0, *, trace: float = 0, include_nonstrict: bool = False
    ) -> MomentSolution:
        """Find minimum-cost weights whose terms sum to 0 and whose margin weights sum to 1.

        The scalars cost `costs`, of shape (scalars,), and the matrices cost `trace` times their
        trace. Without costs the solver stops in the interior of the set of such weights, where
        rounding preserves feasibility.
        """
        mask = self._get_margin_mask(include_nonstrict)
        return self._solve_program(mask, normalizer=None, floor=-costs, gram_offset=trace)

    def build_constraints(
        self,
        margin_mask: BoolArray | None = None,
        floor: FloatArray | float = 0,
        gram_margin: float = 0,
        gram_offset: float = 0,
    ) -> list[conic.Constraint]:
        """Build scalars >= floor + m·margin_mask and Grams ⪰ (m·gram_margin - gram_offset)·I.

        The variables are the moments and then the margin m. Both arrays have shape (scalars,).
        """
        zeros = np.zeros(len(self.rows))
        rows = np.column_stack([self.rows, -1.0 * (zeros if margin_mask is None else margin_mask)])
        is_inequality = ~self.is_equality
        constraints = [
            conic.build_nonnegative_cone(rows[is_inequality], -(zeros + floor)[is_inequality]),
            conic.build_zero_cone(rows[self.is_equality]),
        ]
        for tensor in self.tensors:
            identity = np.eye(tensor.shape[1])
            coefficients = np.concatenate([tensor, [-gram_margin * identity]])
            constraints.append(conic.build_semidefinite_cone(coefficients, gram_offset * identity))
        return constraints

    def _get_margin_mask(self, include_nonstrict: bool) -> BoolArray:
        """Return the mask, (scalars,), of the scalars that the margin bounds below."""
        is_fact = np.array([bool(scalar.term.facts) for scalar in self.scalars])
        return np.asarray(self.is_strict | (is_fact & ~self.is_equality & include_nonstrict))

    def _solve_program(
        self,
        margin_mask: BoolArray | None,
        *,
        objective: FloatArray | None = None,
        normalizer: Polynomial | None = ONE,
        floor: FloatArray | float = 0,
        gram_margin: float = 0,
        gram_offset: float = 0,
    ) -> MomentSolution:
        """Maximize objective @ moments + m, subject to normalizer == 1 and `build_constraints`.

        `objective` has shape (monomials,); `margin_mask` and `floor` have shape (scalars,).
        """
        equalities = np.zeros((2, len(self.index) + 1))
        equalities[0, :-1] = self.to_row(normalizer or {})
        equalities[1, -1] = margin_mask is None  # without a margin, m is fixed at 0
        is_used = equalities.any(axis=1)
        cost = np.append(np.zeros(len(self.index)) if objective is None else -objective, -1.0)
        constraints = [
            conic.build_zero_cone(equalities[is_used], np.array([-1, 0])[is_used]),
            *self.build_constraints(margin_mask, floor, gram_margin, gram_offset),
        ]
        solution = minimize_within_budget(cost, constraints, _TOLERANCE)
        _, inequality_duals, equality_duals, *matrices = map(_clip_iterate, solution.duals)
        weights = np.zeros(len(self.rows))
        weights[~self.is_equality], weights[self.is_equality] = inequality_duals, equality_duals
        variables = _clip_iterate(solution.x)
        value = float(-cost @ variables)
        if objective is None and normalizer is not None and solution.status != "infeasible":
            weights[0] -= value
        return MomentSolution(solution.status, value, variables[:-1], weights, tuple(matrices))

    def _expand_gram(self, gram: Gram) -> dict[tuple[int, int], Polynomial]:
        """Expand the upper triangle: entry (i, j) is multiplier · ⟨v, w⟩ for vectors i and j."""
        pairs = itertools.combinations_with_replacement(enumerate(gram.vectors), 2)
        return {(i, j): gram.expand_entry(self.algebra, v, w) for (i, v), (j, w) in pairs}

    def _build_tensor(self, gram: Gram, entries: dict[tuple[int, int], Polynomial]) -> FloatArray:
        """Build T of shape (monomials, vectors, vectors), with entry (i, j) = Σₖ T[k, i, j]·xₖ."""
        tensor = np.zeros((len(self.index), len(gram.vectors), len(gram.vectors)))
        for (i, j), polynomial in entries.items():
            for monomial, coefficient in polynomial.items():
                k = self.index[monomial]
                tensor[k, i, j] = tensor[k, j, i] = float(coefficient)
        return tensor


def minimize_within_budget(
    cost: FloatArray, constraints: Sequence[conic.Constraint], tolerance: float = 1e-9
) -> conic.Solution:
    """Minimize cost @ x, for `cost` of shape (variables,), or raise at the CPU time limit."""
    timeout = check_deadline()
    solution = conic.solve_program(cost, constraints, tolerance=tolerance, cpu_timeout=timeout)
    check_deadline()  # an interrupted solve must not be mistaken for a numerical failure
    return solution


def _clip_iterate(iterate: FloatArray) -> FloatArray:
    """Clip a diverged iterate, of any shape, so that it cannot overflow in later steps."""
    if np.abs(iterate).max(initial=0) < _MAX_MAGNITUDE:
        return iterate
    return np.clip(np.nan_to_num(iterate), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
