"""The `qcog` command: parse the arguments, call one API function, and print its result."""

import gc
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

import qcog
from qcog.cli import output
from qcog.commands import COMMANDS, Argument, Command, Option, define_flag
from qcog.errors import QcogError
from qcog.results import ExitStatus
lazy from qcog.api.custom_models import load_model_file
lazy from qcog.storage.output_directory import track_inputs

CRASH_STATUS = 70  # Python's status for a crash is 1, which a script would read as "refuted"
INTERRUPT_STATUS = 130  # the shell's status for Ctrl-C

_JSON_OPTION = define_flag("json", "Print one JSON document in place of the summary.")


def main() -> NoReturn:
    """Run the command line, and exit the process."""
    output.guard_standard_streams()
    # Importing the scientific libraries allocates a million objects that are never garbage.
    gc.set_threshold(200_000)
    # Dask would log a traceback for a lost scheduler, which qcog reports in one line.
    logging.getLogger("distributed.client").disabled = True
    try:
        status = run_command_line(sys.argv[1:])
    except Exception:
        output.print_error(f"this is a fault in qcog; please report it.\n{traceback.format_exc()}")
        status = CRASH_STATUS
    if status == INTERRUPT_STATUS:
        # A normal exit would join the threads, whose kernels cannot be interrupted.
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def run_command_line(arguments: Sequence[str]) -> int:
    """Run a command in this process, and return its exit status."""
    arguments = ["--help" if token == "-h" else token for token in arguments] or ["--help"]
    commands = {command.name: command for command in COMMANDS if command.summary}
    # Plain help, because importing rich would take longer than everything else here.
    application = typer.Typer(
        add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    application.callback(help=qcog.__doc__)(_declare_global_options)
    for name, command in commands.items():
        register = application.command(
            name, cls=_LongOptionCommand, help=command.summary, short_help=command.summary
        )
        # Building parameters is the slow step, and only the invoked command needs them.
        register(_build_callback(command) if name in arguments else lambda: None)
    try:
        with output.print_log_records():
            status: int = application(arguments, prog_name="qcog", standalone_mode=False)
    except QcogError as error:
        message = str(error)
    except MemoryError:
        message = "This job needs more memory than is free. Try fewer --jobs, or less data."
    except typer.TyperException as error:
        program = f"qcog {arguments[0]}" if arguments[0] in commands else "qcog"
        message = f"{error.format_message()} (See `{program} --help`.)"
    else:
        if status == INTERRUPT_STATUS:
            has_output = any(token.partition("=")[0] == "--out" for token in arguments)
            output.print_note("Interrupted." + " The same command resumes the work." * has_output)
        return status
    output.print_error(message)
    return ExitStatus.BAD_INPUT


class _LongOptionCommand(TyperCommand):
    """Parses a token such as -P(A) as an argument, since every option of qcog has two dashes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known_flags = {flag for option in self.get_params(ctx) for flag in option.opts}
        given_flags = {token.partition("=")[0] for token in args if token.startswith("--")}
        ctx.ignore_unknown_options = given_flags <= known_flags
        return super().parse_args(ctx, args)


def _build_callback(command: Command) -> Callable[..., int]:
    """Return the function that typer calls for `command`, with the signature that it parses."""

    def invoke_command(*, json: bool | None, **values: Any) -> int:
        keywords = {name: value for name, value in values.items() if value is not None}
        if "jobs" in values:
            keywords["progress"] = True
        keywords = command.convert_keywords(keywords)
        with track_inputs(), _load_model_files(keywords) as loaded_keywords:
            result = resolve_name(command.function)(**loaded_keywords)
        output.print_result(result, as_json=bool(json))
        if values.get("out"):
            output.print_note(f"Saved in {values['out']}; start with report.html.")
        return int(result.exit_status)

    declarations = filter(None, [command.argument, *command.options, _JSON_OPTION])
    signature = Signature([*map(_build_parameter, declarations)])
    invoke_command.__signature__ = signature  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {}
    return invoke_command


def _build_parameter(declaration: Argument | Option) -> Parameter:
    """Return the annotated parameter from which typer builds an argument or an option."""
    name = declaration.name
    help_options: dict[str, Any] = {"metavar": declaration.metavar, "help": declaration.help}
    if isinstance(declaration, Argument):
        annotation: Any = Annotated[str | None, typer.Argument(**help_options)]
        default: object = Parameter.empty if declaration.is_required else None
    else:
        flag = declaration.flag or f"--{name.replace('_', '-')}"
        annotation = Annotated[declaration.value_type | None, typer.Option(flag, **help_options)]
        default = declaration.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


@contextmanager
def _load_model_files(keywords: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `keywords` with each FILE.py:NAME replaced by the model in that file."""
    directories = set()

    def load_models(value: str | list[str]) -> Any:
        if isinstance(value, list):
            return list(map(load_models, value))
        if match := re.fullmatch(r"(.+\.py)(?::(\w*))?", value):
            directories.add(os.path.dirname(os.path.realpath(os.path.expanduser(match[1]))))
            return load_model_file(match[1], match[2] or "")
        return value

    models = {name: load_models(keywords[name]) for name in keywords.keys() & {"model", "against"}}
    original_path = sys.path.copy()
    # For an import inside a function. With several directories, its target would be ambiguous.
    sys.path += directories if len(directories) == 1 else ()
    try:
        yield keywords | models
    finally:
        sys.path[:] = original_path


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"qcog {qcog.__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
