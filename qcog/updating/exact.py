"""An evidence projector in radicals, with each step of its existence proof checked exactly.

The notation is that of `bounds` and `construction`: s = √r is the `amplitude`, t the `remainder`,
and F = φφ† + G.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
import sympy
lazy from mpmath import mp

from qcog.arrays import ComplexArray
from qcog.errors import QcogError
from qcog.updating.construction import construct_posterior_state
from qcog.updating.radicals import (
    EXACT_ORDER,
    MAX_EXPANDED_OPERATIONS,
    Exact,
    compute_conjugate,
    compute_root,
    compute_sign,
    compute_squared_modulus,
    simplify_number,
)
from qcog.updating.request import InfeasibleError, ProjectorRequest
from qcog.updating.result import ExactForm

CHECK_DIGITS = 50
ONE, ZERO = sympy.S.One, sympy.S.Zero

Vector = list[Exact]


class ExactSolver:
    """The exact solution of a request. `proof` collects each inequality as it is checked."""

    def __init__(
        self,
        request: ProjectorRequest,
        distributions: Sequence[Sequence[Fraction]],
        evidence: Fraction | None,
        reverse: Fraction | None,
    ) -> None:
        """Store `request` with its exact prior, posterior, P(evidence) and reverse conditional."""
        self.request, self.evidence, self.proof = request, evidence, list[str]()
        self.prior, self.posterior = (
            [sympy.Rational(value / sum(values)) for value in values] for values in distributions
        )
        self.lengths = [sympy.sqrt(p * q) for p, q in zip(self.prior, self.posterior, strict=True)]
        self.low, self.high = _compute_modulus_range(self.lengths)
        self.index = request.reverse.index if request.reverse else 0
        # G_kk = c - q_k, and the largest G_kk that the chosen phases allow.
        self.excess = self.max_excess = ZERO
        if reverse is not None:
            self.excess = sympy.Rational(reverse) - self.posterior[self.index]
        self.rank = request.rank or (2 if self.excess else 1)

    def solve_request(self) -> tuple[ExactForm, ComplexArray | InfeasibleError]:
        """Return the solution and its float basis, (hypothesis, rank), or the proof of none."""
        low, high = (str(simplify_number(bound**2)) for bound in (self.low, self.high))
        evidence_range = (low, high) if self.high else None
        try:
            amplitude, phases = self._find_phases()
        except InfeasibleError as error:
            return ExactForm(evidence_range, tuple(self.proof)), error
        psi, moduli = (list(map(sympy.sqrt, values)) for values in (self.prior, self.posterior))
        phi = [modulus * phase for modulus, phase in zip(moduli, phases, strict=True)]
        complement = _Complement(amplitude, psi, moduli, phases)
        columns = complement.build_basis(self.rank - 1, self.index, self.excess, self.max_excess)
        if not all(phase.is_Integer for phase in phases):
            self.proof.append(_verify_triangle_identity())
        basis = self._verify_numerically(amplitude, psi, [phi, *columns])
        self.proof += [
            "So φ = √posterior·u has <φ|ψ> = √P(evidence), and F = φφ' + G gives "
            "Fψ = √P(evidence)·φ for any projector G orthogonal to φ and ψ.",
            f"As a second check, the entries meet the request to {CHECK_DIGITS - 10} digits.",
        ]
        evidence, state = str(simplify_number(amplitude**2)), tuple(map(str, psi))
        entries = _format_entries(moduli, phases, columns)
        return ExactForm(evidence_range, tuple(self.proof), evidence, state, entries), basis

    def _find_phases(self) -> tuple[Exact, Vector]:
        """Return √r and the phases of the posterior state, or raise `InfeasibleError`."""
        self.proof.append(f"With a = √(prior·posterior), B = Σ a = {self.high} and L = {self.low}.")
        self._require_fact(self.high != 0, "B > 0")
        amplitude = self.high if self.evidence is None else sympy.sqrt(self.evidence)
        self._require_fact(self._is_in_range(amplitude), "L ≤ √P(evidence) ≤ B and P(evidence) > 0")
        if self.rank == len(self.prior):
            self._require_fact(amplitude == 1, "P(evidence) = 1, as full rank needs")
        if self.request.real:
            return self._verify_signs(amplitude)
        if self.request.reverse:
            return self._find_reverse_phases(amplitude)
        return amplitude, _solve_phases(self.lengths, amplitude)

    def _verify_signs(self, amplitude: Exact) -> tuple[Exact, Vector]:
        """Verify the signs of the floating-point search. Return their sum and the signs."""
        signs = [
            -ONE if entry.real < 0 else ONE
            for entry in construct_posterior_state(self.request, None)
        ]
        terms = [sign * length for sign, length in zip(signs, self.lengths, strict=True)]
        signed_sum, sign_text = (
            sympy.Add(*terms),
            "".join("+" if sign > 0 else "-" for sign in signs),
        )
        is_equal = self.evidence is None or not compute_sign(signed_sum - amplitude)
        self._require_fact(is_equal, f"Σ ±a = √P(evidence) with the signs {sign_text}")
        self._require_reverse(signed_sum, signed_sum - terms[self.index])
        return signed_sum, signs

    def _find_reverse_phases(self, amplitude: Exact) -> tuple[Exact, Vector]:
        """Return √r, and one phase per hypothesis, that satisfy the reverse conditional."""
        length = self.lengths[self.index]
        other_lengths = self.lengths[: self.index] + self.lengths[self.index + 1 :]
        low, high = _compute_modulus_range(other_lengths)
        is_free = self.evidence is None
        for candidate in self._find_critical_amplitudes(low, high) if is_free else [amplitude]:
            remainder = max(low, candidate - length, length - candidate, key=EXACT_ORDER)
            squared_remainder = self._compute_numerator(ZERO) - self.excess * (1 - candidate**2)
            if (
                self._is_complement_full(candidate)
                and candidate != 1
                and compute_sign(squared_remainder - remainder**2) > 0
            ):
                max_remainder = min(high, candidate + length, key=EXACT_ORDER)
                remainder = (
                    max_remainder
                    if compute_sign(squared_remainder - max_remainder**2) >= 0
                    else compute_root(squared_remainder)
                )
            if self._is_attainable(candidate, remainder):
                break
        self._require_reverse(candidate, remainder)
        phase, common_phase = _solve_triangle(candidate, length, remainder)
        phases = [
            simplify_number(common_phase * other_phase)
            for other_phase in _solve_phases(other_lengths, remainder)
        ]
        return candidate, [*phases[: self.index], phase, *phases[self.index :]]

    def _find_critical_amplitudes(self, *remainders: Exact) -> Vector:
        """Return the values of √r at which the reverse conditional can become attainable."""
        amplitudes, scale = [self.high], 1 - self.excess
        radicand = (scale - self.posterior[self.index]) * (scale - self.prior[self.index])
        if scale and radicand >= 0:
            amplitudes.append((self.lengths[self.index] + sympy.sqrt(radicand)) / scale)
        for remainder in remainders if self.excess > 0 else ():
            radicand = sympy.expand(1 - self._compute_numerator(remainder) / self.excess)
            if compute_sign(radicand) > 0:
                amplitudes.append(sympy.sqrt(radicand))
        return sorted(filter(self._is_in_range, amplitudes), key=lambda value: -value.evalf(50))

    def _is_in_range(self, amplitude: Exact) -> bool:
        """Return whether `amplitude` is positive and within [`low`, `high`]."""
        margins = amplitude - self.low, self.high - amplitude
        return compute_sign(amplitude) > 0 and min(map(compute_sign, margins)) >= 0

    def _is_complement_full(self, amplitude: Exact) -> bool:
        """Return whether G must be the identity on the space orthogonal to ψ and φ."""
        return self.rank == len(self.prior) - (0 if amplitude == 1 else 1)

    def _compute_numerator(self, remainder: Exact) -> Exact:
        """Return (1 - r) W(t) at t = `remainder`. W is defined in `ReverseBound`."""
        return (1 - self.prior[self.index]) * (1 - self.posterior[self.index]) - remainder**2

    def _compute_max_excess(self, amplitude: Exact, remainder: Exact) -> Exact:
        """Return the maximum of G_kk at √r = `amplitude` and t = `remainder`."""
        if amplitude == 1:
            return 1 - self.posterior[self.index]
        return self._compute_numerator(remainder) / (1 - amplitude**2)

    def _is_attainable(self, amplitude: Exact, remainder: Exact) -> bool:
        """Return whether G_kk = `excess` is feasible at √r = `amplitude` and t = `remainder`."""
        if self.rank == 1 or self.excess < 0 or (self.rank == len(self.prior) and amplitude != 1):
            return bool(self.excess == 0 and self.rank == 1)
        margin = compute_sign(self._compute_max_excess(amplitude, remainder) - self.excess)
        return margin == 0 or (margin > 0 and not self._is_complement_full(amplitude))

    def _require_reverse(self, amplitude: Exact, remainder: Exact) -> None:
        if self.request.reverse:
            name = self.request.hypotheses[self.index]
            fact = f"rank {self.rank} allows P(evidence | {name}) = posterior + {self.excess}"
            self._require_fact(self._is_attainable(amplitude, remainder), fact)
            self.max_excess = simplify_number(self._compute_max_excess(amplitude, remainder))

    def _require_fact(self, is_true: bool, fact: str) -> None:
        """Append the verdict on `fact` to the proof, and raise `InfeasibleError` if it is false."""
        verdict = f"it is {'true' if is_true else 'false'} that {fact}."
        self.proof.append(f"In exact arithmetic {verdict}")
        if not is_true:
            raise InfeasibleError(f"No projector gives exactly this request: {verdict}")

    def _verify_numerically(
        self, amplitude: Exact, psi: Vector, columns: list[Vector]
    ) -> ComplexArray:
        """Verify the request to 40 digits. Return `columns` as floats, (hypothesis, rank)."""
        context = mp.clone()
        context.dps = CHECK_DIGITS

        def evaluate_vector(vector: Vector) -> Vector:
            return [
                context.mpc(*map(str, number.evalf(CHECK_DIGITS).as_real_imag()))
                for number in vector
            ]

        basis = context.matrix(list(map(evaluate_vector, columns))).T
        image = basis * (basis.H * context.matrix(evaluate_vector(psi)))
        joint_probabilities = evaluate_vector(
            [amplitude**2 * probability for probability in self.posterior]
        )
        errors = [*(basis.H * basis - context.eye(len(columns)))]
        errors += [
            abs(entry) ** 2 - expected_probability
            for entry, expected_probability in zip(image, joint_probabilities, strict=True)
        ]
        if self.request.reverse:
            excess = sum(abs(entry) ** 2 for entry in [*basis[self.index, :]][1:])
            errors.append(excess - evaluate_vector([self.excess])[0])
        if max(map(abs, errors)) > 10.0 ** (10 - CHECK_DIGITS):
            raise QcogError("The exact projector failed its check. Please report this request.")
        return np.array(basis.tolist(), dtype=np.complex128)


@dataclass(frozen=True)
class _Complement:
    """The space orthogonal to ψ and to φ = moduli·phases, where <φ|ψ> = `amplitude`."""

    amplitude: Exact
    psi: Vector
    moduli: Vector
    phases: Vector

    def build_basis(
        self, column_count: int, index: int, excess: Exact, max_excess: Exact
    ) -> list[Vector]:
        """Return `column_count` orthonormal columns of G, with G_kk = `excess` at k = `index`.

        A `max_excess` of 0 leaves G_kk unconstrained.
        """
        indices = list(range(len(self.psi)))
        if column_count == 0 or not compute_sign(max_excess):
            return self._build_columns(indices, column_count)
        residual = self._compute_residual(index, indices)
        indices.remove(index)
        if not compute_sign(max_excess - excess):
            first_column = [simplify_number(entry / compute_root(excess)) for entry in residual]
            return [first_column, *self._build_columns(indices, column_count - 1)]
        orthogonal_column, *other_columns = self._build_columns(indices, column_count)
        scale = compute_root(excess) / max_excess
        other_scale = compute_root(1 - excess / max_excess)
        entries = zip(residual, orthogonal_column, strict=True)
        return [
            [
                simplify_number(scale * residual_entry + other_scale * orthogonal_entry)
                for residual_entry, orthogonal_entry in entries
            ],
            *other_columns,
        ]

    def _build_columns(self, indices: list[int], column_count: int) -> list[Vector]:
        """Return `column_count` orthonormal vectors supported on `indices`.

        Each has one more index in its support than the last. It is that index's unit vector with
        φ and ψ, restricted to the support, projected out.
        """
        if column_count == 0:
            return []
        # Sort indices with a common phase first: φ is real on them, which shortens the entries.
        phase_counts = Counter(self.phases[i] for i in indices)
        indices = sorted(indices, key=lambda i: (-phase_counts[self.phases[i]], i))
        support, columns = [next(i for i in indices if self.psi[i] or self.moduli[i])], []
        if self.amplitude != 1:
            pairs = ([support[0], i] for i in indices if i != support[0])
            support = next(
                pair for pair in pairs if compute_sign(self._compute_gram_determinant(pair))
            )
        for index in [i for i in indices if i not in support][:column_count]:
            support.append(index)
            scale = compute_root(
                self._compute_gram_determinant(support)
                / self._compute_gram_determinant(support[:-1])
            )
            residual = self._compute_residual(index, support)
            columns.append([simplify_number(scale * entry) for entry in residual])
        return columns

    def _compute_residual(self, index: int, support: list[int]) -> Vector:
        """Return e - xφ - yψ, the part of unit vector `index` orthogonal to both on `support`."""
        phi, phi_square, psi_square, overlap = self._compute_gram(support)
        psi, gram_determinant = self.psi, self._compute_gram_determinant(support)
        phi_coefficient, psi_coefficient = ZERO, psi[index] / psi_square
        if self.amplitude != 1:
            phi_coefficient = psi_square * compute_conjugate(phi[index]) - overlap * psi[index]
            psi_coefficient = phi_square * psi[index] - compute_conjugate(overlap * phi[index])
            phi_coefficient, psi_coefficient = (
                simplify_number(phi_coefficient / gram_determinant),
                simplify_number(psi_coefficient / gram_determinant),
            )
        return [
            simplify_number(int(i == index) - phi_coefficient * phi[i] - psi_coefficient * psi[i])
            if i in support
            else ZERO
            for i in range(len(psi))
        ]

    def _compute_gram_determinant(self, support: list[int]) -> Exact:
        """Return the Gram determinant of φ and ψ on `support`, or of ψ alone if φ = ψ."""
        _, phi_square, psi_square, overlap = self._compute_gram(support)
        if self.amplitude == 1:
            return psi_square
        return simplify_number(psi_square * phi_square - compute_squared_modulus(overlap))

    def _compute_gram(self, support: list[int]) -> tuple[Vector, Exact, Exact, Exact]:
        """Return φ without any phase common to `support`, and <φ|φ>, <ψ|ψ> and <φ|ψ> on it."""
        is_real = len({self.phases[i] for i in support}) == 1
        phi = [
            modulus * (ONE if is_real else phase)
            for modulus, phase in zip(self.moduli, self.phases, strict=True)
        ]
        terms = [
            compute_conjugate(phi_entry) * psi_entry
            for phi_entry, psi_entry in zip(phi, self.psi, strict=True)
        ]
        overlap = sympy.Add(*(terms[i] for i in support))
        if not is_real:
            excluded_sum = sympy.Add(*(term for i, term in enumerate(terms) if i not in support))
            overlap = min(overlap, self.amplitude - excluded_sum, key=sympy.count_ops)
        phi_square = sympy.Add(*(self.moduli[i] ** 2 for i in support))
        return phi, phi_square, sympy.Add(*(self.psi[i] ** 2 for i in support)), overlap


def _compute_modulus_range(lengths: Vector) -> tuple[Exact, Exact]:
    """Return the minimum L and the maximum B of |Σ z_i|, where |z_i| = `lengths[i]`."""
    total_length = sympy.Add(*lengths)
    return max(
        ZERO, 2 * max(lengths, key=EXACT_ORDER) - total_length, key=EXACT_ORDER
    ), total_length


def _solve_phases(lengths: Vector, target: Exact) -> Vector:
    """Return phases u_i with Σ a_i u_i = `target`, for L ≤ `target` ≤ B."""
    for index, length in enumerate(lengths):
        prefix_sum, suffix_sum = sympy.Add(*lengths[:index]), sympy.Add(*lengths[index + 1 :])
        if compute_sign(target + prefix_sum + length - suffix_sum) > 0:
            pivot_phase, common_phase = _solve_triangle(target + prefix_sum, length, suffix_sum)
            phases = [-ONE] * index + [pivot_phase] + [common_phase] * (len(lengths) - index - 1)
            return [phase if term else ONE for phase, term in zip(phases, lengths, strict=True)]
    return [ONE] * len(lengths)


def _solve_triangle(s: Exact, a: Exact, t: Exact) -> tuple[Exact, Exact]:
    """Return phases u and v with a·u + t·v = s, for the sides s, a and t of a triangle."""
    if not (compute_sign(a) and compute_sign(t)):
        return ONE, ONE
    if not compute_sign(s):
        return ONE, -ONE
    heron_factors = [s + a + t, a + t - s, s + t - a, s + a - t]
    if not all(map(compute_sign, heron_factors)):
        return ONE * compute_sign(s**2 + a**2 - t**2), ONE * compute_sign(s**2 + t**2 - a**2)
    heron_product = sympy.Mul(*heron_factors)
    if sympy.count_ops([s, a, t]) <= MAX_EXPANDED_OPERATIONS:
        # Heron's product depends only on the squares of the sides, which are often rational.
        heron_product = min(sympy.expand(heron_product), heron_product, key=sympy.count_ops)
    u, v = _apply_cosine_law(s, a, t, sympy.I * compute_root(heron_product))
    return simplify_number(u), simplify_number(v)


def _apply_cosine_law(s: Exact, a: Exact, t: Exact, height: Exact) -> tuple[Exact, Exact]:
    """Return u and v with a·u + t·v = s, where `height` is 4i times the triangle's area."""
    return (s**2 + a**2 - t**2 + height) / (2 * s * a), (s**2 + t**2 - a**2 - height) / (2 * s * t)


