"""`force` replaces only unmodified files that qcog wrote and that the run does not read."""

import json
import os
import shutil

import pytest

import qcog
from qcog.cli.app import run_command_line
from qcog.storage.output_directory import (
    MANIFEST,
    OutputDirectory,
    validate_output_file,
    write_file,
)
from qcog.storage.result_file import encode_result
from tests.real_jobs import draw_random_ratings
from tests.toy_job import read_files, run_toy_job

CLAIM = "P(A) <= 1"


def fail_on_progress(*_):
    pytest.fail("the work started")


def save_files(directory, files, *, force=False):
    with OutputDirectory(directory, force=force) as output_directory:
        output_directory.write_files(files)


@pytest.fixture(scope="module")
def saved_files():
    """Return the content of one input file of each kind, by file name."""
    ratings = draw_random_ratings(3)
    fit = qcog.fit(ratings, model="classical", jobs=1)
    return {
        "result.json": encode_result(fit),
        "ratings.csv": ratings.to_csv(index=False).encode(),
        "fits.csv": fit.fits.assign(interference=0).to_csv(index=False).encode(),
        "codebook.csv": b"label,question\nQ1,P(A)\nQ2,P(~A)\n",
        "projectors.json": b'{"A": [[1, 0], [0, 0]]}',
        "certificate.json": qcog.prove(CLAIM).certificate_json().encode(),
        "model.py": b"import qcog\nmodel = qcog.belief_model(lambda P: P())",
    }


