"""The unit of work that is sent to a worker, and the classification of its exceptions."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tellapart.errors import InputError, InternalError, TellapartError

WORKER_CRASH_MESSAGE = "The worker process crashed twice on this input. If it ran out of memory, reduce --jobs."

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@dataclass(frozen=True)
class Task:
    """A function and its argument."""

    function: Callable[[Any], Any]
    item: Any

    def __call__(self) -> Any:
        """Return the result, or a picklable exception in its place."""
        try:
            return self.function(self.item)
        except TellapartError as error:
            return error
        except OSError as error:
            if error.errno in _DISK_ERRNOS:
                return OSError(error.errno, error.strerror, error.filename)
            return InputError(f"{error}.")
        except MemoryError:
            return InputError("The worker process ran out of memory on this input. Reduce --jobs.")
        except Exception as error:  # the other items must still finish
            return InternalError(
                f"Internal error: {error!r}. This is a bug in tellapart, not a fault of the input. "
                "Please report it with the traceback.",
                traceback.format_exc(),
            )