@cache
def _verify_triangle_identity() -> str:
    """Verify a·u + t·v = s and |u| = |v| = 1 symbolically, and return the step of the proof."""
    s, a, t, height = sympy.symbols("s a t height")
    u, v = _apply_cosine_law(s, a, t, height)
    squared_height = -(s + a + t) * (a + t - s) * (s + t - a) * (s + a - t)
    residuals = [a * u + t * v - s, *(phase * phase.subs(height, -height) - 1 for phase in (u, v))]
    if any(
        sympy.expand(sympy.expand(value).subs(height**2, squared_height)) != 0
        for value in residuals
    ):
        raise QcogError("The law of cosines failed its check. Please report this.")
    return "The terms a·u close a triangle, with |u| = 1 by an identity in its sides."


def _format_entries(
    moduli: Vector, phases: Vector, columns: list[Vector]
) -> tuple[tuple[str, ...], ...]:
    """Format F = φφ† + Σ gg† over the `columns` g. A long factor is formatted only once."""
    to_text, conjugate = cache(str), cache(compute_conjugate)
    count_operations = cache(sympy.count_ops)

    def format_entry(i: int, j: int) -> str:
        rotation = [] if phases[i] == phases[j] else [phases[i], conjugate(phases[j])]
        products = [
            [moduli[i] * moduli[j], *rotation],
            *([column[i], conjugate(column[j])] for column in columns),
        ]
        products = [factors for factors in products if ZERO not in factors]
        operation_count = sum(
            count_operations(factor) for factors in products for factor in factors
        )
        if operation_count <= 2 * MAX_EXPANDED_OPERATIONS:
            terms = (simplify_number(sympy.Mul(*factors)) for factors in products)
            return str(simplify_number(sympy.Add(*terms)))
        return " + ".join(
            "*".join(f"({to_text(factor)})" for factor in factors) for factors in products
        )

    return tuple(tuple(format_entry(i, j) for j in range(len(moduli))) for i in range(len(moduli)))
