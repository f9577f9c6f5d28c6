"""Equivalent CSV variants give equal tables, and corrupted ones raise only InputError."""

import contextlib
import csv
import dataclasses
import io
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qcog.errors import InputError
from qcog.tables.reader import read

BASELINE_TABLES = {
    "wide judgments": """participant,P(Ohio),P(東京),P(Ohio and 東京),P(東京 | ~Ohio),age
007,60,40,35,20,31.5
7b,70,50,45,,25
Zoë,10,100,0,55,40""",
    "long judgments": """participant,question,rating,time
007,P(A),60,1.5
007,B | A,5,12.25
007,P(A),65,2.5
Zoë,A and B,0,4.5""",
    "answer counts": """first,second,first_answer,second_answer,count
Al Gore,Clinton,yes,yes,219
Al Gore,Clinton,no,yes,79
Clinton,Al Gore,yes,no,43""",
    "answer lists": """questions,answers,count
A B C,yes no yes,12
B A,yes no,2400
C,no,7""",
    "wide answers": """id,order,Gore,Clinton
1,Gore Clinton,yes,no
2,Clinton Gore,no,no
3,Gore Clinton,yes,no""",
    "long updates": """participant,hypothesis,prior,posterior
1,Chad,0,0.65
1,Zoë,1,0.35
2,Chad,0.125,0.5
2,Zoë,0.875,0.5""",
    "wide updates": """id,prior_Chad,prior_Jane,posterior_Chad,posterior_Jane,evidence,reverse_Chad
1,0,100,65.5,34.5,40,79
2,20,80,,,35,
3,,,50,50,,60""",
    "summaries": """hypothesis,stage,mean,sd,0,1-50,51-100
Chad,prior,1.5,3.2,76,24,0
Jane,prior,98.5,3.1,0,0,100
Chad,posterior,34,20.5,10,60,30
Jane,posterior,66,20.5,0,30,70""",
}
VARIANTS = {
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "decimal commas": lambda rows: format_csv(
        map_cells(rows, lambda cell: cell.replace(".", ",")), delimiter=";"
    ),
    "byte-order mark": lambda rows: "\ufeff" + format_csv(rows),
    "old Mac line ends": lambda rows: format_csv(rows, lineterminator="\r"),
    "all quoted": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL),
    "titles": lambda rows: format_csv([["Study 1; pilot"], ["Exported", "2024"], [], *rows]),
    "separator line": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "empty rows": lambda rows: format_csv([*rows[:2], [], [" "], *rows[2:], [""] * 3]),
    "empty columns": lambda rows: format_csv([["", row[0], "", *row[1:], ""] for row in rows]),
    "stray spaces": lambda rows: format_csv(map_cells(rows, lambda cell: f" {cell}\xa0")),
    "capitals": lambda rows: format_csv([map(uppercase_role, rows[0]), *rows[1:]]),
    "NA": lambda rows: format_csv(map_cells(rows, lambda cell: cell or "NA")),
    "split accents": lambda rows: format_csv(rows).replace("ë", "e\u0308"),
    "full-width signs": lambda rows: format_csv(rows).replace("(", "（").replace("5", "５"),
    "another order": lambda rows: format_csv(reverse_table(rows)),
    "header repeated": lambda rows: format_csv([*rows[:2], rows[0], *rows[2:]]),
    "totals": lambda rows: format_csv([*rows, ["Mean", "1", "1"], ["SD", "1", "1"]]),
    "footnote": lambda rows: format_csv([*rows, [], ["Source: our own pilot"]]),
}
INVALID_CELLS = [
    *("", "NA", "-1", "1e400", "1e308", "1e-320", "0", "1", "101", "50%", "1/0", "1,000", "٣"),
    *("=1+1", "<b>x</b>", "$x^", "P(", "P(A and A)", '"', "\0", "A A", "|", "a=b then", "."),
    *("participant", "group", "file", "count", "order", "time", "prior_x", "reverse_", "Mean"),
]
OPTIONS = [
    *({}, {}, {}, {"by": "id"}, {"group": "participant"}, {"by": "first"}, {"by": "question"}),
    *({"where": "count > 1"}, {"where": "id != 1"}, {"bin": 5}, {"scale": "0:1:0.1"}),
    *({"codebook": {"age": "P(C)", "Gore": "G"}}, {"columns": "participant=order"}),
]


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def map_cells(rows, transform):
    return [[transform(cell) for cell in row] for row in rows]


def reverse_table(rows):
    return [row[::-1] for row in [rows[0], *rows[:0:-1]]]


def uppercase_role(header):
    role, separator, name = header.partition("_")
    if role in ("prior", "posterior", "reverse"):
        return role.upper() + separator + name
    return header if header[0].isupper() or header == "age" else header.upper().replace("_", " ")


def to_comparable(value):
    """Convert a table to built-in values that support equality."""
    if dataclasses.is_dataclass(value):
        return [to_comparable(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, pd.DataFrame):
        return value.to_csv()
    return repr(value.tolist()) if isinstance(value, np.ndarray) else value


@pytest.fixture(params=BASELINE_TABLES)
def rows(request):
    return [line.split(",") for line in BASELINE_TABLES[request.param].splitlines()]


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_equals_baseline(rows, variant, read_table):
    assert to_comparable(read_table(VARIANTS[variant](rows))) == to_comparable(
        read_table(format_csv(rows))
    )


def test_xlsx_equals_baseline(rows, read_table, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["A title"], [], *rows]:
        numeric_flags = [cell.replace(".", "").isdigit() and cell != "007" for cell in row]
        workbook.active.append(
            [
                float(text) if is_number else text or None
                for text, is_number in zip(row, numeric_flags, strict=True)
            ]
        )
    workbook.save(tmp_path / "data.xlsx")
    assert to_comparable(read(tmp_path / "data.xlsx").levels["all"]) == to_comparable(
        read_table(format_csv(rows))
    )


def test_dataframe_equals_baseline(rows, read_table):
    frame = pd.read_csv(io.StringIO(format_csv(rows)))
    assert to_comparable(read(frame).levels["all"]) == to_comparable(read_table(format_csv(rows)))


def test_corrupted_table_raises_only_input_error(rows, write_file):
    rng = random.Random(1)
    accepted_count = 0
    for _ in range(150):
        corrupted_rows = [list(row) for row in rows]
        for _ in range(rng.randint(1, 3)):
            row = rng.choice(corrupted_rows)
            row[rng.randrange(len(row))] = rng.choice([*INVALID_CELLS, *rng.choice(rows)])
        with contextlib.suppress(InputError):
            accepted_count += bool(
                read(write_file(format_csv(corrupted_rows)), **rng.choice(OPTIONS)).notes
            )
    assert 0 < accepted_count < 150
