"""Two parameterisations of the answer tables of two events, A and B.

A pair's tables are eight cells, always in this order:

    F11, F10, F01, F00, G11, G10, G01, G00

F has A asked first and G has B asked first. In both, the first index answers A and the second B.
Each function here is scalar arithmetic, so that the fitting kernels can compile it.
"""

from math import sqrt

Cells = tuple[float, float, float, float, float, float, float, float]


def compute_projector_cells(pa: float, pb: float, rho: float, lam: float, mu: float) -> Cells:
    """Compute the eight cells of two projectors on one state.

    The box pa, pb, lam, mu in [0, 1] and rho in [-1, 1] maps onto exactly the tables that
    projectors can give. pa and pb are the marginals, and rho is the correlation of the events.
    lam is the proportion that A accepts of the part of Bψ outside the plane of ψ and Aψ; mu is the
    same with the events exchanged. With qa = 1 - pa, qb = 1 - pb and s = 1 - rho², a cell is
    F11 = pa·(k11² + mu·qa·s), where k11 = √(pa·pb) + rho·√(qa·qb), and likewise for the others.

    >>> [round(cell, 3) for cell in compute_projector_cells(0.5, 0.5, 0.0, 0.5, 1.0)]
    [0.375, 0.125, 0.375, 0.125, 0.25, 0.25, 0.25, 0.25]
    """
    qa, qb, s = 1.0 - pa, 1.0 - pb, 1.0 - rho * rho
    root_pa, root_qa, root_pb, root_qb = sqrt(pa), sqrt(qa), sqrt(pb), sqrt(qb)
    k11 = root_pa * root_pb + rho * root_qa * root_qb
    k10 = root_pa * root_qb - rho * root_qa * root_pb
    k01 = root_qa * root_pb - rho * root_pa * root_qb
    k00 = root_qa * root_qb + rho * root_pa * root_pb
    return (
        pa * (k11 * k11 + mu * qa * s),
        pa * (k10 * k10 + (1.0 - mu) * qa * s),
        qa * (k01 * k01 + mu * pa * s),
        qa * (k00 * k00 + (1.0 - mu) * pa * s),
        pb * (k11 * k11 + lam * qb * s),
        qb * (k10 * k10 + lam * pb * s),
        pb * (k01 * k01 + (1.0 - lam) * qb * s),
        qb * (k00 * k00 + (1.0 - lam) * pb * s),
    )


def compute_clipped_cells(pa: float, pb: float, conditional: float, interference: float) -> Cells:
    """Compute the eight cells of the Quantum Sequential Sampler, as Huang et al.'s fits do.

    `pa` is P(A), `pb` is P(B) and `conditional` is P(B | A), so F11 = pa·conditional.
    `interference` shifts G11, G10 and F00, each clipped between 0 and its marginal. Such tables
    need not be realisable by projectors, and clipping can violate the QQ equality.

    >>> [round(cell, 3) for cell in compute_clipped_cells(0.8, 0.4, 0.5, 0.1)]
    [0.4, 0.4, 0.2, 0.0, 0.3, 0.5, 0.1, 0.1]
    """
    f11 = pa * conditional
    f10 = pa - f11
    g11 = min(max(f11 - interference, 0.0), pb)
    g10 = min(max(f10 + (interference if pa >= pb else -interference), 0.0), 1.0 - pb)
    g00 = 1.0 - pb - g10
    f00 = min(max(g00 - interference, 0.0), 1.0 - pa)
    return f11, f10, 1.0 - pa - f00, f00, g11, g10, pb - g11, g00
