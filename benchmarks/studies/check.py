"""Type I error of `qcog check`, and the numerical error of its joint models.

Run with `python -m benchmarks.studies.check`. All data are simulated.
"""

from itertools import combinations

import numpy as np

from qcog.constraints.joint_projectors import build_joint_model, compute_max_error
from qcog.constraints.pair_projectors import compute_model_cells, fit_both_orders
from qcog.constraints.pair_tables import compute_projector_cells
from qcog.inference.sampling_error import compute_chi_square_p
from qcog.quantum.model import HilbertModel, compute_span_projector

PARAMETERS_BY_REGION = {
    "inside the region": (0.4, 0.6, 0.3, 0.5, 0.5),
    "on one cone": (0.4, 0.6, 0.3, 0.5, 1),
    "on two cones": (0.4, 0.6, 0.3, 0, 1),
    "on all four cones": (0.3, 0.7, 1, 0, 0),
}


def estimate_type_1_error(
    parameters: tuple, participant_count: int, rng: np.random.Generator, repeat_count: int
) -> float:
    """Return the rejection rate at 5% for counts drawn from `projector_cells(*parameters)`."""
    tables = np.reshape(compute_projector_cells(*parameters), (2, 4))
    fits = [
        fit_both_orders(rng.multinomial(participant_count, tables).ravel())
        for _ in range(repeat_count)
    ]
    return np.mean([compute_chi_square_p(fit.g2, fit.df) < 0.05 for fit in fits])


def compute_joint_model_error(events: str, rng: np.random.Generator) -> float:
    """Return the maximum cell error of the joint model rebuilt from a random model's tables.

    The random model is real and low-dimensional, classical, or has a nearly certain event. All
    three kinds lie on the boundary of the feasible set.
    """
    dimension, model_kind = rng.integers(2, 6), rng.integers(3)
    spans = {name: rng.normal(size=(dimension, rng.integers(1, dimension))) for name in events}
    projectors = {name: compute_span_projector(span) for name, span in spans.items()}
    state = rng.normal(size=dimension)
    if model_kind == 1:
        projectors = {name: np.diag(rng.integers(0, 2, dimension) * 1.0) for name in events}
    if model_kind == 2:
        state = projectors["A"] @ state + 10.0 ** rng.integers(-20, -1) * state
    model = HilbertModel(state / np.linalg.norm(state), projectors)
    tables = {pair: compute_model_cells(model, pair) for pair in combinations(events, 2)}
    return compute_max_error(build_joint_model(tables), tables)


def main() -> None:
    """Print the rejection rate of each region and the maximum error of the joint models."""
    rng = np.random.default_rng(0)
    for region, parameters in PARAMETERS_BY_REGION.items():
        for participant_count in (50, 500):
            rate = estimate_type_1_error(parameters, participant_count, rng, repeat_count=1000)
            print(
                f"Quantum tables {region}, {participant_count} people an order: "
                f"{rate:.1%} rejected at 5%"
            )
    for events, repeat_count in ("ABC", 600), ("ABCD", 150), ("ABCDE", 30):
        max_error = max(compute_joint_model_error(events, rng) for _ in range(repeat_count))
        print(
            f"{repeat_count} joint models of {len(events)} events: "
            f"worst cell off by {max_error:.1e}"
        )


if __name__ == "__main__":
    main()
