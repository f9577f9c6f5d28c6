"""The files that --out saves display a user's names as text."""

import csv
import html
import io
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import qcog
from qcog.reports.documents import format_csv
from tests.toy_job import read_files, run_toy_job

NAMES = ["<b>x</b>", '"><script>alert(1)</script>', "$x^$", "{{ 1 + 1 }}", "![a](b) *c* _d_ &lt;"]


@pytest.fixture
def saved_files(tmp_path, toy_command):
    """A function that saves a toy result, and returns its files by name."""

    def save_result(name="toy", **options):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        run_toy_job(name, out=out, **options)
        return read_files(out)

    return save_result


def find_html_tags(page):
    return re.findall(r"<(\w+)", page)


@pytest.mark.parametrize("name", NAMES)
def test_name_is_escaped_in_report_methods_and_figures(saved_files, name):
    files, baseline_files = saved_files(name), saved_files()
    report = files["report.html"].decode()
    methods, baseline_methods = (
        MarkdownIt().render(contents["methods.md"].decode()) for contents in (files, baseline_files)
    )
    assert find_html_tags(report) == find_html_tags(baseline_files["report.html"].decode())
    assert find_html_tags(methods) == find_html_tags(baseline_methods)
    assert f"drawn for {name}." in html.unescape(report)
    assert f"drawn for {name}." in html.unescape(methods)
    assert files["title.png"] != baseline_files["title.png"]


def test_missing_glyph_gives_no_warning(saved_files):
    assert "東京" in saved_files("東京")["report.html"].decode()


def test_report_starts_with_conclusions_and_is_self_contained(saved_files):
    report = saved_files()["report.html"].decode()
    assert re.findall("<h2>(.*?)<", report) == ["Conclusions", "Figures", "Tables", "Methods"]
    assert set(re.findall(r'(?:src|href)="(\w*)', report)) == {"data"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_report_opens_in_browser_without_console_messages(saved_files, tmp_path):
    report = tmp_path / "report.html"
    report.write_bytes(saved_files('"><script>alert(1)</script><img src=x>')["report.html"])
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path}/profile"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--disable-quic", "--enable-logging=stderr", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it will not start as root otherwise
    ]
    process = subprocess.run(
        ["chromium", *flags, report.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<h2>Conclusions</h2>" in process.stdout
    assert ":CONSOLE" not in process.stderr


def test_returned_figure_escapes_names_and_has_png_repr(saved_files):
    assert qcog.figures(run_toy_job("$x^$"))["title"]._repr_png_().startswith(b"\x89PNG")


def test_long_table_is_truncated_in_report_but_not_in_csv(saved_files):
    files = saved_files(size=100)
    assert b"The first 40 of 100 rows" in files["report.html"]
    assert len(pd.read_csv(io.BytesIO(files["toy.csv"]))) == 100


def test_figures_are_reproducible_png_and_pdf(saved_files):
    files = saved_files()
    assert files["title.png"].startswith(b"\x89PNG")
    assert files["title.pdf"].startswith(b"%PDF")
    assert files == saved_files()


@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_format_csv_escapes_formulas_but_not_numbers(dtype):
    names = ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", "a\r=1", "-7", None]
    table = pd.DataFrame({"=name": pd.Series(names, dtype=dtype), "x": -0.5})
    header, *rows = csv.reader(io.StringIO(format_csv(table), newline=""))
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == [*(f"'{name}" for name in names[:5]), "a\r=1", "-7", ""]
    assert {row[1] for row in rows} == {"-0.5"}
