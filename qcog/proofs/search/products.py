"""Positivstellensatz proofs for facts that multiply probabilities. Sound, but not complete.

A proof sums products of facts, probabilities and Cauchy-Schwarz minors, and squared norms whose
coefficients may contain moments. Where that fails, it branches on the range of a moment.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from sympy import QQ

from qcog.language.parser import parse_question
from qcog.proofs.exact import moments, surds
from qcog.proofs.exact.budget import check_deadline
from qcog.proofs.exact.cases import Fact
from qcog.proofs.exact.certificate import Proof, Term
from qcog.proofs.exact.moments import ONE, STATE, Monomial, Polynomial, scale_terms, sum_weighted
from qcog.proofs.search.program import (
    UNIT,
    Gram,
    MomentProgram,
    Scalar,
    get_degree,
    normalize_polynomial,
    to_entries,
)
from qcog.proofs.search.relaxation import (
    ZERO_TOLERANCE,
    Relaxation,
    SearchSpace,
    find_contradiction,
    prove_from_scalars,
)

_MAX_PRODUCTS = 3_000
_MAX_RANGE_PRODUCTS = 1_500  # in a proof from the ranges of the questions
_MAX_GRAM_ENTRIES = 2_500  # in all Gram matrices together
_MAX_GRAM_ORDER = 40
_MAX_SPLIT_DEPTH = 16


def prove_by_products(
    relaxation: Relaxation, extra_degree: int = 0, use_norms: bool = False
) -> list[Proof] | None:
    """Prove the facts infeasible with products of their degree plus `extra_degree`."""
    for program in _iterate_programs(relaxation, extra_degree, use_norms):
        if identity := find_contradiction(program):
            return [relaxation.build_proof(identity)]
    return None


def prove_by_ranges(space: SearchSpace, facts: Sequence[Fact]) -> list[Proof] | None:
    """Prove that the last fact is false because each question lies between 0 and 1."""
    *assumptions, goal = Scalar.from_facts(facts)
    factors = [scalar for scalar in assumptions if scalar.relation == ">" and scalar.degree == 1]
    factors += Scalar.from_histories(space.algebra, itertools.chain(*space.outcomes))
    products = _build_products(factors, goal.degree, _MAX_RANGE_PRODUCTS)
    products = products or _build_multilinear_products(space, goal.degree)
    return prove_from_scalars(space, [goal, *products[1:]]) if products else None


def prove_by_zeros(relaxation: Relaxation) -> list[Proof] | None:
    """Prove the facts infeasible by first showing that a probability is 0.

    This applies, for example, when a conditional is at its extreme value.
    """
    program = next(_iterate_programs(relaxation, 0, False), None)
    if program is None or (center := program.find_interior_point()).status != "optimal":
        return None
    # A candidate is a probability whose product with strict facts cannot be positive.
    candidates = dict.fromkeys(
        scalar.term.probabilities[0]
        for scalar, slack in zip(program.scalars, program.rows @ center.moments, strict=True)
        if slack < ZERO_TOLERANCE and len(scalar.term.probabilities) == 1 and scalar.term.facts
        if all(relaxation.facts[index].relation == ">" for index in scalar.term.facts)
    )
    for question in map(parse_question, candidates):
        probability = relaxation.space.algebra.get_probability(question.literals)
        if (form := scale_terms(-1, probability)) in [fact.polynomial for fact in relaxation.facts]:
            continue
        positive_relaxation = relaxation.add_fact(Fact(probability, ">"))
        if positive_proofs := positive_relaxation.prove_infeasible() or prove_by_products(
            positive_relaxation
        ):
            zero_relaxation = relaxation.add_fact(Fact(form, ">="))
            zero_proofs = (
                zero_relaxation.prove_infeasible()
                or prove_by_products(zero_relaxation)
                or prove_by_zeros(zero_relaxation)
            )
            return [_build_split(form), *zero_proofs, *positive_proofs] if zero_proofs else None
    return None


def prove_by_branching(relaxation: Relaxation, depth: int = 0) -> list[Proof] | None:
    """Prove the facts infeasible by branching on the form that `_select_split` returns."""
    if proofs := relaxation.prove_infeasible():
        return proofs
    program = None
    for use_norms in (False, True):
        for program in _iterate_programs(relaxation, 0, use_norms):
            if identity := find_contradiction(program):
                return [relaxation.build_proof(identity)]
    if not program or depth == _MAX_SPLIT_DEPTH or not (form := _select_split(relaxation, program)):
        return None
    proofs = [_build_split(form)]
    for branch in (Fact(form, ">="), Fact(scale_terms(-1, form), ">")):
        if (branch_proofs := prove_by_branching(relaxation.add_fact(branch), depth + 1)) is None:
            return None
        proofs += branch_proofs
    return proofs


def _list_product_moments(facts: Sequence[Fact]) -> list[Monomial]:
    """List the moments that are a factor of a product in `facts`."""
    products = (monomial for fact in facts for monomial in fact.polynomial if len(monomial) > 1)
    return [(word,) for word in sorted(set(itertools.chain(*products)))]


def _build_split(form: Polynomial) -> Proof:
    """Build the proof step that branches on the sign of the polynomial `form`."""
    return Proof(split=to_entries({((), monomial): value for monomial, value in form.items()}))


def _iterate_programs(
    relaxation: Relaxation, extra_degree: int, use_norms: bool
) -> Iterator[MomentProgram]:
    """Yield programs of products up to the facts' degree plus `extra_degree`, smallest first."""
    algebra, facts = relaxation.space.algebra, Scalar.from_facts(relaxation.facts)
    degree = max(scalar.degree for scalar in facts) + extra_degree
    inequalities = [scalar for scalar in facts if scalar.relation != "==" and scalar.degree]
    for factors in _iterate_factor_sets(relaxation.space, use_norms):
        if products := _build_products(inequalities + factors, degree):
            break
    else:
        return
    scalars = products[1:] + [scalar for scalar in facts if not scalar.degree]
    monomials = (monomial for scalar in facts + products for monomial in scalar.polynomial)
    variables: list[Monomial] = [(word,) for word in sorted(set(itertools.chain(*monomials)))]
    for equality in [scalar for scalar in facts if scalar.relation == "=="] + relaxation.zeros:
        for monomial in _iterate_monomials(variables, degree - equality.degree):
            factor = Scalar.from_inner_product(algebra, {((), monomial): QQ.one}, STATE)
            scalars.append(equality * factor if monomial else equality)
            if len(scalars) > 2 * _MAX_PRODUCTS:
                return
    grams = [_build_gram(relaxation, multiplier, degree) for multiplier in products if use_norms]
    grams = [gram for gram in grams if 1 < len(gram.vectors) <= _MAX_GRAM_ORDER]
    yield MomentProgram(algebra, scalars, grams[:1])
    entry_count = sum(math.comb(len(gram.vectors) + 1, 2) for gram in grams)
    if len(grams) > 1 and entry_count <= _MAX_GRAM_ENTRIES:
        yield MomentProgram(algebra, scalars, grams)


