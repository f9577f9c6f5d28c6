import os
from pathlib import Path

import pytest

from qcog.commands import COMMANDS
from qcog.storage.schema import KINDS
lazy from tests.toy_job import TOY_COMMAND


@pytest.fixture(scope="session")
def data():
    """The directory of real data sets. If QCOG_DATA is set, a missing file is a failure."""
    if not os.environ.get("QCOG_DATA"):
        pytest.skip("set QCOG_DATA to the directory of real data sets")
    return Path(os.environ["QCOG_DATA"]).resolve()


@pytest.fixture
def toy_command(monkeypatch):
    """The toy job, registered as a command and as a kind of stored result."""
    monkeypatch.setitem(KINDS, "toy", "tests.toy_job:ToyResult")
    COMMANDS.append(TOY_COMMAND)
    yield TOY_COMMAND
    COMMANDS.remove(TOY_COMMAND)
