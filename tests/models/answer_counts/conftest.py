import pytest

import qcog
from qcog.published.question_order import clinton_gore


@pytest.fixture(scope="session")
def poll():
    """The Clinton/Gore fit in four dimensions, where ρ and the projectors are unidentified."""
    return qcog.fit_population(clinton_gore(), dimension=4)
