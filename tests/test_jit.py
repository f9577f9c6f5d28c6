import ast
import json
import os
import pickle
import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numba.extending import is_jitted

import qcog
from tests import jit_workloads

PACKAGE = Path(qcog.__file__).parent
ROOT = Path(__file__).parents[1]

SAMPLE_PACKAGE = {
    "constants": "FACTOR = 2\n",
    "subroutines": """
from qcog.jit import compile_subroutine
from sample.constants import FACTOR

@compile_subroutine
def scale_value(value):
    return FACTOR * value
""",
    "kernels": """
from qcog.jit import compile_kernel
from sample.subroutines import scale_value
from sample.unrelated import get_label

@compile_kernel
def compute_result(value):
    return scale_value(value) + 1
""",
    "unrelated": "def get_label():\n    return 'first'\n",
}
CALL_SAMPLE = """
from sample.kernels import compute_result
print([compute_result(10), sum(compute_result.stats.cache_hits.values())])
"""
IMPORT_AND_PREDICT = """
import importlib, json, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
from tests.jit_workloads import predict_ratings
from qcog.models.ratings.kernels.distributions import propagate_markov
print(json.dumps([predict_ratings(), propagate_markov.stats.cache_path]))
"""


def run_python(*arguments, directory=ROOT, **environment):
    """Run Python with warnings as errors, and parse its output as JSON."""
    process = subprocess.run(
        [sys.executable, "-B", "-W", "error", *arguments],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def find_importers(module_name):
    """List the modules of qcog that import `module_name` or one of its submodules."""
    importers = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                if any(
                    f"{prefix}{name.name}.".startswith(f"{module_name}.") for name in node.names
                ):
                    importers.add(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    return sorted(importers)


def test_only_jit_module_imports_numba():
    assert find_importers("numba") == ["qcog.jit"]


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("constants", "2", "3", [31, 0]),
        ("subroutines", "FACTOR * value", "FACTOR - value", [-7, 0]),
        ("unrelated", "first", "second", [21, 1]),
    ],
)
def test_cache_is_reused_unless_dependency_changes(tmp_path, module, old, new, expected):
    (package := tmp_path / "sample").mkdir()
    for name, source in SAMPLE_PACKAGE.items():
        (package / f"{name}.py").write_text(source)
    assert run_python("-c", CALL_SAMPLE, directory=tmp_path) == [21, 0]
    (package / f"{module}.py").write_text(SAMPLE_PACKAGE[module].replace(old, new))
    assert run_python("-c", CALL_SAMPLE, directory=tmp_path) == expected


def test_kernels_run_without_writable_cache_directory(tmp_path):
    # No directory can be created below a file, regardless of privileges.
    (regular_file := tmp_path / "file").touch()
    actual, cache_path = run_python(
        *("-c", IMPORT_AND_PREDICT, *find_importers("qcog.jit")),
        NUMBA_CACHE_DIR=str(regular_file / "cache"),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
    )
    assert cache_path is None
    assert actual == jit_workloads.predict_ratings()


# Machine code fuses multiplications with additions, so a search agrees only to its tolerance.
@pytest.mark.parametrize(
    ("workload", "tolerance"),
    [("predict_ratings", 1e-12), ("fit_participant", 2e-3)],
)
def test_disabled_jit_gives_same_results_without_warnings(workload, tolerance):
    actual = run_python("-m", "tests.jit_workloads", workload, NUMBA_DISABLE_JIT="1")
    assert actual == pytest.approx(getattr(jit_workloads, workload)(), abs=tolerance)


def test_disabled_jit_reproduces_kernel_calls_of_population_fits(tmp_path, monkeypatch):
    jit_workloads.run_population_fits()  # kernels cannot be compiled once their callees are patched
    calls, path = {}, tmp_path / "calls.pickle"

    def record_call(kernel, *arguments):
        if (name := f"{kernel.__module__}:{kernel.__name__}") not in calls:
            calls[name] = deepcopy(arguments)
        return kernel(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(np, "empty", np.zeros)  # the arguments include scratch arrays
        for module in [sys.modules[name] for name in sys.modules if name.startswith("qcog.")]:
            for name, value in list(vars(module).items()):
                if is_jitted(value) and ".ratings.kernels." not in value.__module__:
                    patch.setattr(module, name, partial(record_call, value))
        jit_workloads.run_population_fits()
    assert {name.split(".")[2] for name in calls} >= {"belief_updates", "rating_mixture", "ratings"}
    path.write_bytes(pickle.dumps(calls))
    actual = run_python("-m", "tests.jit_workloads", "replay_calls", path, NUMBA_DISABLE_JIT="1")
    for name, expected in jit_workloads.replay_calls(path).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)
