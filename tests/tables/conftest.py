import pytest

from qcog.errors import InputError
from qcog.tables.reader import read


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file, and returns its path."""

    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_table(write_file):
    """Return a function that reads text, and returns its table at the default level."""
    return lambda text, **options: read(write_file(text), **options).levels["all"]


@pytest.fixture
def read_notes(write_file):
    """Return a function that reads text, and returns the notes as one string."""
    return lambda text, **options: "\n".join(read(write_file(text), **options).notes)


@pytest.fixture
def read_error(write_file):
    """Return a function that reads invalid text, and returns the one-line error message."""

    def read_error(text, **options):
        with pytest.raises(InputError) as error:
            read(write_file(text), **options)
        assert "\n" not in str(error.value)
        return str(error.value)

    return read_error
