"""A thread that keeps a status file fresh, however long the main thread is busy."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

BEATS_PER_TIMEOUT = 8
_LONGEST_INTERVAL = 2.0


def beat_interval(timeout_seconds: float) -> float:
    return min(_LONGEST_INTERVAL, timeout_seconds / BEATS_PER_TIMEOUT)


class Pulse:
    def __init__(self, beat: Callable[[], None], timeout_seconds: float) -> None:
        """Call `beat` often enough that watchers never see `timeout_seconds` of silence."""
        self._beat = beat
        self._interval = beat_interval(timeout_seconds)
        self._wake = threading.Event()
        self._closing = False
        self._failing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def beat_soon(self) -> None:
        self._wake.set()

    def close(self) -> None:
        """End the thread, and beat a last time."""
        self._closing = True
        self._wake.set()
        self._thread.join()
        self._try_beat()

    def _run(self) -> None:
        while True:
            self._wake.wait(self._interval)
            self._wake.clear()
            if self._closing:
                return
            self._try_beat()

    def _try_beat(self) -> None:
        try:
            self._beat()
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write the status file: %s", error)
            self._failing = True
