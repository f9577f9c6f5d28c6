"""The base class of results, and the conversion of their values to JSON and tables."""

import dataclasses
import html
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, field
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

lazy import pandas as pd

from qcog.references import find_cited_works


class ExitStatus(IntEnum):
    """The exit status of a command."""

    DONE = 0
    NEGATIVE = 1  # refuted, infeasible or an invalid certificate
    BAD_INPUT = 2
    UNKNOWN = 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(ABC):
    """The result of one job.

    `settings` holds the options that it ran with, and `notes` describes the input and exclusions.
    """

    kind: ClassVar[str]
    # The files that the job read, which `save` protects. It is set for each result, and not stored.
    _input_paths: ClassVar[tuple[Path, ...]] = ()

    settings: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A dataclass gets a generated repr unless its own class body defines one.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]
        # A subclass may build its document from arrays, tables and NaN.
        if not hasattr(cls.document, "__wrapped__"):
            cls.document = _convert_return_value(cls.document)  # type: ignore[method-assign]

    @abstractmethod
    def __str__(self) -> str:
        """Return a short human-readable summary, with the answer first."""

    @abstractmethod
    def document(self) -> dict[str, Any]:
        """Return the output of `--json`, with only JSON-compatible types."""

    @abstractmethod
    def methods(self) -> str:
        """Return a paragraph for a paper's methods section."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that `--out` saves, by file stem."""
        return {}

    def attachments(self) -> dict[str, str]:
        """Return the other text files that `--out` saves, by name."""
        return {}

    def formulas(self) -> tuple[str, ...]:
        """Return the answer in LaTeX, without delimiters, for a notebook to typeset."""
        return ()

    @property
    def parts(self) -> tuple[Result, ...]:
        """The nested results, whose figures follow this result's."""
        return ()

    @property
    def citations(self) -> tuple[str, ...]:
        """The works that `methods` cites."""
        return find_cited_works(self.methods())

    @property
    def exit_status(self) -> ExitStatus:
        """The exit status of the command."""
        return ExitStatus.DONE

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """Return the formulas and summary for a notebook, with tables and notes collapsed."""
        formulas = "".join(f"<p>$${html.escape(formula)}$$</p>" for formula in self.formulas())
        details = "".join(
            f"<details><summary>{html.escape(name)}</summary>"
            f"{table.to_html(index=False, max_rows=20, na_rep='')}</details>"
            for name, table in self.tables().items()
        )
        if self.notes:
            notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
            details += f"<details><summary>notes and exclusions</summary><ul>{notes}</ul></details>"
        # These classes stop MathJax from typesetting a name that holds dollar signs.
        return (
            f'{formulas}<div class="tex2jax_ignore mathjax_ignore">'
            f"<pre>{html.escape(str(self))}</pre>{details}</div>"
        )


def to_json_compatible(value: object) -> Any:
    """Convert `value` to JSON's types: complex numbers to [re, im], NaN and infinity to None.

    >>> to_json_compatible({"amplitude": 1j, "range": (0, float("inf"))})
    {'amplitude': [0.0, 1.0], 'range': [0, None]}
    """
    return json.loads(json.dumps(value, default=simplify_for_json), parse_constant=lambda _: None)


def simplify_for_json(value: Any) -> Any:
    """Convert one level of a value that `json.dumps` does not accept, as its `default`."""
    # Types are detected by their methods, so that a proof need not import numpy, pandas or QuTiP.
    if isinstance(value, complex):
        return [value.real, value.imag]
    if hasattr(value, "itertuples"):  # a DataFrame
        return {str(name): column for name, column in value.items()}
    if hasattr(value, "full"):  # a Qobj
        return value.full()
    if hasattr(value, "tolist"):  # numpy's arrays and scalars, a Series, a sympy matrix
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    return list(value) if isinstance(value, Collection) else str(value)


def _convert_return_value(method: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(method)(lambda self: to_json_compatible(method(self)))


def drop_empty_tables[Key](tables: Mapping[Key, pd.DataFrame]) -> Mapping[Key, pd.DataFrame]:
    """Keep the tables with rows, if there are any. An empty one changes `pd.concat`'s dtypes."""
    return {key: table for key, table in tables.items() if len(table)} or tables


def concatenate_tables(tables: Mapping[str, pd.DataFrame], label: str) -> pd.DataFrame:
    """Concatenate `tables` by row, with each one's key in a first column named `label`."""
    return pd.concat(drop_empty_tables(tables), names=[label]).reset_index(0).reset_index(drop=True)


def concatenate_tables_by_stem(
    parts: Mapping[str, Mapping[str, pd.DataFrame]], label: str
) -> dict[str, pd.DataFrame]:
    """Concatenate the non-empty tables of `parts` that share a file stem, keyed by `label`."""
    tables_by_stem: dict[str, dict[str, pd.DataFrame]] = {}
    for name, tables in parts.items():
        for stem, table in tables.items():
            if len(table):
                tables_by_stem.setdefault(stem, {})[name] = table
    return {stem: concatenate_tables(tables, label) for stem, tables in tables_by_stem.items()}
