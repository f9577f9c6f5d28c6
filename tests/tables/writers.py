"""Write a DataFrame in each supported format, with a library that is independent of the reader."""

import pandas as pd
import pyreadstat
import xlwt


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("Data")
    for row_index, row in enumerate([list(frame.columns), *frame.astype(object).to_numpy()]):
        for column_index, value in enumerate(row):
            if not pd.isna(value):
                worksheet.write(row_index, column_index, value)
    workbook.save(path)


def write_statistical_file(frame, path):
    """Write SPSS or Stata, where a header P(...) is stored as the variable's label."""
    names = {
        header: f"v{index}" for index, header in enumerate(frame.columns) if header.startswith("P(")
    }
    write_file = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    labels = {name: header for header, name in names.items()}
    write_file(frame.rename(columns=names), path, column_labels=labels or None)


WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".xls": write_xls,
    ".ods": lambda frame, path: frame.to_excel(path, index=False, engine="odf"),
    ".json": lambda frame, path: frame.to_json(path, orient="records"),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=False),
    ".sav": write_statistical_file,
    ".dta": write_statistical_file,
}


def write_frame(frame, path):
    """Write `frame` in the format that the suffix of `path` names, and return `path`."""
    path.parent.mkdir(exist_ok=True)
    WRITERS[path.suffix](frame, path)
    return path