def _iterate_factor_sets(space: SearchSpace, use_norms: bool) -> Iterator[list[Scalar]]:
    """Yield decreasing sets of non-negative factors. The largest is omitted with `use_norms`."""
    if not use_norms:
        yield Scalar.from_histories(space.algebra, space.histories) + _build_minors(space)
    # Shorter histories are sums of the leaves, so they only shorten a proof.
    prefixes = {history[:-1] for history in space.histories}
    leaves = space.atoms or [history for history in space.histories if history not in prefixes]
    probabilities = Scalar.from_histories(space.algebra, leaves)
    yield probabilities + _build_minors(space)
    yield probabilities
    marginals = (history for history in space.histories if len(history) == 1)
    yield Scalar.from_histories(space.algebra, marginals)


def _build_products(
    factors: list[Scalar], max_degree: int, max_count: int = _MAX_PRODUCTS
) -> list[Scalar] | None:
    """Build all products up to `max_degree`, 1 first, or None if there are over `max_count`."""
    degrees = [factor.degree for factor in factors]
    counts_by_degree = [1] + [0] * max_degree
    for degree in degrees:
        for total_degree in range(degree, max_degree + 1):
            counts_by_degree[total_degree] += counts_by_degree[total_degree - degree]
    if sum(counts_by_degree) > max_count:
        return None
    products = [(0, UNIT)]
    for degree, factor in zip(degrees, factors, strict=True):
        check_deadline()
        # `products` grows during the loop, which gives the powers of `factor`.
        for total_degree, product in products:
            if total_degree + degree <= max_degree:
                products.append((total_degree + degree, product * factor))
    return [product for _, product in products]


