"""The exceptions that tellapart raises. Each message states the cause and the remedy."""


class TellapartError(Exception):
    """Base class. Raised directly for a failure of the environment, such as a missing model."""


class InputError(TellapartError):
    """An input file or array is invalid. In a batch, the other inputs are still processed."""


class UsageError(TellapartError):
    """The arguments are invalid, and nothing was changed."""


class InternalError(TellapartError):
    """An unexpected exception in a worker: a bug in tellapart, not a fault of the input."""

    def __init__(self, message: str, traceback_text: str = "") -> None:
        super().__init__(message)
        self.traceback_text = traceback_text
