"""Bounds on P(evidence) and on reverse conditionals, under Lüders' rule and under Bayes' rule.

With a_i = √(p_i q_i), B = Σ a_i and L = max(0, 2 max a_i - B), a projector takes the prior p to
the posterior q with P(evidence) = r exactly when r > 0 and L² ≤ r ≤ B². The `amplitude` is √r.
"""

from dataclasses import dataclass

import numpy as np

from qcog.arrays import BoolArray, FloatArray
from qcog.updating.request import ProjectorRequest

ROUNDING_ERROR = 1e-13

Interval = tuple[float, float]
Values = float | FloatArray


def is_within(value: Values, low: Values, high: Values) -> BoolArray:
    """Return whether each probability is positive and within its bounds. The arrays broadcast."""
    value = np.asarray(value)
    is_above_low = value >= low - _compute_tolerance(low)
    return np.asarray((value > 0) & is_above_low & (value <= high + _compute_tolerance(high)))


def is_certain(amplitude: float) -> bool:
    """Return whether √r is 1, so that the posterior state equals the prior state."""
    return 1 - amplitude * amplitude < 1e-14


def is_lifted(prior: FloatArray, posterior: FloatArray) -> BoolArray:
    """Return the mask of `prior` == 0 and `posterior` > 0. All have shape (..., hypothesis)."""
    return np.asarray((prior == 0) & (posterior > 0))


