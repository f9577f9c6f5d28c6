import re
import shutil
import subprocess

import pytest

import qcog

NAMES = ["$x^", "=1+1", "<b>x</b>", r"\input{x}", "a_b & 5% #1 ~{"]


def generate_results():
    yield qcog.prove("P(A then B) - P(B then A) <= 2*sqrt(3)/9")
    yield qcog.prove("P(A | B) - P(B | A) < 1")
    yield qcog.prove("-(P(A | B) - 1)^2 == -P(~A | B)^2", given="commute(A, B)")
    yield qcog.prove("P(A or B) <= 0.5", theory="classical")
    yield qcog.prove("P(A and B) <= P(A)", theory="classical")
    yield qcog.prove("P(A)/(1 - 1) == 1")
    yield qcog.bound("P(A then B then C) - P(C)")
    for name in NAMES:
        yield qcog.prove(f'P("{name}" then teller) - P(teller) <= 1/3')
        yield qcog.prove(f'P(teller then "{name}") <= P("{name}")')


@pytest.fixture(scope="module")
def appendix():
    return "\n".join(
        result.latex() + "".join(f"${formula}$\n" for formula in result.formulas())
        for result in generate_results()
    )


def test_latex_is_balanced_ascii_with_escaped_names(appendix):
    assert appendix.isascii()
    assert not any(name in appendix for name in NAMES if name != "=1+1")
    for line in re.sub(r"\\[\\$%&#_{}]", "", appendix).splitlines():
        assert line.count("$") % 2 == 0 and line.count("{") == line.count("}")
        assert line.count(r"\begin") == line.count(r"\end")
        assert not re.search(r"[%#~]", line)
        assert not re.search(r"[\^_&<>]", "".join(line.split("$")[::2]))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(appendix, tmp_path):
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{appendix}\\end{{document}}")
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_verdict_html_typesets_claim_assumptions_and_model():
    html = qcog.prove("P(A then B) <= P(B)", given="P(A) > 0")._repr_html_()
    claim, assumptions, model = re.findall(r"\$\$(.*?)\$\$", html)
    assert claim == r"\text{refuted:}\quad P(A \text{ then } B) \le P(B)"
    assert assumptions == r"\text{given}\quad P(A) &gt; 0"
    assert r"\psi = \left[\begin{matrix}" in model


def test_example_latex_has_state_and_projectors():
    model = qcog.bound("P(A then B) - P(B)").max.model
    assert re.fullmatch(r"\$\$\\psi = .* A = .* B = .*\$\$", model._repr_latex_())


def test_bound_formulas_typeset_range():
    assert qcog.bound("P(A then B) - P(B)").formulas() == (
        r"-1 \le P(A \text{ then } B) - P(B) \le \frac{1}{3}",
    )
    assert (
        qcog.bound("(1 - sqrt(8)/3)*P(A) - sqrt(5)*P(~A)")
        .formulas()[0]
        .startswith(r"-\sqrt{5} \le")
    )
    assert qcog.bound("(1 - sqrt(8)/3)*P(A)").formulas()[0].endswith(r"1 -\frac{2\sqrt{2}}{3}")


def test_verdict_html_escapes_event_names():
    assert "<b>" not in qcog.prove('P("<b>x</b>") <= 1')._repr_html_()


def test_identity_summary_shows_common_expansion():
    result = qcog.prove("P(A then ~B) + P(~A then B) == P(B then ~A) + P(~B then A)")
    assert "Each side expands to ⟨A⟩ + ⟨B⟩ - 2 ⟨AB⟩." in str(result)


def test_classical_counterexample_prints_joint_distribution():
    given = ["P(A) == 0.3", "P(B) == 0.7", "P(A and B) == 0"]
    text = str(qcog.prove("P(A) == P(B)", given=given, theory="classical"))
    assert "P(A, ~B) = 3/10" in text and "P(~A, B) = 7/10" in text and "ψ" not in text
