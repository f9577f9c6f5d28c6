import io
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from inspect import signature
from pkgutil import resolve_name

import pytest

import qcog
from qcog.cli import app
from qcog.commands import COMMANDS, TABLE_OPTIONS
from qcog.storage.schema import KINDS
from qcog.tables.options import TableOptions
from tests import toy_job

SUBCOMMANDS = [command for command in COMMANDS if command.summary]

pytestmark = pytest.mark.usefixtures("toy_command")


def test_result_goes_to_stdout_and_notes_to_stderr(capsys):
    assert app.run_command_line(["toy", "Ohio"]) == 0
    assert capsys.readouterr() == ("Ohio: 6 draws\n", "Read Ohio.\n")


def test_json_output_is_strict(capsys):
    app.run_command_line(["toy", "Ohio", "--json"])
    document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert document["odd"] == [None, None, [0, 1]]


def test_json_output_equals_dumped_document(capsys):
    app.run_command_line(["toy", "Ohio", "--json"])
    assert capsys.readouterr().out == json.dumps(toy_job.run_toy_job("Ohio").document()) + "\n"


@pytest.mark.parametrize(
    ("arguments", "redirection", "expected_status", "expected_stdout", "expected_stderr"),
    [
        ("toy a --size 0", ">&-", 1, "", "Read a.\n"),
        ("toy a", "2>&-", 0, "a: 6 draws\n", ""),
        ("toy a --jobs 0", ">&- 2>&-", 2, "", ""),
        ("--help", ">&-", 0, "", ""),
        ("toy a", "2>/dev/full", 0, "a: 6 draws\n", ""),
        (
            "--help",
            ">/dev/full",
            2,
            "",
            "qcog: Cannot print the result: No space left on device.\n",
        ),
    ],
)
def test_closed_or_full_stream_gives_no_traceback(
    arguments, redirection, expected_status, expected_stdout, expected_stderr
):
    if "/dev/full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    script = f'exec "$0" "$1" {arguments} {redirection}'
    command = ["sh", "-c", script, sys.executable, toy_job.__file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == expected_status
    assert (process.stdout, process.stderr) == (expected_stdout, expected_stderr)


@pytest.mark.parametrize("arguments", [["toy", "a"], ["--help"], ["--version"]])
def test_broken_pipe_keeps_exit_status(arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        command = [sys.executable, toy_job.__file__, *arguments]
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0


def test_exit_status_comes_from_result():
    assert app.run_command_line(["toy", "Ohio", "--size", "0"]) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["toi"], "No such command 'toi'"),
        (["toy"], "Missing argument"),
        (["toy", "a", "b"], "extra argument"),
        (["toy", "a", "--job", "2"], "--jobs"),
        (["toy", "a", "--jobs", "many"], "valid integer"),
        (["toy", "a", "--jobs", "-2"], "found -2"),
        (["toy", "a", "--out"], "--out"),
    ],
)
def test_invalid_command_line_gives_one_line_and_status_2(arguments, cause, capsys):
    assert app.run_command_line(arguments) == 2
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert cause in stderr
    assert stderr.count("\n") == 1


@pytest.mark.parametrize("name", ["-P(A)", "-1,2", "-P(help) + 1", "[red]x[/b]", "a=b"])
def test_argument_is_passed_verbatim(name, capsys):
    assert app.run_command_line(["toy", name, "--size=1"]) == 0
    assert capsys.readouterr().out == f"{name}: 1 draws\n"


def test_control_characters_are_escaped(capsys):
    app.run_command_line(["toy", "\x1b[2J\x9b\u202e"])
    assert all(stream.replace("\n", "").isprintable() for stream in capsys.readouterr())


def test_ascii_stream_gets_escaped_result(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    app.run_command_line(["toy", "ρ"])
    assert sys.stdout.buffer.getvalue() == b"\\u03c1: 6 draws\n"


def test_terminal_gets_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    app.run_command_line(["toy", "Ohio", "--json"])
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)
    assert "Drawing" in stderr


def test_log_gets_progress_lines(capsys, monkeypatch):
    monkeypatch.setattr("qcog.api.progress.LOG_INTERVAL", -1)
    app.run_command_line(["toy", "Ohio", "--size", "2"])
    assert capsys.readouterr().err == "Drawing: 0%\nDrawing: 50%\nRead Ohio.\n"


def test_crash_has_distinct_exit_status():
    code = (
        f"from qcog.cli import app; app.{app.run_command_line.__name__} = lambda _: 1 / 0; "
        "app.main()"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == app.CRASH_STATUS
    assert "ZeroDivisionError" in process.stderr


@pytest.mark.parametrize("command", SUBCOMMANDS, ids=lambda command: command.name)
def test_help_lists_shared_options(command, capsys):
    assert app.run_command_line([command.name, "-h"]) == 0
    assert {"--json", "--out", "--force"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("command", SUBCOMMANDS, ids=lambda command: command.name)
def test_command_offers_every_keyword_of_its_function(command):
    parameters = signature(resolve_name(command.function)).parameters
    keywords = {
        name for name, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY
    }
    assert keywords <= {option.name for option in command.options}
    if command.argument and command.convert_keywords is dict:
        assert command.argument.name == next(iter(parameters))


def test_registry_names_only_stored_kinds_and_existing_figure_modules():
    for command in COMMANDS:
        assert command.figure_modules.keys() <= KINDS.keys()
        assert all(find_spec(name) for name in command.figure_modules.values())


def test_one_registry_entry_gives_command_options_and_figures(tmp_path):
    assert app.run_command_line(["toy", "Ohio", "--size", "2", "--out", str(tmp_path)]) == 0
    assert len(qcog.load(tmp_path).draws) == 2
    assert (tmp_path / "title.png").is_file()


def test_command_line_offers_every_table_option():
    assert {option.name for option in TABLE_OPTIONS} == set(TableOptions.__annotations__)


def test_help_and_run_import_no_scientific_library():
    code = (
        "import sys; from qcog.cli import app; import qcog.api.runs, qcog.storage.result_file;"
        f"app.{app.run_command_line.__name__}([]); print(*sys.modules, file=sys.stderr)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "pandas", "sympy", "matplotlib"} & set(process.stderr.split())


@pytest.mark.parametrize(
    "arguments",
    [["prove", "P(A) <= 1"], ["projector", "--prior", "50,50", "--posterior", "20,80"]],
)
def test_command_without_a_table_does_not_import_pandas(arguments):
    code = (
        "import sys; from qcog.cli.app import run_command_line; "
        f"print(run_command_line({arguments}), 'pandas' in sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout.endswith("0 False\n")
