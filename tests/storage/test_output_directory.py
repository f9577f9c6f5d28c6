import errno
import itertools
import os
import signal
import subprocess
import sys

import pytest

from qcog import InputError
from qcog.storage.output_directory import OutputDirectory, validate_output_file, write_file
from tests.toy_job import read_files, run_toy_job

OLD_FILES = {"result.json": b"old", "fits.csv": b"old", "stale.png": b"old"}
NEW_FILES = {"result.json": b"new", "fits.csv": b"new", "extra.pdf": b"new"}


def save_files(path, files, *, force=False):
    with OutputDirectory(path, force=force) as directory:
        directory.write_files(files)


def read_visible_files(directory):
    return {name: text for name, text in read_files(directory).items() if not name.startswith(".")}


def fail_on_progress(*_):
    pytest.fail("the work started")


def test_existing_results_are_rejected_before_the_work_without_force(tmp_path):
    save_files(tmp_path, OLD_FILES)
    with pytest.raises(InputError, match=r"already holds results.*--force"):
        run_toy_job(out=tmp_path, progress=fail_on_progress)
    assert read_visible_files(tmp_path) == OLD_FILES


def test_force_replaces_and_removes_only_saved_files(tmp_path):
    (tmp_path / "ratings.csv").write_bytes(b"mine")
    save_files(tmp_path, OLD_FILES)
    save_files(tmp_path, NEW_FILES, force=True)
    assert read_visible_files(tmp_path) == NEW_FILES | {"ratings.csv": b"mine"}


@pytest.mark.parametrize("name", ["result.json", "fits.csv"])
def test_force_keeps_user_file_with_conflicting_name(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name} was not written by qcog"):
        save_files(tmp_path, NEW_FILES, force=True)
    assert os.listdir(tmp_path) == [name]
    assert read_visible_files(tmp_path) == {name: b"mine"}


def test_manifest_cannot_reach_outside_its_directory(tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    save_files(tmp_path / "out", OLD_FILES)
    (tmp_path / "out" / ".qcog-files").write_text('["../mine", "result.json", "fits.csv"]')
    save_files(tmp_path / "out", NEW_FILES, force=True)
    assert read_visible_files(tmp_path) == {"mine": b"mine"}


@pytest.mark.parametrize("out", ["file", "file/below", "x" * 300])
def test_invalid_directory_is_rejected_before_the_work(tmp_path, out):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"is a file|Cannot write to"):
        run_toy_job(out=tmp_path / out, progress=fail_on_progress)


def test_failed_run_leaves_no_empty_directories(tmp_path):
    with pytest.raises(InputError):
        run_toy_job(out=tmp_path / "a" / "b", progress="wrong")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("successful_write_count", range(len(NEW_FILES) + 1))
def test_full_disk_leaves_earlier_results_intact(tmp_path, monkeypatch, successful_write_count):
    save_files(tmp_path, OLD_FILES)
    write_count = itertools.count()

    def fail_when_full(_):
        if next(write_count) >= successful_write_count:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_when_full)
    with pytest.raises(InputError, match="No space left on device"):
        save_files(tmp_path, NEW_FILES, force=True)
    assert read_visible_files(tmp_path) == OLD_FILES
    assert not (tmp_path / ".qcog-work").exists()


# Iteration n saves in a child process that receives SIGKILL at its n-th file operation.
KILLED_SAVES = f"""
import itertools, os, signal, sys
from qcog.storage.output_directory import OutputDirectory

for steps in itertools.count():
    with OutputDirectory(str(steps)) as directory:
        directory.write_files({OLD_FILES})
    if not os.fork():
        operation_count = itertools.count()
        sys.addaudithook(
            lambda event, _: (event == "open" or event.startswith("os."))
            and next(operation_count) == steps
            and os.kill(os.getpid(), signal.SIGKILL)
        )
        with OutputDirectory(str(steps), force=True) as directory:
            directory.write_files({NEW_FILES})
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -{signal.SIGKILL:d}:
        sys.exit(status)
"""


def test_kill_during_save_leaves_old_or_new_results(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_SAVES], cwd=tmp_path, check=True)
    final_states = []
    for path in tmp_path.iterdir():
        assert set(read_visible_files(path).values()) <= {b"old", b"new"}
        assert "result.json" in read_visible_files(path)
        with OutputDirectory(
            path, force=True
        ):  # the next run finishes any moves that were interrupted
            final_states.append(read_visible_files(path))
    assert final_states.count(OLD_FILES) > 5
    assert final_states.count(NEW_FILES) > 5
    assert all(state in (OLD_FILES, NEW_FILES) for state in final_states)


def test_named_file_is_replaced_only_with_force(tmp_path):
    path = tmp_path / "proof.json"
    write_file(validate_output_file(path, option="--certificate", force=False), b"old")
    with pytest.raises(InputError, match="--force"):
        validate_output_file(path, option="--certificate", force=False)
    write_file(validate_output_file(path, option="--certificate", force=True), b"new")
    assert sorted(os.listdir(tmp_path)) == [".proof.json.qcog-checksum", "proof.json"]
    assert path.read_bytes() == b"new"
