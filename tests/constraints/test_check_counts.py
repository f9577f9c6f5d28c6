from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from qcog import InputError, check, probability
from qcog.constraints.count_constraints import AnswerTables, check_cycle
from qcog.constraints.pair_projectors import fit_both_orders
from qcog.constraints.pair_tables import compute_clipped_cells, compute_projector_cells
from qcog.optimize import conic
from qcog.tables.reader import read

ANSWERS = list(product(("yes", "no"), repeat=2))


def build_counts(tables):
    """Build counts from {order: cells}, with the first question's answer varying slowest."""
    rows = [
        {"questions": " ".join(order), "answers": " ".join(answers), "count": round(count)}
        for order, cells in tables.items()
        for answers, count in zip(product(("yes", "no"), repeat=len(order)), cells, strict=True)
    ]
    return pd.DataFrame(rows)


def split_orders(cells, sample_size=10_000, pair="AB"):
    cells = sample_size * np.array(cells)
    return {pair: cells[:4], pair[::-1]: cells[[4, 6, 5, 7]]}


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        ([0.4, 0.1, 0.2, 0.3] * 2, "classical"),
        (compute_projector_cells(0.5, 0.5, 0, 0.5, 1), "quantum"),
        (compute_clipped_cells(0.8, 0.2, 0.5, 0.1), "neither"),  # violates QQ
        (compute_clipped_cells(0.5, 0.5, 0.9, 0.2), "neither"),  # violates a cone, not QQ
    ],
)
def test_realisability_verdict_decides_whether_model_exists(cells, verdict):
    result = check(build_counts(split_orders(cells)))
    assert result.test("realisability").verdict == verdict
    if verdict == "neither":
        with pytest.raises(InputError, match="no projectors"):
            result.model()
        return
    model = result.model()
    for text, cell in ("P(~A then B)", cells[2]), ("P(~B then A)", cells[5]):
        assert probability(text, model.state, model.projectors) == pytest.approx(cell, abs=1e-9)


def test_realisability_rejection_depends_on_sample_size():
    cells = [0.4, 0.05, 0.05, 0.5, 0.2, 0.05, 0.05, 0.7]
    actual = [
        check(build_counts(split_orders(cells, sample_size))).test("realisability")
        for sample_size in (100, 100_000)
    ]
    unrealisable_cells = compute_clipped_cells(0.5, 0.5, 0.9, 0.2)
    actual += [
        check(build_counts(split_orders(unrealisable_cells, sample_size))).test("realisability")
        for sample_size in (20, 2000)
    ]
    assert [finding.verdict == "neither" for finding in actual] == [False, False, False, True]


@pytest.mark.parametrize("table", [[45, 5, 5, 45, 25, 1, 9, 65], [30, 0, 0, 10, 5, 0, 0, 35]])
def test_pair_fit_deviance_matches_multistart_minimum(table):
    table = np.array(table)
    totals = table.reshape(2, 4).sum(axis=1).repeat(4)

    def compute_g2(box):
        expected = totals * np.maximum(compute_projector_cells(*box), 1e-12)
        return 2 * np.sum(table * np.log(np.maximum(table, 1) / expected))

    bounds = [(0, 1), (0, 1), (-1, 1), (0, 1), (0, 1)]
    start_points = np.random.default_rng(0).uniform(0.2, 0.8, (4, 5))
    min_g2 = min(
        optimize.minimize(compute_g2, start_point, bounds=bounds).fun
        for start_point in start_points
    )
    fit = fit_both_orders(table)
    assert fit.g2 == pytest.approx(min_g2, abs=1e-3)
    assert fit.df > 1


def test_disjunction_effect_is_quantum_only_inside_cone():
    sequence_counts = 1000 * np.array([0.45, 0.05, 0.4, 0.1])  # the cone allows a change of 0.141
    small_effect, large_effect = (
        check(build_counts({"AB": sequence_counts, "B": [yes_count, 1000 - yes_count]}))
        for yes_count in (750, 500)
    )
    assert small_effect.test("total probability").estimate == pytest.approx(-0.1)
    assert [result.test("realisability").verdict for result in (small_effect, large_effect)] == [
        "quantum",
        "neither",
    ]
    model = small_effect.model()
    assert model.dimension == 3
    assert probability("P(B)", model.state, model.projectors) == pytest.approx(0.75)