def compute_modulus_range(lengths: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the least and greatest |Σ z_i|, (...), given the moduli |z_i|, (..., term).

    >>> [float(bound) for bound in compute_modulus_range(np.array([5.0, 1.0, 2.0]))]
    [2.0, 8.0]
    """
    total_length = lengths.sum(axis=-1)
    excess = 2 * lengths.max(axis=-1) - total_length
    return np.where(excess > 4 * np.spacing(total_length), excess, 0.0), total_length


def compute_remainder_range(target: float, lengths: FloatArray, index: int) -> Interval:
    """Return the range of |Σ z_i| without term `index`, given moduli, (term,), and the full sum."""
    low, high = compute_modulus_range(np.delete(lengths, index))
    length = float(lengths[index])
    return max(float(low), abs(target - length)), min(float(high), target + length)


def compute_evidence_range(prior: FloatArray, posterior: FloatArray) -> tuple[FloatArray, ...]:
    """Return L² and B², (...), of distributions, (..., hypothesis). Disjoint supports give 0.

    >>> np.round(compute_evidence_range(np.array([0.5, 0.5]), np.array([0.9, 0.1])), 12)
    array([0.2, 0.8])
    """
    low, high = compute_modulus_range(np.sqrt(prior) * np.sqrt(posterior))
    return np.minimum(low**2, 1.0), np.minimum(high**2, 1.0)


def compute_amplitude(lengths: FloatArray, evidence: Values) -> FloatArray:
    """Return √r, (...), snapped to a bound within rounding error. `lengths` is (..., term)."""
    low, high = compute_modulus_range(lengths)
    amplitude = np.where(evidence <= low**2 + _compute_tolerance(low**2), low, np.sqrt(evidence))
    return np.where(evidence >= high**2 - _compute_tolerance(high**2), high, amplitude)


def compute_bayes_limit(prior: FloatArray, posterior: FloatArray) -> FloatArray:
    """Return the largest P(evidence) under Bayes' rule, min p_i / q_i, for (..., hypothesis).

    It is 0 if a zero prior is lifted.

    >>> float(compute_bayes_limit(np.array([0.5, 0.5]), np.array([1.0, 0.0])))
    0.5
    """
    ratios = np.divide(prior, posterior, out=np.ones_like(prior), where=posterior > prior)
    return np.asarray(ratios.min(axis=-1))


def _compute_tolerance(bound: Values) -> FloatArray:
    """Return the absolute tolerance of a comparison with `bound`, in the shape of `bound`."""
    return np.asarray(np.minimum(ROUNDING_ERROR, 1e-3 * np.asarray(bound)))


@dataclass(frozen=True, eq=False)
class ReverseBound:
    """The attainable values of c = P(evidence | hypothesis k), where k is `index`.

    Every solution is F = φφ† + G, where the projector G annihilates the prior state ψ and the
    posterior state φ. So c = q_k + G_kk, and G_kk is at most

        W(t) = ((1 - p_k)(1 - q_k) - t²) / (1 - r),

    where the `remainder` t is the modulus of the sum of all terms a_i u_i but the k-th.
    """

    index: int
    prior: float
    posterior: float
    lengths: FloatArray
    rank: int | None

    @classmethod
    def from_request(cls, request: ProjectorRequest, index: int) -> ReverseBound:
        """Build the bound on the reverse conditional of the hypothesis at `index`."""
        prior, posterior = float(request.prior[index]), float(request.posterior[index])
        return cls(index, prior, posterior, request.overlaps, request.rank)

    def compute_maximum(self, amplitude: float, remainder: float) -> float:
        """Return q_k + W(t), the largest c."""
        excess = self._compute_numerator(remainder) / (1 - amplitude * amplitude)
        return min(self.posterior + max(excess, 0.0), 1.0)

    def compute_intervals(self, amplitude: float, remainder: float | None = None) -> list[Interval]:
        """Return the intervals of c at this `remainder`, or by default at any feasible one.

        G acts on the space orthogonal to ψ and φ. If G is 0, c = q_k. If G is the identity on it,
        G_kk = W(t). Otherwise G can be rotated to give any G_kk from 0 to W(t).
        """
        low = high = 1.0
        if not is_certain(amplitude):
            remainders = compute_remainder_range(amplitude, self.lengths, self.index)
            remainders = remainders if remainder is None else (remainder, remainder)
            high, low = (self.compute_maximum(amplitude, value) for value in remainders)
        free_dimension = len(self.lengths) - (1 if is_certain(amplitude) else 2)
        zero_rank_intervals, full_rank_intervals = [(self.posterior, self.posterior)], [(low, high)]
        if self.rank == 1 or free_dimension == 0:
            return zero_rank_intervals
        if self.rank == free_dimension + 1:
            return full_rank_intervals
        return (
            [(self.posterior, high)]
            if free_dimension > 1
            else zero_rank_intervals + full_rank_intervals
        )

    def is_attainable(
        self, conditional: float, amplitude: float, remainder: float | None = None
    ) -> bool:
        """Return whether c = `conditional` is attainable, within the rounding error of W."""
        tolerance = 1e-11
        if not is_certain(amplitude):
            if self.rank == len(self.lengths):
                return False
            tolerance += ROUNDING_ERROR / 10 / (1 - amplitude * amplitude)
        return any(
            max(low - tolerance, self.posterior - 1e-11) <= conditional <= high + tolerance
            for low, high in self.compute_intervals(amplitude, remainder)
        )

    def solve_remainder(self, conditional: float, amplitude: float) -> float:
        """Return the t at which q_k + W(t) = `conditional`, or the nearest feasible t."""
        low, high = compute_remainder_range(amplitude, self.lengths, self.index)
        squared_remainder = self._compute_numerator(0) - (conditional - self.posterior) * (
            1 - amplitude * amplitude
        )
        return float(min(max(max(squared_remainder, 0.0) ** 0.5, low), high))

    def find_critical_amplitudes(self, conditional: float) -> list[float]:
        """Return each √r at which c = `conditional` changes feasibility, in descending order.

        They solve q_k + W(t) = c, for t = |√r ± a_k| and for t at either end of its range.
        """
        length, amplitudes = float(self.lengths[self.index]), []
        if (scale := 1 - conditional + self.posterior) > 0:
            discriminant_root = max((1 - conditional) * (scale - self.prior), 0.0) ** 0.5
            amplitudes += [
                (length + discriminant_root) / scale,
                abs(length - discriminant_root) / scale,
            ]
        if conditional > self.posterior:
            for remainder in compute_modulus_range(np.delete(self.lengths, self.index)):
                ratio = self._compute_numerator(float(remainder)) / (conditional - self.posterior)
                amplitudes.append(max(1 - ratio, 0.0) ** 0.5)
        low, high = map(float, compute_modulus_range(self.lengths))
        clipped_amplitudes = {
            min(max(amplitude, low), high) for amplitude in [*amplitudes, low, high]
        }
        return sorted(clipped_amplitudes - {0.0}, reverse=True)

    def _compute_numerator(self, remainder: float) -> float:
        """Return (1 - r) W(t)."""
        return (1 - self.prior) * (1 - self.posterior) - remainder * remainder
