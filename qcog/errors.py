"""The errors that qcog raises deliberately. Any other uncaught exception is a bug in qcog."""


class QcogError(Exception):
    """A job failed. The message is one line that names the cause and the remedy."""


class InputError(QcogError, ValueError):
    """A file, formula or option is invalid."""
