import json

import numpy as np
import pytest
import qutip

import qcog
from qcog.cli.app import run_command_line
from qcog.published import basieva

PRIOR, POSTERIOR = [0, 50, 20, 20, 10], [65, 30, 4, 1, 0]
ARGUMENTS = ["projector", "--prior", "0,50,20,20,10", "--posterior", "65,30,4,1,0"]


def assert_reproduces_update(result, posterior, evidence, state=None):
    state = result.state if state is None else state
    updated_state = qcog.belief(qcog.condition(state, result.projector))
    assert updated_state.diag().real == pytest.approx(posterior, abs=1e-10)
    assert qutip.expect(result.projector, state) == pytest.approx(evidence, abs=1e-10)


@pytest.mark.parametrize(
    ("experiment_number", "max_evidence", "bayes_limit", "max_reverse"),
    [(1, 0.767438706, 0.044029851, 0.899090464), (2, 0.721487341, 0.040698418, 0.872216391)],
)
def test_rank_two_projector_reproduces_all_four_ratings(
    experiment_number, max_evidence, bayes_limit, max_reverse
):
    means = basieva.experiment(experiment_number)

    def solve_with_reverse(reverse):
        options = {"hypotheses": means.hypotheses, "evidence": means.evidence}
        return qcog.find_projector(
            means.prior, means.posterior, reverse={means.suspect: reverse}, **options
        )

    result = solve_with_reverse(means.reverse)
    matrix, state = result.projector.full(), result.state.full().ravel()
    index, joint_probabilities = means.hypotheses.index(means.suspect), np.abs(matrix @ state) ** 2
    errors = [
        matrix @ matrix - matrix,
        matrix.conj().T - matrix,
        np.trace(matrix) - 2,
        np.abs(state) ** 2 - np.divide(means.prior, sum(means.prior)),
        joint_probabilities / means.evidence - np.divide(means.posterior, sum(means.posterior)),
        matrix[index, index] - means.reverse,
    ]
    assert max(np.abs(error).max() for error in errors) < 1e-12
    assert (*result.evidence_range, result.bayes_limit) == pytest.approx(
        (0, max_evidence, bayes_limit), abs=1e-9
    )
    assert [rival.fits for rival in result.rivals] == [False, False, True]
    assert [solve_with_reverse(max_reverse + offset).feasible for offset in (-2e-9, 2e-9)] == [
        True,
        False,
    ]