def test_popescu_rohrlich_box_exceeds_quantum_limit():
    correlated_counts, anticorrelated_counts = [50, 0, 0, 50], [0, 50, 50, 0]
    result = check(
        build_counts(
            {
                "AB": correlated_counts,
                "CB": correlated_counts,
                "CD": correlated_counts,
                "AD": anticorrelated_counts,
            }
        )
    )
    actual = result.test("contextuality")
    assert (actual.estimate, actual.details["s"], actual.verdict) == (2, 4, "neither")
    assert result.test("joint model").verdict == "neither"


@pytest.mark.parametrize("seed", range(6))
def test_cycle_statistics_match_enumeration_of_signs(seed):
    cycle_length = 3 + seed % 3
    tables = np.random.default_rng(seed).integers(1, 100, (cycle_length, 2, 2))
    proportions, values = tables / tables.sum(axis=(1, 2), keepdims=True), np.array([1, -1])
    odd_parity_signs = [
        signs for signs in product(values, repeat=cycle_length) if np.prod(signs) < 0
    ]
    cycle_sum = max(np.dot(odd_parity_signs, proportions @ values @ values))
    first_means, second_means = proportions.sum(axis=2) @ values, proportions.sum(axis=1) @ values
    delta = sum(abs(first_means[i] - second_means[i - 1]) for i in range(cycle_length))
    orders = {
        f"{'ABCDE'[i]}{'ABCDE'[(i + 1) % cycle_length]}": tables[i].ravel()
        for i in range(cycle_length)
    }
    cycle_finding, contextuality = check_cycle(
        AnswerTables(read(build_counts(orders)).levels["all"]), tuple("ABCDE"[:cycle_length])
    )
    assert (cycle_finding.estimate, contextuality.estimate) == pytest.approx(
        (cycle_sum, cycle_sum - (cycle_length - 2) - delta)
    )


def test_joint_model_reproduces_three_pairs():
    cells = compute_projector_cells(0.5, 0.5, 0, 0.5, 1)
    tables = [split_orders(cells, 800, "".join(pair)) for pair in combinations("ABC", 2)]
    model = check(build_counts(tables[0] | tables[1] | tables[2])).model()
    assert probability("P(B then C)", model.state, model.projectors) == pytest.approx(0.375)
    assert set(model.projectors) == set("ABC")


def test_full_orders_are_compared_with_aligned_answers():
    table = np.arange(10, 90, 10).reshape(2, 2, 2)
    result = check(build_counts({"ABC": table.ravel(), "BCA": table.transpose(1, 2, 0).ravel()}))
    actual = result.test("order effect", "A, B, C")
    assert (actual.statistic, actual.df) == (pytest.approx(0, abs=1e-9), 7)


def test_dependent_first_answer_fits_neither_theory():
    actual = check(build_counts({"AB": [40, 40, 10, 10], "A": [50, 50]})).test("first answer")
    assert (actual.estimate, actual.verdict) == (pytest.approx(0.3), "neither")


def test_ternary_questions_get_only_classical_tests():
    rows = [
        ("A B", f"{answer_a} {answer_b}", 10) for answer_a in "xyz" for answer_b in ("yes", "no")
    ]
    rows += [
        ("B A", f"{answer_b} {answer_a}", 10 + 30 * (answer_a == "x"))
        for answer_a in "xyz"
        for answer_b in ("yes", "no")
    ]
    result = check(pd.DataFrame(rows, columns=["questions", "answers", "count"]))
    expected = stats.chi2_contingency([[10] * 6, [40, 40, 10, 10, 10, 10]], lambda_=0)
    assert result.test("order effect").p == pytest.approx(expected.pvalue)
    assert any("leave out A" in sentence for sentence in result.section().conclusions)


