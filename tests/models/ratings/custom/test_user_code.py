"""Fingerprints, pickling and sibling imports of users' models."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import qcog
from qcog.api.custom_models import load_model_file
from qcog.cli.app import run_command_line
from tests.real_jobs import draw_random_ratings

SIBLING_SOURCE = """
import os
OFFSET = 0.01
def shrink(p):
    return p * 0.91
"""
MODEL_SOURCE = """
import dataclasses, functools, math
from pathlib import Path
import numpy as np
from scipy import special
from scipy.stats import norm
import qcog, sibling
from sibling import shrink

SCALE = 0.92
KINDS = {"marginal", "conditional", "conjunction", "disjunction"}
TABLE = np.loadtxt(Path(__file__).with_name("data.txt"))

@dataclasses.dataclass(frozen=True)
class Options:
    weight: float = 1.0
    @property
    def gain(self):
        return self.weight * 0.93

OPTIONS = Options(0.94)

@functools.cache
def get_constant(depth=1):
    return get_constant(depth - 1) if depth else 0.95 * math.cos(0) * 2 * norm.cdf(0)

def build_scaler(factor):
    return lambda p: factor * p

scale = build_scaler(0.96)
multiply = functools.partial(np.multiply, 0.97)

@qcog.belief_model
def model(P, kind, default=0.98):
    constants = [SCALE * TABLE[0] * OPTIONS.gain * get_constant() for _ in [kind in KINDS]]
    return multiply(scale(shrink(P()))) * constants[0] * default + sibling.OFFSET * special.expit(0)
"""
SOURCES = {"model.py": MODEL_SOURCE, "sibling.py": SIBLING_SOURCE, "data.txt": "0.99 1"}


@qcog.belief_model(error_rate=(0, 0.3))
def noisy_recall(P, error_rate):
    return (1 - 2 * error_rate) * P() + error_rate


def write_model(directory, old_text="", new_text=""):
    directory.mkdir(exist_ok=True)
    for name, source in SOURCES.items():
        (directory / name).write_text(source.replace(old_text, new_text))
    return str(directory / "model.py")


def load_model(directory, old_text="", new_text=""):
    return load_model_file(write_model(directory, old_text, new_text), "model")


def compute_fingerprint(model):
    return model.beliefs.definition.compute_fingerprint()


def simulate_ratings(model):
    return qcog.simulate(model=model, events="A,B", participants=2, seed=7).ratings


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def count_resumed_items(function, **options):
    """Interrupt `function` after its first item; return the number of resumed items."""
    done_counts = []

    def interrupt(label, done, total):
        done_counts.append(done)
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        function(progress=interrupt, jobs=1, **options)
    return done_counts[0]


@pytest.mark.parametrize("constant", ["0.01", *(f"0.9{digit}" for digit in range(1, 10))])
def test_fingerprint_changes_with_each_dependency(tmp_path, constant):
    original_fingerprint = compute_fingerprint(load_model(tmp_path))
    edited_fingerprint = compute_fingerprint(load_model(tmp_path, constant, "0.02"))
    assert None not in (original_fingerprint, edited_fingerprint)
    assert edited_fingerprint != original_fingerprint


def test_fingerprint_is_equal_in_another_process(tmp_path):
    code = (
        "from qcog.api.custom_models import load_model_file;"
        f"model = load_model_file({write_model(tmp_path)!r}, '');"
        "print(model.beliefs.definition.compute_fingerprint())"
    )
    output = run_python(code, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert output.strip() == compute_fingerprint(load_model(tmp_path))


@pytest.mark.parametrize(
    "statement",
    [
        "float(open('data.txt').read())",
        "np.loadtxt('data.txt')",
        "Path('data.txt').stat()",
        "sibling.os.environ",
        "getattr(sibling, kind)",
        "import sibling",
        "from os import environ",
    ],
)
def test_fingerprint_is_none_for_external_state(tmp_path, statement):
    model = load_model(tmp_path, "    constants =", f"    {statement}\n    constants =")
    assert compute_fingerprint(model) is None


@pytest.mark.parametrize("command", ["fit", "intervals"])
@pytest.mark.parametrize(("new", "is_resumed"), [("0.91", True), ("0.5", False)])
def test_run_resumes_only_with_unchanged_sibling(tmp_path, command, new, is_resumed):
    source = draw_random_ratings(2)
    if command == "intervals":
        source = qcog.fit(source, model=load_model(tmp_path), jobs=1)

    def run_command(**options):
        getattr(qcog, command)(source, out=tmp_path / "out", **options)

    assert count_resumed_items(run_command, model=load_model(tmp_path)) == 0
    edited_model = load_model(tmp_path, "0.91", new)
    assert bool(count_resumed_items(run_command, model=edited_model)) == is_resumed


def test_run_keeps_no_checkpoint_for_model_that_reads_a_file(tmp_path):
    path = Path(write_model(tmp_path)).with_name("data.txt")
    model = qcog.belief_model(lambda P: P() * float(path.read_text()[:4]))
    options = {"source": draw_random_ratings(2), "model": model, "out": tmp_path / "out"}
    assert [count_resumed_items(qcog.fit, **options) for _ in range(2)] == [0, 0]


def test_decorated_model_survives_pickling():
    restored_model = pickle.loads(pickle.dumps(noisy_recall))
    assert simulate_ratings(restored_model).equals(simulate_ratings(noisy_recall))


def test_imported_model_unpickles_without_its_modules(tmp_path):
    write_model(tmp_path / "source")
    code = (
        f"import pickle, sys; sys.path.insert(0, {str(tmp_path / 'source')!r}); import model;"
        "sys.stdout.buffer.write(pickle.dumps(model.model))"
    )
    restored_model = pickle.loads(run_python(code))
    assert simulate_ratings(restored_model).equals(simulate_ratings(load_model(tmp_path)))


def test_model_files_import_their_own_siblings(tmp_path):
    original_path = sys.path.copy()
    models = [load_model(tmp_path / offset, "0.01", offset) for offset in ("0.03", "0.04")]
    namespaces = [model.beliefs.function.function.__globals__ for model in models]
    assert [namespace["sibling"].OFFSET for namespace in namespaces] == [0.03, 0.04]
    assert sys.path == original_path
    assert "sibling" not in sys.modules


def test_model_file_imports_sibling_inside_its_function(tmp_path):
    file = write_model(tmp_path, "    constants =", "    import sibling\n    constants =")
    try:
        assert run_command_line(["simulate", "--model", file, "--participants", "1"]) == 0
    finally:
        sys.modules.pop("sibling", None)