@pytest.fixture
def workspace(saved_files, tmp_path, monkeypatch):
    """A working directory with a saved result in `out`, and other paths to its files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    save_files("out", saved_files)
    (tmp_path / "labelled.csv").write_text("Q1,Q2\n60,30\n70,20\n")
    (tmp_path / "alias").symlink_to("out")
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "link.csv").symlink_to("../out/ratings.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "input_name"),
    [
        ("check out/ratings.csv", "ratings.csv"),
        ("check alias/../out/ratings.csv", "ratings.csv"),
        ("check ~/alias/ratings.csv", "ratings.csv"),
        ("check tables/link.csv", "ratings.csv"),
        ("check tables", "ratings.csv"),
        ("check out/fits.csv", "fits.csv"),
        ("check labelled.csv --codebook out/codebook.csv", "codebook.csv"),
        ("codebook out/ratings.csv", "ratings.csv"),
        ("simulate out/fits.csv", "fits.csv"),
        ("simulate alias/result.json", "result.json"),
        ("simulate --model out/model.py", "model.py"),
        ("population labelled.csv --projectors out/projectors.json", "projectors.json"),
        ("verify out/certificate.json", "certificate.json"),
    ],
)
def test_force_rejects_run_that_reads_a_saved_file(workspace, command, input_name, capsys):
    expected = read_files(workspace / "out")
    assert run_command_line([*command.split(), "--out", "out", "--force"]) == 2
    assert f"{input_name} is a file that this run uses" in capsys.readouterr().err
    assert read_files(workspace / "out") == expected


@pytest.mark.parametrize("function_name", ["intervals", "predictive_check", "simulate"])
def test_force_rejects_run_that_reads_the_saved_fit(workspace, function_name):
    with pytest.raises(qcog.InputError, match="this run uses"):
        getattr(qcog, function_name)("out", out="alias", force=True, progress=fail_on_progress)


def test_forced_save_rejects_directory_with_the_input_of_the_result(workspace, monkeypatch):
    result, expected = qcog.check("out/ratings.csv"), read_files(workspace / "out")
    monkeypatch.chdir("tables")
    with pytest.raises(qcog.InputError, match=r"ratings\.csv"):
        qcog.save(result, "../out", force=True)
    assert read_files(workspace / "out") == expected


def test_force_ignores_files_that_an_earlier_call_read(workspace):
    qcog.load("out")
    with pytest.raises(qcog.InputError, match="absent"):
        qcog.intervals("out", "absent")
    qcog.codebook("labelled.csv", out="out", force=True)
    assert qcog.load("out").kind == "codebook"


@pytest.mark.parametrize("name", ["codebook.csv", "result.json"])
def test_force_rejects_edited_file_before_the_work(workspace, name):
    path = workspace / "out" / name
    original_stat = path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    expected = read_files(path.parent)
    with pytest.raises(qcog.InputError, match=f"{name} was modified"):
        run_toy_job(out="out", force=True, progress=fail_on_progress)
    assert read_files(path.parent) == expected
    path.rename(name)  # the remedy that the error gives
    run_toy_job(out="out", force=True)


def test_force_keeps_file_edited_during_the_run(tmp_path):
    run_toy_job(out=tmp_path)
    with pytest.raises(qcog.InputError, match=r"toy\.csv was modified"):
        run_toy_job(
            out=tmp_path, force=True, progress=lambda *_: (tmp_path / "toy.csv").write_text("mine")
        )
    assert (tmp_path / "toy.csv").read_text() == "mine"


def test_interrupted_save_does_not_replace_a_later_edit(tmp_path):
    save_files(tmp_path / "out", {"fits.csv": b"old"})
    save_files(tmp_path / "out/.qcog-work/complete", {"fits.csv": b"new"})
    (tmp_path / "out/fits.csv").write_text("mine")
    with pytest.raises(qcog.InputError, match=r"fits\.csv was modified"):
        run_toy_job(out=tmp_path / "out", force=True)
    assert (tmp_path / "out/fits.csv").read_text() == "mine"


@pytest.fixture
def directory_without_checksums(tmp_path):
    """Return an output directory in the format of version 0.1.0, without checksums."""
    for name, text in {"codebook.csv": "mine", MANIFEST: json.dumps(["codebook.csv"])}.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (1000, 1000))
    return tmp_path


def test_force_rejects_newer_file_without_checksum(directory_without_checksums):
    os.utime(directory_without_checksums / "codebook.csv", (1001, 1001))
    with pytest.raises(qcog.InputError, match=r"codebook\.csv was modified"):
        run_toy_job(out=directory_without_checksums, force=True, progress=fail_on_progress)


def test_force_backs_up_files_without_checksums_once(directory_without_checksums):
    for _ in range(2):
        run_toy_job(out=directory_without_checksums, force=True)
    (backup_directory,) = directory_without_checksums.glob("backup-*")
    assert read_files(backup_directory) == {"codebook.csv": b"mine"}


@pytest.mark.parametrize("option", ["certificate", "latex"])
def test_force_replaces_named_file_only_if_unmodified(tmp_path, option):
    path, foreign_path = tmp_path / "proof", tmp_path / "thesis"
    qcog.prove(CLAIM, **{option: path})
    first_content = path.read_bytes()
    qcog.prove("P(B) >= 0", **{option: path}, force=True)
    assert path.read_bytes() != first_content
    path.write_text("mine")
    shutil.copy(path, foreign_path)
    for target in (path, foreign_path):
        with pytest.raises(qcog.InputError, match=f"--{option}"):
            qcog.prove(CLAIM, **{option: target}, force=True)
        assert target.read_text() == "mine"


def test_named_file_cannot_be_an_input_or_another_output(tmp_path):
    path = tmp_path / "proof.json"
    with pytest.raises(qcog.InputError, match="--latex"):
        qcog.prove(CLAIM, certificate=path, latex=path, force=True)
    qcog.prove(CLAIM, certificate=path)
    with pytest.raises(qcog.InputError, match="--latex"):
        qcog.verify(path, latex=path, force=True)
    assert qcog.verify(path).valid


def test_write_file_keeps_file_created_during_the_run(tmp_path):
    path = validate_output_file(tmp_path / "proof.tex", option="--latex", force=True)
    path.write_text("mine")
    with pytest.raises(qcog.InputError, match=r"proof\.tex"):
        write_file(path, b"new")
    assert path.read_text() == "mine"
