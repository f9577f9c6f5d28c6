"""Run every `pycon` and `console` block of the manual, and compare it with the page's output.

A page's blocks run in order and share their variables and files. `...` matches any text.
"""

import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from qcog.cli.app import run_command_line
from qcog.results import ExitStatus

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PROMPT_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)


class PageRunner:
    """Runs the code blocks of one page, keeping variables and exit status between blocks."""

    def __init__(self, page_name):
        self.page_name, self.variables, self.exit_status = page_name, {}, 0

    def run_page(self, markdown):
        """Run the blocks in `markdown`, and return a failure message for each mismatch."""
        runners = {"pycon": self.run_pycon_block, "console": self.run_console_block}
        return [
            failure
            for token in MarkdownIt().parse(markdown)
            if token.type == "fence" and token.info in runners
            for failure in runners[token.info](token.content, token.map[0] + 1)
        ]

    def run_pycon_block(self, block, line_number):
        """Run `block` as a doctest, and return its failure messages."""
        test = doctest.DocTestParser().get_doctest(
            block, self.variables, "", self.page_name, line_number
        )
        failures = []
        runner = doctest.DocTestRunner(optionflags=DOCTEST_FLAGS, verbose=False)
        runner.run(test, out=failures.append, clear_globs=False)
        self.variables = test.globs
        return failures

    def run_console_block(self, block, line_number):
        """Run each command in `block`, and yield a failure message for each mismatch."""
        preamble, *parts = PROMPT_PATTERN.split(block)
        if preamble:
            yield f"{self.page_name}:{line_number}: a console block must start with `$ `"
        for command, expected in zip(parts[::2], parts[1::2], strict=True):
            stdout, combined_output = self.run_command(command.replace("\\\n", " "))
            # A page may omit the notes on standard error, but not an input error.
            is_input_error = self.exit_status == ExitStatus.BAD_INPUT
            is_match = any(
                doctest.OutputChecker().check_output(expected, actual, DOCTEST_FLAGS)
                for actual in ([combined_output] if is_input_error else [stdout, combined_output])
            )
            if not is_match or (is_input_error and "qcog: " not in expected):
                location = f"{self.page_name}:{line_number}"
                yield f"{location}: $ {command}\nExpected:\n{expected}Got:\n{combined_output}"

    def run_command(self, command):
        """Run `command`, and return its stdout and its interleaved stdout and stderr."""
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        arguments = list(lexer)
        if arguments[0] != "qcog" or {"|", ">", "&&", ";"} & set(arguments):
            return (self.run_in_shell(command),) * 2
        combined_output = io.StringIO()
        with (
            redirect_stdout(TeeStream(combined_output)) as stdout,
            redirect_stderr(combined_output),
        ):
            self.exit_status = run_command_line(
                arguments[1:]
            )  # in-process, to avoid repeated imports
        return stdout.getvalue(), combined_output.getvalue()

    def run_in_shell(self, command):
        """Run `command` in sh, with `$?` set to the previous exit status, and return its output."""
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        process = subprocess.run(
            ["sh", "-c", f"exec 2>&1; (exit {self.exit_status}); {command}"],
            env=os.environ | {"PATH": search_path},
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self.exit_status = process.returncode
        return process.stdout


class TeeStream(io.StringIO):
    """A text buffer that also writes to the stream `combined`."""

    def __init__(self, combined):
        super().__init__()
        self.combined = combined

    def write(self, text):
        self.combined.write(text)
        return super().write(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_match_documented_output(page, data_directory):
    failures = PageRunner(page.name).run_page(page.read_text(encoding="utf-8"))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize(
    "page",
    [
        "```pycon\n>>> 1 + 1\n3\n```",
        "```console\n$ qcog --version\nqcog 0.0.0\n```",
        "```console\n$ qcog no-such-command\n...\n```",
        "```console\n$ echo one\ntwo\n```",
    ],
)
def test_page_runner_reports_mismatched_output(page):
    assert len(PageRunner("stale.md").run_page(page)) == 1
