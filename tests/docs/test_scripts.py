"""Run every derivation, example script and notebook."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

import nbformat
import pytest
import sympy
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
TOPICS = sorted({path.stem for path in ROOT.glob("derivations/*.py")} - {"__init__", "steps"})


def parametrize_over_files(argument_name, pattern):
    """Return a mark that parametrizes `argument_name` over the files matching `pattern`."""
    return pytest.mark.parametrize(
        argument_name, sorted(ROOT.glob(pattern)), ids=lambda path: path.name
    )


@pytest.mark.parametrize("topic", TOPICS)
def test_derivation_verifies_and_converts_to_latex(topic):
    module = import_module(f"derivations.{topic}")
    steps = module.derive_steps()
    assert module.__doc__
    assert all(step.text for step in steps)
    assert [sympy.latex(step.formula) for step in steps if step.formula is not None]


@parametrize_over_files("script", "examples/*.py")
def test_example_runs_and_prints_output(script, data_directory, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_simulate_exports_reproduces_example_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "simulate_exports.py"))
    output_paths = sorted(tmp_path.iterdir())
    assert len(output_paths) == 3
    for path in output_paths:
        assert path.read_text() == (ROOT / "examples" / "data" / path.name).read_text()


def extract_outputs(notebook):
    """Return each output's MIME types and text. Images and unrounded tables vary by machine."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    mime_bundles = [output.get("data", {}) for output in outputs]
    return [
        (sorted(bundle), bundle.get("text/plain"), bundle.get("text/markdown"))
        for bundle in mime_bundles
    ]


@parametrize_over_files("path", "examples/*.ipynb")
def test_notebook_execution_reproduces_stored_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    expected = extract_outputs(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    assert extract_outputs(notebook) == expected
