import pytest

import qcog
from tests.real_jobs import draw_random_ratings


@pytest.mark.parametrize(
    "call",
    [
        lambda: qcog.fit(draw_random_ratings(6), fix=3),
        lambda: qcog.fit(draw_random_ratings(6), event_order=3),
        lambda: qcog.fit(draw_random_ratings(6), covariate=3),
        lambda: qcog.power(contrast=3),
        lambda: qcog.prove("P(A) <= 1", given=3),
    ],
)
def test_number_in_place_of_names_raises_input_error(call):
    with pytest.raises(qcog.InputError):
        call()
