"""Waits out a disk that is full or failing, so that no work is dropped."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from rbi.errors import RunError
from rbi.machine.shutdown import Shutdown

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EFBIG}
_RETRY_SECONDS = 1.0


def persist(
    write: Callable[[], Result], shutdown: Shutdown, on_pause: Callable[[str], object] = lambda reason: None
) -> Result:
    """Call `write` until it works. `on_pause` gets the reason for each wait, and may ask for a shutdown."""
    told = False
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
            reason = f"cannot write to the run folder: {error.strerror}"
            if shutdown.requested:
                raise RunError(f"Told to end, but {reason}. The unpublished work is lost.") from None
            if not told:
                log.warning("paused: %s", reason)
                told = True
            on_pause(reason)
            shutdown.sleep(_RETRY_SECONDS)
