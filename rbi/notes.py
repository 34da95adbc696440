"""Remarks for the user that would otherwise come each time that settings are checked."""

import functools
import logging

log = logging.getLogger(__name__)


@functools.cache
def note_once(text: str) -> None:
    log.warning("note: %s", text)
