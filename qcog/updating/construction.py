"""Construction of an evidence projector F = VV† for a request, as its orthonormal columns V.

Every solution is F = φφ† + G. The posterior state φ_i = √q_i u_i has the phases that set
P(evidence), and the projector G annihilates both φ and the prior state ψ = √p.
Here p is the prior, q the posterior, r is P(evidence), u_i are the phases and a_i = √(p_i q_i).
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from qcog.arrays import ComplexArray, FloatArray
from qcog.updating import bounds
from qcog.updating.bounds import ReverseBound
from qcog.updating.phases import (
    MAX_EXHAUSTIVE_TERMS,
    SUM_TOLERANCE,
    SignedSum,
    compute_phase,
    draw_phases,
    find_nearest_sums,
    is_exhaustive,
    solve_phases,
    solve_triangle,
)
from qcog.updating.request import (
    InfeasibleError,
    ProjectorRequest,
    ReverseConditional,
    UndecidedError,
    format_distinct,
)


def construct_basis(request: ProjectorRequest, rng: Generator | None = None) -> ComplexArray:
    """Return V, of shape (dimension, rank), or raise `InfeasibleError`.

    The rank is minimal unless one is requested. With `rng`, φ and G are drawn from all solutions.
    A reverse conditional c on hypothesis k is satisfied by setting G_kk = c - q_k.

    >>> update = {"prior": np.array([0.0, 1.0]), "posterior": np.array([0.5, 0.5])}
    >>> basis = construct_basis(ProjectorRequest(hypotheses=("a", "b"), **update))
    >>> (basis @ basis.conj().T).real
    array([[0.5, 0.5],
           [0.5, 0.5]])
    """
    request = expand_hypotheses(request)
    psi, phi = np.sqrt(request.prior), construct_posterior_state(request, rng)
    reverse, dimension = request.reverse, len(psi)
    has_excess = reverse and reverse.probability - request.posterior[reverse.index] > 1e-11
    rank = request.rank or (2 if has_excess else 1)
    if rank == 1:
        return phi[:, np.newaxis]

    # Householder QR gives orthonormal columns even where these are dependent, or zero.
    fixed_columns = [phi] if rank == dimension or np.linalg.norm(psi - phi) < 1e-11 else [phi, psi]
    columns = np.zeros((dimension, min(len(fixed_columns) + rank, dimension)), dtype=np.complex128)
    if rng:
        real_part, imaginary_part = rng.standard_normal((2, *columns.shape))
        columns += real_part if request.real else real_part + 1j * imaginary_part
    columns[:, : len(fixed_columns)] = np.transpose(fixed_columns)
    if reverse and dimension > len(fixed_columns):
        columns[:, len(fixed_columns)] = np.arange(dimension) == reverse.index
    frame = np.linalg.qr(columns).Q
    complement = frame[:, len(fixed_columns) :]
    if reverse and complement.size:
        # Only the first column of the complement is nonzero at k, where |entry|² = c - q_k.
        index, column = reverse.index, complement[:, 0]
        excess = max(reverse.probability - abs(frame[index, 0]) ** 2, 0.0)
        if complement.shape[1] >= rank:
            column = _rotate_vector(column, complement[:, rank - 1], index, excess)
        if len(fixed_columns) == 2:
            # As r → 1, rounding error makes entry k inaccurate. Since ψ ≈ φ there, a rotation
            # towards ψ is applied if it adds less error to the posterior than it removes from c.
            rotated_column = _rotate_vector(column, frame[:, 1], index, excess)
            reverse_error = abs(abs(column[index]) ** 2 - excess) * abs(psi @ frame[:, 0])
            column = rotated_column if abs(rotated_column.conj() @ psi) < reverse_error else column
        complement[:, 0] = column
    return np.column_stack([phi, complement[:, : rank - 1]])


def expand_hypotheses(request: ProjectorRequest) -> ProjectorRequest:
    """Return `request` with each hypothesis of rank n expanded into n hypotheses of rank one.

    The prior stays in each one's first dimension. If the longest term a_j puts the lower bound
    above √r, part of its posterior moves to its second dimension, which shortens the term.
    """
    if request.hypothesis_ranks is None:
        return request
    ranks, lengths = np.array(request.hypothesis_ranks), request.overlaps
    start_indices, longest_index = ranks.cumsum() - ranks, int(np.argmax(lengths))
    prior, posterior = np.zeros((2, ranks.sum()))
    prior[start_indices], posterior[start_indices] = request.prior, request.posterior
    low, high = bounds.compute_modulus_range(lengths)
    if ranks[longest_index] > 1 and request.evidence is not None and request.evidence < low**2:
        retained_fraction = (
            (request.evidence**0.5 + high - lengths[longest_index]) / lengths[longest_index]
        ) ** 2
        posterior[start_indices[longest_index] : start_indices[longest_index] + 2] = (
            request.posterior[longest_index] * np.r_[retained_fraction, 1 - retained_fraction]
        )
    names = tuple(np.repeat(request.hypotheses, ranks).tolist())
    request = replace(request, hypotheses=names, hypothesis_ranks=None)
    return replace(request, prior=prior, posterior=posterior)


def construct_posterior_state(request: ProjectorRequest, rng: Generator | None) -> ComplexArray:
    """Return φ, of shape (hypothesis,), with <ψ|φ> = √r, or raise `InfeasibleError`."""
    lengths, amplitude = request.overlaps, _validate_amplitude(request)
    if request.real:
        phases = _solve_signs(request, amplitude).astype(np.complex128)
        if rng:
            phases[lengths == 0] = rng.choice([-1, 1], np.count_nonzero(lengths == 0))
    elif request.reverse:
        phases = _solve_reverse_phases(request, request.reverse, amplitude, rng)
    else:
        phases = draw_phases(lengths, amplitude, rng) if rng else solve_phases(lengths, amplitude)
    return np.asarray(np.sqrt(request.posterior) * phases)


def _rotate_vector(
    vector: ComplexArray, other_vector: ComplexArray, index: int, weight: float
) -> ComplexArray:
    """Rotate `vector` minimally towards `other_vector` until |entry `index`|² = `weight`.

    The two vectors are orthonormal. They and the result have shape (dimension,).
    """
    # The phase of an entry that is only rounding error differs between machines.
    entry, other_entry = vector[index], other_vector[index] * (abs(other_vector[index]) > 1e-14)
    if (max_weight := abs(entry) ** 2 + abs(other_entry) ** 2) == 0:
        return vector
    angle_offset = np.arccos(np.sqrt(min(weight / max_weight, 1.0)))
    angle = np.arctan2(abs(other_entry), abs(entry)) - angle_offset
    aligned_vector = other_vector * compute_phase(entry) / compute_phase(other_entry)
    return np.asarray(np.cos(angle) * vector + np.sin(angle) * aligned_vector)


def _validate_amplitude(request: ProjectorRequest) -> float:
    """Return √r for the requested P(evidence), or the largest, if it and the rank are feasible."""
    low, high = map(float, bounds.compute_evidence_range(request.prior, request.posterior))
    if high == 0:
        raise InfeasibleError(
            "No projector gives this update, in any dimension: the prior and the posterior "
            "share no hypothesis, so P(evidence) would be 0."
        )
    evidence = high if request.evidence is None else request.evidence
    if not bounds.is_within(evidence, low, high):
        evidence_text, low_text, high_text = format_distinct(evidence, low, high)
        requirement = (
            f"lie between {low_text} and {high_text}"
            if low
            else f"be above 0 and at most {high_text}"
        )
        raise InfeasibleError(
            f"No projector gives this update with P(evidence) = {evidence_text}: "
            f"it must {requirement}."
        )
    amplitude = float(bounds.compute_amplitude(request.overlaps, evidence))
    if request.rank == len(request.prior) and not bounds.is_certain(amplitude):
        raise InfeasibleError(
            f"No projector of rank {request.rank} gives this update: at full rank it is the "
            f"identity, which is certain and changes nothing. Ranks 1 to {request.rank - 1} remain."
        )
    return amplitude


def _find_reverse_amplitude(
    request: ProjectorRequest, bound: ReverseBound, conditional: float, amplitude: float
) -> float:
    """Return the requested √r, or else the largest, at which the reverse `conditional` holds."""
    is_free = request.evidence is None
    for candidate in bound.find_critical_amplitudes(conditional) if is_free else [amplitude]:
        if bound.is_attainable(conditional, candidate):
            return candidate
    name = request.hypotheses[bound.index]
    kind = "projector" if request.rank is None else f"projector of rank {request.rank}"
    prefix = f"No {kind} gives this update with P(evidence | {name}) ="
    if conditional < bound.posterior:
        conditional_text, posterior_text = format_distinct(conditional, bound.posterior)
        requirement = f"it is never below the posterior of {name}, {posterior_text}"
        raise InfeasibleError(f"{prefix} {conditional_text}: {requirement}.")
    conditional_text, *endpoint_texts = format_distinct(
        conditional, *np.ravel(bound.compute_intervals(amplitude))
    )
    intervals = dict.fromkeys(zip(endpoint_texts[::2], endpoint_texts[1::2], strict=True))
    interval_texts = (
        low if low == high else f"between {low} and {high}" for low, high in intervals
    )
    evidence = f"P(evidence) = {amplitude * amplitude:.6g}"
    context = f"at any P(evidence). At the largest, {evidence}," if is_free else f"and {evidence}:"
    raise InfeasibleError(
        f"{prefix} {conditional_text} {context} it must be {', or '.join(interval_texts)}."
    )


def _solve_reverse_phases(
    request: ProjectorRequest, reverse: ReverseConditional, amplitude: float, rng: Generator | None
) -> ComplexArray:
    """Return phases, of shape (hypothesis,), that allow the `reverse` conditional."""
    index, lengths = reverse.index, request.overlaps
    bound, other_lengths = ReverseBound.from_request(request, index), np.delete(lengths, index)
    amplitude = _find_reverse_amplitude(request, bound, reverse.probability, amplitude)
    if amplitude >= lengths.sum():
        return np.ones(len(lengths), dtype=np.complex128)
    remainder = bound.solve_remainder(reverse.probability, amplitude)
    if (request.rank or 2) != len(lengths) - 1:
        low, high = bounds.compute_remainder_range(amplitude, lengths, index)
        remainder = min(low, high) + (rng.random() * (remainder - low) if rng else 0.0)
    is_collinear = remainder <= abs(amplitude - lengths[index])
    phase = complex(1 if is_collinear else solve_triangle(amplitude, lengths[index], remainder))
    if rng and rng.random() < 0.5:
        phase = phase.conjugate()
    residual, total_length = amplitude - lengths[index] * phase, float(other_lengths.sum())
    target = (
        total_length
        if abs(residual) >= total_length - 8 * np.spacing(total_length)
        else abs(residual)
    )
    phases = draw_phases(other_lengths, target, rng) if rng else solve_phases(other_lengths, target)
    return np.insert(phases * compute_phase(residual), index, phase)


def _solve_signs(request: ProjectorRequest, amplitude: float) -> FloatArray:
    """Return the signs, of shape (hypothesis,), of a real posterior state."""
    lengths = request.overlaps
    if request.reverse:
        sums = _find_reverse_sums(request, request.reverse, amplitude)
    elif amplitude >= lengths.sum():
        return np.ones(len(lengths))
    else:
        sums = [nearest for nearest in find_nearest_sums(lengths, amplitude) if nearest.value > 0]
    if request.evidence is None and sums:
        return max(sums, key=lambda signed_sum: signed_sum.value).signs
    sums.sort(key=lambda signed_sum: abs(signed_sum.value - amplitude))
    if sums and abs(sums[0].value - amplitude) <= min(SUM_TOLERANCE, 1e-3 * amplitude):
        return sums[0].signs
    values = " and ".join(f"{value**2:.12g}" for _, value in sums[:2])
    remedy = (f"The nearest values that work: {values}. " if sums else "") + "A complex one exists."
    subject = f"this update with P(evidence) = {amplitude * amplitude:.12g}"
    subject = "this request" if request.evidence is None else subject
    if is_exhaustive(lengths):
        raise InfeasibleError(
            f"No real projector gives {subject}: real ones reach only the values of P(evidence) "
            f"(Σ ±√(prior·posterior))². {remedy}"
        )
    raise UndecidedError(
        f"No real projector was found for {subject}. Past {MAX_EXHAUSTIVE_TERMS} hypotheses not "
        f"every choice of signs can be tried, so one may exist. {remedy}"
    )


def _find_reverse_sums(
    request: ProjectorRequest, reverse: ReverseConditional, amplitude: float
) -> list[SignedSum]:
    """Return the positive signed sums near √r, or each critical amplitude, that allow `reverse`."""
    index, conditional, lengths = reverse.index, reverse.probability, request.overlaps
    bound, other_lengths = ReverseBound.from_request(request, index), np.delete(lengths, index)
    # A real solution is also a complex one, so this raises the more informative error first.
    _find_reverse_amplitude(request, bound, conditional, amplitude)
    sums, is_free = [], request.evidence is None
    for target in bound.find_critical_amplitudes(conditional) if is_free else [amplitude]:
        for sign in (1, -1):
            term = sign * lengths[index]
            for signs, remainder in find_nearest_sums(other_lengths, target - term):
                value = remainder + term
                if value > 0 and bound.is_attainable(conditional, value, abs(remainder)):
                    sums.append(SignedSum(np.insert(signs, index, sign), value))
    return sums