def test_repeating_answers_leaves_p_values_unchanged():
    rng = np.random.default_rng(0)
    rows = [
        (participant, order, " ".join(ANSWERS[rng.integers(4)]))
        for participant, order in enumerate(["A B", "B A"] * 20)
    ]
    table = pd.DataFrame(rows, columns=["participant", "questions", "answers"])
    p_values_2, p_values_200 = (
        check(table.assign(count=repeat_count)).tests.set_index("subject").p
        for repeat_count in (2, 200)
    )
    assert p_values_2.tolist() == pytest.approx(p_values_200.tolist())


ORDER_STUDIES = {  # q with the questions in alphabetical order, |z|, G², X², and the order G²
    "clinton_gore": (-0.0031, 0.1090, 0.0119, 0.0119, 10.16),
    "gingrich_dole": (0.0031, 0.0896, 0.0080, 0.0080, 4.44),
    "white_black": (0.0189, 0.7419, 0.5511, 0.5505, 73.00),
    "rose_jackson": (-0.1514, 5.3026, 28.5716, 28.1177, 67.22),
    "lab_racial_hostility": (-0.0757, 1.2162, 1.4842, 1.4792, 28.73),
    "lab_affirmative_action": (-0.0430, 0.8312, 0.6945, 0.6909, 1.67),
}


def test_order_studies_match_known_statistics(data):
    result = check(data / "question_order" / "wang_busemeyer_2013.csv", by="study")
    for study, (*expected, order_g2) in ORDER_STUDIES.items():
        qq = result.test("QQ equality", group=study)
        actual = qq.estimate, abs(qq.details["z"]), qq.statistic, qq.details["x2"]
        assert actual == pytest.approx(expected, abs=5e-5)
        assert result.test("order effect", group=study).statistic == pytest.approx(
            order_g2, abs=5e-3
        )


def test_contextuality_studies_match_known_statistics(data):
    result = check(data / "contextuality" / "cyclic_rank4.csv", by="study")
    for study, expected in {
        "snow_queen_correct": (4, 1.5482, 0.4518),
        "snow_queen_all": (3.3472, 1.0685, 0.2787),
        "animal_acts": (2.4198, 3.7778, -3.3580),
    }.items():
        actual = result.test("contextuality", group=study)
        assert (*actual.details.values(), actual.estimate) == pytest.approx(expected, abs=5e-5)
        assert (actual.verdict == "classical") == (study == "animal_acts")


def test_categorisation_study_matches_published_interference(data, pytestconfig):
    result = check(
        data / "wang2016_categorization" / "experiment1_counts.csv",
        codebook=pytestconfig.rootpath / "examples" / "codebooks" / "wang2016_categorization.csv",
        group="face_type",
    )
    for face, proportions, expected_test, constant_answer_count, expected_g2 in [
        ("bad", (0.6029, 0.5701, 0.0327), (2.239, 168, 0.026), 43, 6.342),
        ("good", (0.4031, 0.3951, 0.0080), (0.608, 168, 0.544), 31, 0.384),
    ]:
        actual = result.test("total probability", group=face)
        assert (*actual.details["shares"], actual.estimate) == pytest.approx(proportions, abs=5e-5)
        assert (actual.statistic, actual.df, actual.p) == pytest.approx(expected_test, abs=5e-4)
        assert actual.details["always_answered"][face] == constant_answer_count
        assert actual.details["g2"] == pytest.approx(expected_g2, abs=5e-4)


def test_unconverged_fit_is_reported_and_rejects_no_quantum_limit(monkeypatch):
    table, solve_program = (
        build_counts(split_orders(compute_clipped_cells(0.5, 0.5, 0.9, 0.2))),
        conic.solve_program,
    )
    finding = check(table).test("realisability")
    assert (finding.details["converged"], finding.verdict) == (True, "neither")
    monkeypatch.setattr(
        conic,
        "solve_program",
        lambda *args, **kw: replace(solve_program(*args, **kw), status="stalled"),
    )
    result = check(table)
    finding = result.test("realisability")
    assert (finding.details["converged"], finding.p_quantum) == (False, None)
    assert finding.verdict == "quantum" and "did not converge" in result.section().conclusions[-1]
    fits = pd.DataFrame({"P(A)": [0.5], "P(B)": 0.5, "P(B | A)": 0.9, "interference": 0.2})
    assert "did not converge" in check(fits, jobs=1).section().conclusions[-1]
