import numpy as np
import pandas as pd
import pytest

import qcog
from derivations import updating_rules
from qcog.published import basieva


@pytest.mark.parametrize(
    ("number", "purities", "kappa", "zeros"),
    [(1, (0.201, 0.331, 0.942), 5.0, (0.41, 0.45)), (2, (0.215, 0.344, 0.924), 3.9, (0.48, 0.49))],
)
def test_basieva_tables_give_reference_bounds_and_no_projector(number, purities, kappa, zeros):
    group = qcog.fit_population(basieva.table(number)).group()
    low, high = group.purity
    assert (low, group.purity_floor, high) == pytest.approx(purities, abs=5e-4)
    assert group.kappa == pytest.approx(kappa, abs=0.05)
    assert (group.predicted_zeros, group.observed_zeros) == pytest.approx(zeros, abs=0.005)
    assert (group.projectors, group.purity_kind) == ({}, "bounds from summaries")


@pytest.mark.parametrize("seed", range(4))
def test_bounds_contain_purity_of_underlying_participants(seed):
    rng, derivation = np.random.default_rng(seed), updating_rules
    points = rng.multinomial(100, rng.dirichlet(rng.uniform(0.05, 2, 4), 50))
    bins = {"0": (0, 0)} | {f"{low}-{low + 9}": (low, low + 9) for low in range(1, 100, 10)}
    columns = {"hypothesis": list("abcd"), "mean": points.mean(axis=0), "sd": points.std(axis=0)}
    columns |= {
        name: ((points >= lower) & (points <= upper)).sum(axis=0)
        for name, (lower, upper) in bins.items()
    }
    table = pd.concat(
        [pd.DataFrame(columns).assign(stage=stage) for stage in ("prior", "posterior")]
    )
    group = qcog.fit_population(table).group()
    assert group.purity[0] <= group.purity_floor <= qcog.belief(points).purity() <= group.purity[1]
    ratio = np.sum(columns["mean"] * (100 - columns["mean"])) / points.var(axis=0).sum()
    kappa = derivation.solve_for_precision().subs(
        {derivation.variance_ratio: ratio, derivation.point_count: 100}
    )
    assert group.kappa == pytest.approx(float(kappa))


def test_means_alone_give_only_lower_bound():
    result = qcog.fit_population(basieva.table(1)[["hypothesis", "stage", "mean"]])
    assert (result.group().purity[1], result.group().kappa) == (1, None)
    assert list(qcog.figures(result)) == ["bounds"]
