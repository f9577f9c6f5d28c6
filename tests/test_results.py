import qcog
from tests.toy_job import run_toy_job


def test_repr_of_dataclass_result_is_summary():
    assert repr(run_toy_job("Ohio")) == "Ohio: 6 draws"


def test_repr_html_escapes_markup():
    page = run_toy_job("<b>x</b>")._repr_html_()
    assert "<b>" not in page
    assert "<td>&lt;b&gt;x&lt;/b&gt;</td>" in page


def test_verdict_is_truthy_only_if_proved():
    assert qcog.prove("P(A then B) <= P(A)")
    assert not qcog.prove("P(A then B) <= P(B)")


def test_projector_result_is_truthy_only_if_feasible():
    assert qcog.find_projector([0.3, 0.7], [0.6, 0.4])
    assert not qcog.find_projector([1, 0], [0, 1])