def test_command_prints_projector_that_gives_update(capsys):
    assert run_command_line([*ARGUMENTS, "--evidence", "20%", "--rank", "3", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    matrix, state = (np.array(document[key]) @ [1, 1j] for key in ("projector", "state"))
    assert np.abs(matrix @ state) ** 2 == pytest.approx(0.2 * np.divide(POSTERIOR, 100))
    assert (document["feasible"], document["rank"]) == (True, 3)
    assert not document["bayes"]["feasible"]


def test_infeasible_request_names_bound_and_exits_with_one(capsys):
    assert run_command_line([*ARGUMENTS, "--evidence", "0.9", "--json"]) == 1
    document = json.loads(capsys.readouterr().out)
    assert "0.271923" in document["reason"] and "projector" not in document
    assert run_command_line(["projector", "--prior", "1,0", "--posterior", "0,1", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["evidence_range"] is None


@pytest.mark.parametrize("evidence", [0.3, 0.5, 0.9, 0.99])
def test_suggested_relaxations_are_feasible(evidence):
    hypothesis_remedy, sequence_remedy = qcog.find_projector(
        PRIOR, POSTERIOR, evidence=evidence
    ).remedies
    weight = float(hypothesis_remedy.split("holds ")[1].split()[0])
    extended_beliefs = [
        [*np.multiply(values, (1 - weight) / 100), weight] for values in (PRIOR, POSTERIOR)
    ]
    assert qcog.find_projector(*extended_beliefs).evidence == pytest.approx(evidence, abs=1e-5)
    step_count = int(sequence_remedy.split()[0].replace("Two", "2"))
    joint_probabilities = [
        qcog.find_sequence([PRIOR, POSTERIOR], steps=candidate_count).joint
        for candidate_count in (step_count - 1, step_count)
    ]
    assert joint_probabilities[0] < evidence <= joint_probabilities[1]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--prior=-10,60,50 --posterior 1,0,0", "0 or more, found -10"),
        ("--prior 50,50 --posterior 1,0,0", "found 2 and 3 values"),
        ("--prior 30,30 --posterior 50,50", "sum to 1 or 100, found 60"),
        ("--prior 50,x --posterior 50,50", "must be a number, found 'x'"),
        ("--prior 50,nan --posterior 50,50", "found nan"),
        ("--prior 1/0,0 --posterior 50,50", "must be a number"),
        ("--prior 1 --posterior 1", "from 2 to"),
        ("--prior 50,50", "both --prior and --posterior"),
        ("--prior 50,50 --posterior 1,0 --evidence 40", "write 40%"),
        ("--prior 50,50 --posterior 1,0 --evidence nan", "from 0 to 1"),
        ("--prior 50,50 --posterior 1,0 --rank 3", "from 1 to 2"),
        ("--prior 50,50 --posterior 1,0 --reverse 3=0.5", "position from 1 to 2"),
        ("--prior 50,50 --posterior 1,0 --reverse 0.5", "Chad=0.79"),
        ("--prior 50,50 --posterior 1,0 --hypotheses a,a", "name of its own"),
        ("--prior 50,50 --posterior 1,0 --hypotheses a", "each of 2 values"),
        ("--prior 50,50 --posterior 1,0 --hypothesis-ranks 2", "needs 2 ranks"),
        ("--prior 50,50 --posterior 1,0 --by group", "applies to a file"),
        ("--prior 1,1e-999999999 --posterior 1,0 --exact", "at most 30 digits"),
    ],
)
def test_invalid_arguments_give_one_line_error(arguments, expected_message, capsys):
    assert run_command_line(["projector", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


def test_rounded_sum_is_normalised_with_note():
    result = qcog.find_projector([33, 33, 33], "1/2, 1/4, 1/4")
    assert result.notes == ("The prior sums to 99 and was normalised.",)
    assert result.request.prior == pytest.approx(1 / 3)


def test_dict_values_are_aligned_by_name():
    result = qcog.find_projector({"a": 0.9, "b": 0.1}, {"b": 1, "a": 0})
    assert result.evidence == pytest.approx(0.1)


def test_random_solutions_depend_on_seed_and_satisfy_request():
    options = {"evidence": 0.2, "rank": 2, "random": True}
    results = [qcog.find_projector(PRIOR, POSTERIOR, seed=seed, **options) for seed in (1, 1, 2)]
    assert np.array_equal(results[0].matrix, results[1].matrix)
    assert not np.allclose(results[0].matrix, results[2].matrix)
    assert_reproduces_update(results[2], np.divide(POSTERIOR, 100), 0.2)


def test_qutip_prior_keeps_phases():
    ket = qutip.rand_ket(4, seed=1)
    for state in (ket, ket.proj()):
        result = qcog.find_projector(state, [0.1, 0.2, 0.3, 0.4], evidence=0.3, rank=2)
        assert_reproduces_update(result, [0.1, 0.2, 0.3, 0.4], 0.3, state)


def test_mixed_prior_is_feasible_infeasible_or_undecided():
    state, posterior = qcog.belief([[0.8, 0.2, 0], [0.1, 0.3, 0.6]]), [0.2, 0.5, 0.3]
    low, high = qcog.find_projector(state, posterior).evidence_range
    for evidence in (low, (low + high) / 2, high):
        result = qcog.find_projector(state, posterior, evidence=evidence)
        assert_reproduces_update(result, posterior, evidence, state)
    statuses = [
        qcog.find_projector(state, posterior, evidence=requested_evidence).exit_status
        for requested_evidence in (0.85, 0.99)
    ]
    assert statuses == [3, 1]


def test_saved_result_round_trips(tmp_path):
    options = {"hypotheses": ["=1+1", "$x^", "<b>"], "reverse": {1: 0.5}, "evidence": 0.3}
    result = qcog.find_projector([2, 3, 95], [50, 20, 30], out=tmp_path / "out", **options)
    loaded_result = qcog.load(tmp_path / "out")
    assert str(loaded_result) == str(result) and loaded_result.projector == result.projector
    assert {path.stem for path in tmp_path.glob("out/*.png")} == {"update", "evidence", "projector"}


def test_infeasible_reverse_names_constraint_to_drop():
    means = basieva.experiment(1)
    update = means.prior, means.posterior
    (rank_remedy,) = qcog.find_projector(*update, evidence=0.4, reverse={3: 0.79}, rank=1).remedies
    assert "rank 2" in rank_remedy
    (evidence_remedy,) = qcog.find_projector(*update, evidence=0.76, reverse={3: 0.89}).remedies
    suggested_evidence = float(evidence_remedy.split()[-1].rstrip("."))
    assert qcog.find_projector(
        *update, evidence=suggested_evidence - 1e-6, reverse={3: 0.89}
    ).feasible
    assert not qcog.find_projector(
        *update, evidence=suggested_evidence + 1e-6, reverse={3: 0.89}
    ).feasible
    assert not qcog.find_projector(*update, evidence=0.4, reverse={3: 0.2}).remedies