def _build_multilinear_products(space: SearchSpace, max_degree: int) -> list[Scalar] | None:
    """Build the products with at most one factor from each question, which suffice for a sum."""
    products = [(0, UNIT)]
    for outcomes in space.outcomes:
        check_deadline()
        factors = Scalar.from_histories(space.algebra, outcomes)
        for degree, product in [pair for pair in products if pair[0] < max_degree]:
            products += [(degree + 1, product * factor) for factor in factors]
        if len(products) > _MAX_RANGE_PRODUCTS:
            return None
    return [product for _, product in products]


@lru_cache(maxsize=1)
def _build_minors(space: SearchSpace) -> list[Scalar]:
    """Build ‖v‖² ‖w‖² - ⟨v, w⟩² >= 0 for projected states v, and projected or reflected w."""
    algebra = space.algebra
    if space.is_classical or math.comb(len(space.histories), 2) > _MAX_PRODUCTS:
        return []
    # Reflecting a state in an event preserves its norm.
    reflections = [
        sum_weighted((2, algebra.project_state(history)), (-1, algebra.project_state(history[:-1])))
        for history in space.histories
        if history[-1].affirmed and len(history) > 1
    ]
    vectors = [STATE, *map(algebra.project_state, space.histories)]
    pairs = [*itertools.combinations(vectors, 2), *itertools.product(vectors, reflections)]
    return [
        Scalar(minor, ">=", Term(minors=((to_entries(v), to_entries(w)),)))
        for v, w in pairs
        # Otherwise the minor is a product of probabilities.
        if algebra.expand_inner_product(v, w) not in ({}, *map(algebra.expand_norm, (v, w)))
        and get_degree(minor := algebra.expand_minor(v, w))
    ]


def _build_gram(relaxation: Relaxation, multiplier: Scalar, max_degree: int) -> Gram:
    """Build the Gram matrix of vectors m·wψ whose entries, times `multiplier`, fit `max_degree`."""
    degree = max_degree - multiplier.degree
    variables = _list_product_moments(relaxation.facts)
    keys = [((), m) for m in _iterate_monomials(variables, degree // 2)] + [
        (w, m) for m in _iterate_monomials(variables, (degree - 1) // 2) for w in relaxation.basis
    ]
    vectors = [{key: QQ.one} for key in dict.fromkeys(keys)]
    return Gram(vectors, multiplier if multiplier is UNIT else replace(multiplier, relation=">="))


def _iterate_monomials(variables: list[Monomial], max_degree: int) -> Iterator[Monomial]:
    """Yield the monomials in `variables` by increasing degree, up to a limit on their number."""
    degrees = range(max_degree + 1)
    groups = (itertools.combinations_with_replacement(variables, degree) for degree in degrees)
    factor_tuples = itertools.islice(itertools.chain.from_iterable(groups), 2 * _MAX_PRODUCTS + 1)
    return (sum(factors, ()) for factors in factor_tuples)


def _select_split(relaxation: Relaxation, program: MomentProgram) -> Polynomial | None:
    """Select the linear form of maximum variance in the relaxed solution, minus its rounded mean.

    The candidates are the moments in products, and the derivatives of each fact's quadratic part
    Σ c·m with respect to them.
    """
    solution = program.maximize_margin()
    variables = _list_product_moments(relaxation.facts)
    forms: list[Polynomial] = [{variable: QQ.one} for variable in variables]
    for fact, (word,) in itertools.product(relaxation.facts, variables):
        quadratic = ((m, c) for m, c in fact.polynomial.items() if len(m) == 2 and word in m)
        terms = (((m[m[0] == word],), c * m.count(word)) for m, c in quadratic)
        forms.append(normalize_polynomial(moments.collect_terms(terms)))
    candidates = []
    for form in forms:
        square = moments.multiply_polynomials(form, form)
        if form and all(monomial in program.index for monomial in (*form, *square)):
            mean = float(program.to_row(form) @ solution.moments)
            variance = abs(program.to_row(square) @ solution.moments - mean**2)
            candidates.append((variance, mean, form))
    if not candidates or solution.status == "infeasible":
        return None
    variance, mean, form = max(candidates, key=lambda candidate: candidate[0])
    if not 1e-12 < variance < 1e6:
        return None
    threshold = Fraction(mean).limit_denominator(math.ceil(2 / math.sqrt(variance)))
    return sum_weighted((1, form), (-surds.from_fraction(threshold), ONE))
