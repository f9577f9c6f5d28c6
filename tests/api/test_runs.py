import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from qcog import InputError
from qcog.api.runs import Run, TableRunOptions
from qcog.parallel import SEED
from qcog.storage.result_file import encode_result
from tests import toy_job
from tests.real_jobs import parametrize_real_jobs
from tests.toy_job import read_files, run_toy_job, wait_until


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job": 2}, "'job'.*'jobs'"),
        ({"where": "a > 1"}, "'where'"),
        ({"jobs": 0}, "--jobs .* 1 .* 0"),
        ({"jobs": 1.5}, r"--jobs .* 1\.5"),
        ({"seed": -1}, "--seed .* 0 .* -1"),
        ({"seed": "1"}, "--seed .* '1'"),
        ({"progress": "yes"}, "progress .* 'yes'"),
        ({"force": "no", "out": "results"}, "force .* 'no'"),
        ({"out": ""}, "--out .* ''"),
        ({"out": 3}, "--out .* 3"),
        ({"scheduler": 8786}, "--scheduler .* 8786"),
    ],
)
def test_invalid_option_is_rejected_by_name(options, message):
    with pytest.raises(InputError, match=message):
        run_toy_job(**options)


def test_settings_hold_only_options_that_affect_result():
    result = run_toy_job("Ohio", jobs=2, seed=None)
    assert result.settings == {"name": "Ohio", "size": 6, "seed": SEED}
    assert result.notes == ("Read Ohio.",)


@pytest.mark.parametrize("seed", [0, 1])
def test_seed_option_seeds_the_draws(seed):
    expected = np.random.default_rng([seed, 0]).random(4)
    assert run_toy_job(seed=seed).draws[0].values.tolist() == expected.tolist()


def test_saved_files_depend_on_seed_but_not_on_jobs(tmp_path):
    for name, options in {"one": {"jobs": 1}, "many": {"jobs": 3}, "other": {"seed": 1}}.items():
        run_toy_job(out=tmp_path / name, **options)
    assert read_files(tmp_path / "one") == read_files(tmp_path / "many")
    assert read_files(tmp_path / "one")["toy.csv"] != read_files(tmp_path / "other")["toy.csv"]


def interrupt_after_four_items(label, done_count, total_count):
    if done_count == 4:
        raise KeyboardInterrupt


def count_resumed_items(start_run):
    done_counts = []
    start_run(progress=lambda label, done, total: done_counts.append(done))
    return done_counts[0]


@pytest.fixture
def interrupted_directory(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_toy_job(out=tmp_path / "out", progress=interrupt_after_four_items)
    return tmp_path / "out"


def test_interrupted_run_resumes_to_identical_files(interrupted_directory, tmp_path):
    assert count_resumed_items(partial(run_toy_job, out=interrupted_directory, jobs=1)) == 4
    run_toy_job(out=tmp_path / "uninterrupted")
    assert read_files(interrupted_directory) == read_files(tmp_path / "uninterrupted")
    assert not any(path.is_dir() for path in interrupted_directory.iterdir())


@parametrize_real_jobs
def test_real_job_resumes_from_checkpoint_to_identical_result(real_job, tmp_path, monkeypatch):
    results, pending_counts = [], []

    def interrupt_saving(result):
        results.append(encode_result(result))
        raise KeyboardInterrupt

    monkeypatch.setattr("qcog.api.runs.build_output_files", interrupt_saving)
    for progress in (None, lambda label, done, total: pending_counts.append(total - done)):
        with pytest.raises(KeyboardInterrupt):
            real_job(out=tmp_path, progress=progress)
    assert set(pending_counts) == {0}
    assert results[0] == results[1]


def test_truncated_checkpoint_line_is_recomputed(interrupted_directory):
    (checkpoint,) = interrupted_directory.rglob("*.jsonl")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-5])
    assert count_resumed_items(partial(run_toy_job, out=interrupted_directory)) == 3


@pytest.mark.parametrize("change", [{"seed": 1}, {"name": "other"}])
def test_changed_settings_invalidate_checkpoint(interrupted_directory, change):
    assert count_resumed_items(partial(run_toy_job, out=interrupted_directory, **change)) == 0


def test_changed_version_invalidates_checkpoint(interrupted_directory, monkeypatch):
    monkeypatch.setattr("qcog.__version__", "99")
    assert count_resumed_items(partial(run_toy_job, out=interrupted_directory)) == 0


def test_changed_data_invalidate_checkpoint(tmp_path):
    table = tmp_path / "ratings.csv"

    def run_on_table(rating, progress):
        table.write_text(f"participant,P(A),P(B)\nann,{rating},40\n")
        options = {"out": tmp_path / "out", "progress": progress}
        with Run(options, options_type=TableRunOptions) as run:
            run.read_study(table)
            run.workers.map(partial(toy_job.draw_values, 0, None), range(5), label="Drawing")

    with pytest.raises(KeyboardInterrupt):
        run_on_table(70, interrupt_after_four_items)
    assert count_resumed_items(partial(run_on_table, 71)) == 0
    assert count_resumed_items(partial(run_on_table, 70)) == 4


def test_stages_with_equal_labels_have_separate_checkpoints(tmp_path):
    with Run({"out": tmp_path}) as run:
        first_draws, second_draws = (
            run.workers.map(partial(toy_job.draw_values, seed, None), [0], label="x")
            for seed in (1, 2)
        )
    assert not np.array_equal(first_draws[0].values, second_draws[0].values)


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_signalled_process_exits_promptly_and_resumes(signal_number, expected_status, tmp_path):
    block_file, output_directory = tmp_path / "gate", tmp_path / "out"
    block_file.touch()
    command = [
        sys.executable,
        toy_job.__file__,
        "toy",
        "toy",
        "--gate",
        block_file,
        "--out",
        output_directory,
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(
                lambda: [
                    path
                    for path in output_directory.rglob("*.jsonl")
                    if path.read_text().count("\n") == 3
                ]
            )
            process.send_signal(signal_number)
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == expected_status
    assert count_resumed_items(partial(run_toy_job, out=output_directory)) == 3
    run_toy_job(out=tmp_path / "uninterrupted")
    assert read_files(output_directory) == read_files(tmp_path / "uninterrupted")
