import io

import matplotlib
import pytest

import qcog
from qcog.published.question_order import clinton_gore


def build_selection_figure():
    return qcog.figures(qcog.fit_population(clinton_gore(), resamples=0))["selection"]


def build_projector_figure():
    result = qcog.find_projector(
        [0, 20, 20, 50, 10],
        [50, 10, 10, 25, 5],
        evidence=0.3,
        hypotheses=["Nephew", "Maid", "Gardener", "Burglar", "Other"],
    )
    return qcog.figures(result)["projector"]


@pytest.mark.parametrize("build_figure", [build_selection_figure, build_projector_figure])
def test_legends_and_titles_are_inside_figure(build_figure):
    figure = build_figure()
    figure.savefig(io.BytesIO(), format="png")
    content_box, figure_box = figure.get_tightbbox(), figure.bbox_inches
    assert figure_box.contains(*content_box.min)
    assert figure_box.contains(*content_box.max)


@pytest.mark.parametrize(
    "user_settings",
    [
        {"axes.formatter.use_mathtext": True},
        {"text.usetex": True, "axes.formatter.limits": (0, 0)},
        {"savefig.bbox": "tight", "savefig.transparent": True, "figure.autolayout": True},
        {"text.color": "white", "axes.facecolor": "black", "image.origin": "lower"},
    ],
)
def test_figure_is_independent_of_matplotlibrc(user_settings):
    def render_figure():
        savefig_buffer, canvas_buffer, figure = io.BytesIO(), io.BytesIO(), build_projector_figure()
        figure.savefig(savefig_buffer, format="png", dpi=40)
        figure.canvas.print_figure(canvas_buffer, format="png", dpi=20)  # as IPython does
        return savefig_buffer.getvalue()

    expected = render_figure()
    with matplotlib.rc_context(user_settings):
        assert render_figure() == expected


def test_figure_keeps_user_font_with_fallback():
    with matplotlib.rc_context({"font.family": "cmr10", "axes.formatter.use_mathtext": True}):
        figure = build_selection_figure()
        figure.savefig(io.BytesIO(), format="png", dpi=20)
    labels = figure.axes[0].get_yticklabels()
    assert {tuple(label.get_fontfamily()) for label in labels} == {("cmr10", "DejaVu Sans")}
    assert all(float(label.get_text()) > 0 for label in labels)
