import numpy as np

from qcog.display import escape_controls, format_table


def test_format_table_aligns_wide_characters():
    lines = format_table(
        ["name", "n"], [("東京", np.int64(5)), ("Ohio", 12)], indent=0
    ).splitlines()
    assert lines == ["name   n", "東京   5", "Ohio  12"]


def test_format_table_escapes_line_breaks_and_control_codes():
    assert format_table(["name"], [["a\nb\x1b[1A\r"]], indent=0) == "name\n" + r"a b\x1b[1A\r"


def test_escape_controls_keeps_printable_text():
    assert escape_controls("ρ ≤ G²\n\tאב") == "ρ ≤ G²\n\tאב"
