"""Local searches for models, where the linear relaxation does not yield one.

Facts with products are handled by sequential linear programming on the moments.

Under `commute`, rounding a model's matrices would break the commutation. The qubit search puts
events that must commute on different qubits, so that the angles of their rays and the state can be
optimized in floating point and then rounded independently.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import QQ
lazy import networkx as nx
lazy from scipy.optimize import minimize

from qcog.arrays import FloatArray
from qcog.optimize import conic
from qcog.proofs.exact import surds
from qcog.proofs.exact.budget import check_deadline
from qcog.proofs.exact.cases import Fact
from qcog.proofs.exact.certificate import Model
from qcog.proofs.exact.moments import ONE, Polynomial, Word, collect_terms, scale_terms
from qcog.proofs.exact.surds import Number
from qcog.proofs.search import construction, rounding
from qcog.proofs.search.construction import ModelBatch
from qcog.proofs.search.program import Ratio, Scalar, get_degree, minimize_within_budget
from qcog.proofs.search.relaxation import Relaxation, SearchSpace

_START_COUNT = 6
_MAX_ITERATIONS = 40  # of sequential linear programming
_PENALTY_WEIGHT = 30  # on the maximum violation of a fact, against an objective of about 1
_DENOMINATOR_FLOOR = 1e-4  # keeps denominators positive while a ratio is maximized
_MAX_QUBITS = 3
_INTEGER_SCALES = (2, 3, 5, 10, 30, 100, 1_000, 10_000)  # the norms of rounded integer vectors
_DIFFERENCE_STEP = 1e-7


@dataclass(frozen=True)
class LocalMaximum:
    """The last iterate of a local search.

    Attributes:
        value: The objective at `moments`.
        violation: The maximum violation of a nonlinear fact.
        moments: The iterate, of shape (monomials,).
        converged: Whether the search stopped at its tolerance, and not at its iteration limit or
            at a failed step. An unconverged iterate is still a candidate for the checker.
    """

    value: float
    violation: float
    moments: FloatArray
    converged: bool


def find_local_maxima(relaxation: Relaxation, ratio: Ratio | None = None) -> Iterator[LocalMaximum]:
    """Yield feasible local maxima of `ratio`, or else of the strict facts' margin."""
    if not relaxation.may_be_feasible:
        return
    program, optimizer = relaxation.program, _SequentialOptimizer(relaxation, ratio)
    rng = np.random.default_rng(0)
    for _ in range(_START_COUNT):
        vertex = program.maximize_ratio(rng.normal(size=len(program.index))).moments
        maximum = optimizer.maximize_merit(0.8 * vertex + 0.2 * relaxation.optimum.moments)
        if maximum.violation < 1e-6:
            yield maximum


def find_nonlinear_models(relaxation: Relaxation) -> Iterator[Model]:
    """Yield candidates that satisfy all facts, including those with products."""
    for maximum in find_local_maxima(relaxation):
        if maximum.value > 1e-9:
            yield from build_nearby_models(relaxation, maximum.moments, relaxation.facts)


def build_nearby_models(
    relaxation: Relaxation, moments: FloatArray, facts: Sequence[Fact]
) -> Iterator[Model]:
    """Yield candidates close to `moments` (monomials,), by fixing some to make `facts` linear."""
    if relaxation.basis and all(fact.relation != "==" for fact in facts):
        yield from construction.build_rounded_models(relaxation, moments, facts)
    words = _select_fixed_words(facts)
    indices = [relaxation.program.index[(word,)] for word in words]
    roundings = _iterate_roundings(moments[indices], relaxation.center[indices])
    for values in dict.fromkeys(map(tuple, roundings)):
        fixed_moments = dict(zip(words, values, strict=True))
        linear_facts = [
            Fact(_fix_moments(fact.polynomial, fixed_moments), fact.relation) for fact in facts
        ]
        for word, value in fixed_moments.items():
            linear_facts.append(Fact(collect_terms([((word,), QQ.one), ((), -value)]), "=="))
        linear_relaxation = Relaxation(relaxation.space, linear_facts, relaxation.words)
        yield from construction.construct_models(linear_relaxation)


