"""The options with which every command reads a table."""

from __future__ import annotations  # so that field annotations trigger no lazy import

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypedDict

lazy import pandas as pd

lazy from qcog.tables.data import Scale

type Source = "str | PathLike[str] | pd.DataFrame"


class TableOptions(TypedDict, total=False):
    """Each option takes the command line's text or a Python value. None leaves it unset."""

    columns: str | Sequence[str] | Mapping[str, str] | None  # "participant=ID,rating=estimate"
    codebook: Source | Mapping[str, str] | None  # label -> question
    where: str | Sequence[str] | None  # "catch >= 3"; several must all hold
    by: str | Sequence[str] | None  # "experiment,condition"
    group: str | None
    scale: str | Sequence[float] | Scale | None  # "0:1:0.1"
    bin: str | float | None
    missing: str | float | Sequence[str | float] | None  # missing-value codes: "-99"
    yes: str | float | Sequence[str | float] | None  # labels of the affirmative answer: "Oui"
    encoding: str | None
    sheet: str | int | None  # a name, or a position from 1