class _SequentialOptimizer:
    """Sequential linear programming, with a box trust region and an exact penalty.

    The merit is min(objectives) - penalty weight · violation. A linearization is a pair of arrays,
    of shapes (objectives, monomials) and (constraints, monomials).
    """

    def __init__(self, relaxation: Relaxation, ratio: Ratio | None) -> None:
        self.program, self.ratio = relaxation.program, ratio
        scalars = Scalar.from_facts(relaxation.facts)
        self.margins = [scalar.polynomial for scalar in scalars if scalar.relation == ">"] + [ONE]
        nonlinear_scalars = [scalar for scalar in scalars if scalar.degree > 1]
        equalities = [scalar.polynomial for scalar in nonlinear_scalars if scalar.relation == "=="]
        self.constraints = [
            fact.polynomial for fact in nonlinear_scalars if fact.relation != ">" or ratio
        ]
        self.constraints += [*(scale_terms(-1, equality) for equality in equalities), {}]
        lower_bounds = _DENOMINATOR_FLOOR * self.program.is_strict if ratio else 0
        # The variables are the moments, the objective and the violation.
        self.linear_constraints = [
            replace(constraint, coefficients=np.pad(constraint.coefficients, [(0, 0), (0, 1)]))
            for constraint in self.program.build_constraints(floor=lower_bounds)
        ] + [conic.build_zero_cone(np.eye(1, len(self.program.index) + 2), -1)]

    def maximize_merit(self, moments: FloatArray) -> LocalMaximum:
        """Run the local search from the start point `moments`, of shape (monomials,)."""
        objectives, constraints = self._linearize_problem(moments)
        radius, converged = 0.3, False
        for _ in range(_MAX_ITERATIONS):
            step = self._solve_step(moments, objectives, constraints, radius)
            if not step.converged:
                break
            trial_moments = step.x[:-2]
            linearization = self._linearize_problem(trial_moments)
            merit = _compute_merit(moments, objectives, constraints)
            predicted_increase = _compute_merit(trial_moments, objectives, constraints) - merit
            actual_increase = _compute_merit(trial_moments, *linearization) - merit
            if actual_increase > 0:
                moments, (objectives, constraints) = trial_moments, linearization
            if converged := predicted_increase < 1e-10 or radius < 1e-7:
                break
            radius *= (
                1.5
                if actual_increase > 0.7 * predicted_increase
                else 1
                if actual_increase > 0.3 * predicted_increase
                else 0.3
            )
        value, slack = float(np.min(objectives @ moments)), float(np.min(constraints @ moments))
        return LocalMaximum(value, -slack, moments, converged)

    def _solve_step(
        self, moments: FloatArray, objectives: FloatArray, constraints: FloatArray, radius: float
    ) -> conic.Solution:
        """Maximize the linearized merit within `radius` of `moments`, of shape (monomials,).

        `objectives` and `constraints` have shape (rows, monomials). The `x` of the returned
        solution holds the new moments, then the objective and the violation.
        """
        box = np.eye(len(moments), len(moments) + 2)
        scale = max(1, np.abs(objectives).max())
        objective_rows = np.c_[objectives / scale, np.tile([-1, 0], (len(objectives), 1))]
        constraint_rows = np.c_[constraints, np.tile([0, 1], (len(constraints), 1))]
        box_offsets = radius + np.concatenate([-moments, moments])
        cones = [
            *self.linear_constraints,
            conic.build_nonnegative_cone(objective_rows),
            conic.build_nonnegative_cone(constraint_rows),
            conic.build_nonnegative_cone(np.vstack([box, -box]), box_offsets),
        ]
        cost = np.append(np.zeros(len(moments)), [-1, _PENALTY_WEIGHT / scale])
        return minimize_within_budget(cost, cones, 1e-10)

    def _linearize_problem(self, moments: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Linearize the objectives and the constraints at `moments`, of shape (monomials,)."""
        constraints = self._linearize_polynomials(self.constraints, moments)
        if self.ratio is None:
            return self._linearize_polynomials(self.margins, moments), constraints
        numerator, denominator = self._linearize_polynomials(self.ratio, moments)
        divisor = max(float(denominator @ moments), 1e-30)
        value = numerator @ moments / divisor
        gradient = (numerator - value * denominator) / divisor
        gradient[0] += value
        return gradient[None], constraints

    def _linearize_polynomials(
        self, polynomials: Sequence[Polynomial], moments: FloatArray
    ) -> FloatArray:
        """Compute first-order Taylor forms at `moments`, with shape (polynomials, monomials)."""
        rows = np.zeros((len(polynomials), len(moments)))
        for row, polynomial in zip(rows, polynomials, strict=True):
            for monomial, coefficient in polynomial.items():
                columns = [self.program.index[(word,)] for word in monomial]
                factors = [float(coefficient), *moments[columns].tolist()]
                for index, column in enumerate(columns, start=1):
                    row[column] += math.prod(factors[:index] + factors[index + 1 :])
                row[0] += (1 - len(columns)) * math.prod(factors)
        return rows


def _compute_merit(moments: FloatArray, objectives: FloatArray, constraints: FloatArray) -> float:
    """Return the merit at `moments` (monomials,). The other arrays have shape (rows, monomials)."""
    return float(np.min(objectives @ moments) + _PENALTY_WEIGHT * np.min(constraints @ moments))


def _select_fixed_words(facts: Sequence[Fact]) -> list[Word]:
    """Greedily select moments until no product in `facts` has two factors outside them."""
    products = [monomial for fact in facts for monomial in fact.polynomial]
    words = []
    while products := [monomial for monomial in products if len(monomial) > 1]:
        counts = collections.Counter(itertools.chain(*products))
        words.append(max(sorted(counts, key=len), key=counts.__getitem__))
        products = [tuple(word for word in monomial if word != words[-1]) for monomial in products]
    return words


def _iterate_roundings(values: FloatArray, center: FloatArray) -> Iterator[list[Number]]:
    """Yield exact roundings of `values`, some moved towards `center`. Both have shape (n,)."""
    for field in ((), (2,), (3,), (5,)):
        if recognized_rows := rounding.recognize_matrix(
            values[None], 1e-6 if field else 1e-4, field
        ):
            yield recognized_rows[0]
            break
    for weight, denominator in ((0, 4), (0.1, 10), (1e-2, 100), (1e-4, 10**3), (1e-7, 10**5)):
        interior_point = map(Fraction, ((1 - weight) * values + weight * center).tolist())
        yield [
            surds.from_fraction(value.limit_denominator(denominator)) for value in interior_point
        ]


def _fix_moments(polynomial: Polynomial, values: dict[Word, Number]) -> Polynomial:
    """Substitute `values` for some of the moments ⟨w⟩ in the polynomial Σ c·m."""
    return collect_terms(
        (tuple(w for w in m if w not in values), math.prod((values.get(w, 1) for w in m), start=c))
        for m, c in polynomial.items()
    )


def find_qubit_models(space: SearchSpace, facts: Sequence[Fact]) -> Iterator[Model]:
    """Yield a candidate from each converged SLSQP search for the maximum margin of `facts`."""
    graph = nx.empty_graph(space.events)
    graph.add_edges_from(sorted(pair for pair in space.commuting_pairs if pair[0] != pair[1]))
    register = _QubitRegister(space, nx.greedy_color(graph, "saturation_largest_first"), facts)
    if not 1 < register.qubit_count <= _MAX_QUBITS:
        return
    rng = np.random.default_rng(0)
    cost = -np.eye(len(space.events) + 2**register.qubit_count + 1)[-1]
    constraints = [register.build_constraint("ineq", register.inequalities)]
    if register.equalities:
        constraints.append(register.build_constraint("eq", register.equalities))
    for _ in range(_START_COUNT):
        result = minimize(
            cost.dot,
            rng.normal(size=len(cost)),
            jac=lambda _: cost,
            method="SLSQP",
            constraints=constraints,
            options={"ftol": 1e-11, "maxiter": 150},
        )
        if result.success and result.x[-1] > 1e-9:
            models = (register.round_model(result.x, scale) for scale in _INTEGER_SCALES)
            yield from itertools.islice(filter(None, models), 1)


class _QubitRegister:
    """Models on d = 2^qubits levels. The variables: each event's angle, the state, the margin."""

    def __init__(self, space: SearchSpace, qubits: dict[str, int], facts: Sequence[Fact]) -> None:
        self.events, self.qubits, self.facts = space.events, qubits, facts
        self.qubit_count = 1 + max(qubits.values())
        scalars = Scalar.from_facts(facts)
        self.equalities = [scalar.polynomial for scalar in scalars if scalar.relation == "=="]
        self.inequalities = [scalar.polynomial for scalar in scalars if scalar.relation != "=="]
        self.inequalities.append(ONE)  # bounds the margin

    def build_constraint(self, kind: str, polynomials: list[Polynomial]) -> dict[str, object]:
        """Build the SLSQP constraint polynomials == 0 (`kind` "eq") or >= margin ("ineq")."""

        def compute_slacks(points: FloatArray) -> FloatArray:
            """Map points (points, variables) to slacks (polynomials, points)."""
            check_deadline()
            angles, states = np.split(points[:, :-1].T, [len(self.events)])
            batch = self._build_batch(np.stack([np.cos(angles), np.sin(angles)], axis=-1), states.T)
            return batch.evaluate_polynomials(polynomials) - (kind == "ineq") * points[:, -1]

        def compute_jacobian(point: FloatArray) -> FloatArray:
            """Compute central differences (polynomials, variables) at `point` (variables,)."""
            steps = _DIFFERENCE_STEP * np.eye(len(point))
            differences = compute_slacks(point + steps) - compute_slacks(point - steps)
            return differences / (2 * _DIFFERENCE_STEP)

        return {
            "type": kind,
            "fun": lambda point: compute_slacks(point[None])[:, 0],
            "jac": compute_jacobian,
        }

    def round_model(self, point: FloatArray, scale: int) -> Model | None:
        """Round `point` (variables,) to an exact model, with integer vectors of norm ≈ `scale`."""
        angles, state = np.split(point[:-1], [len(self.events)])
        rays = np.round(scale * np.stack([np.cos(angles), np.sin(angles)], axis=-1))
        states = np.round(scale * state / np.abs(state).max())[None]
        if self.equalities:  # a mixture of neighboring states can satisfy an equality exactly
            steps = np.eye(len(state)) * np.ceil(np.sqrt(scale) / 4)
            states = np.concatenate([states, states + steps, states - steps])
        batch = self._build_batch(np.repeat(rays[:, None], len(states), axis=1), states)
        if not self.equalities and not batch.match_facts(self.facts)[0]:
            return None
        to_exact = np.vectorize(lambda entry: QQ(int(entry)), otypes=[object])
        projectors = {
            event: self._embed_projector(event, np.outer(ray, ray) / ray.dot(ray))
            for event, ray in zip(self.events, to_exact(rays), strict=True)
        }
        states = to_exact(states)
        mixture = [(1, states[0])]
        if self.equalities and not (mixture := self._mix_states(batch, states, projectors)):
            return None
        identity = np.eye(len(mixture), dtype=int)
        return construction.build_model(
            [entry for _, vector in mixture for entry in vector],
            [weight for weight, vector in mixture for _ in vector],
            {event: np.kron(identity, matrix).tolist() for event, matrix in projectors.items()},
        )

    def _mix_states(
        self, batch: ModelBatch, states: NDArray[Any], projectors: dict[str, NDArray[Any]]
    ) -> list[tuple[Number, NDArray[Any]]]:
        """Find the mixture of few states that satisfies linear equalities with maximum margin.

        `states` (states, d) and `projectors` (d, d) are the exact form of `batch`.

        Returns:
            The exact pairs (weight, state), or an empty list if there is no such mixture.
        """
        if get_degree(*self.equalities) > 1:
            return []
        state_count = len(states)
        equalities = batch.evaluate_polynomials(self.equalities)
        inequalities = batch.evaluate_polynomials(self.inequalities)
        jitter = np.random.default_rng(0).uniform(size=state_count) * 1e-7  # makes a vertex optimal
        constraints = [
            conic.build_zero_cone(np.append(np.ones(state_count), 0), -1),
            conic.build_zero_cone(np.c_[equalities, np.zeros(len(equalities))]),
            conic.build_nonnegative_cone(np.c_[inequalities, -np.ones(len(inequalities))]),
            conic.build_nonnegative_cone(np.eye(state_count, state_count + 1)),
        ]
        solution = minimize_within_budget(np.append(jitter, -1), constraints)
        if not solution.converged or solution.x[-1] < 1e-9:
            return []
        support = states[np.argsort(-solution.x[:-1])[: len(self.equalities) + 1]]

        def compute_expectation(polynomial: Polynomial, state: NDArray[Any]) -> Number:
            """Evaluate a linear polynomial Σ c·m in the unnormalized `state`, of shape (d,)."""
            return sum(
                functools.reduce(np.dot, [state, *map(projectors.get, sum(m, ())), state]) * c  # type: ignore[arg-type]
                for m, c in polynomial.items()
            )

        columns = [
            dict(enumerate(compute_expectation(equality, state) for equality in self.equalities))
            for state in support
        ]
        weights = next(rounding.iterate_null_vectors(columns, [1.0] * len(support)))
        return [(weight, state) for weight, state in zip(weights, support, strict=True) if weight]

    def _build_batch(self, rays: FloatArray, states: FloatArray) -> ModelBatch:
        """Normalize `rays` (events, models, 2) and `states` (models, d) into a batch of models."""
        rays = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        outer_products = zip(self.events, rays[..., None] * rays[..., None, :], strict=True)
        projectors = {
            event: self._embed_projector(event, outer_product)
            for event, outer_product in outer_products
        }
        return ModelBatch(states / np.linalg.norm(states, axis=1, keepdims=True), projectors)

    def _embed_projector(self, event: str, projector: NDArray[Any]) -> NDArray[Any]:
        """Extend `projector` (..., 2, 2) on the qubit of `event` to shape (..., d, d)."""
        left_dimension, right_dimension = (
            2 ** self.qubits[event],
            2 ** (self.qubit_count - 1 - self.qubits[event]),
        )
        return np.kron(
            np.kron(np.eye(left_dimension, dtype=int), projector),
            np.eye(right_dimension, dtype=int),
        )
