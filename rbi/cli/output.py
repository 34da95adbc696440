"""Printing that is clean on a terminal, in a pipe and in a log."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB", "ZB")


class _CurrentStderr(logging.Handler):
    """Looks sys.stderr up each time, because a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # Whoever read our output may have died.
            print(self.format(record), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    handler = _CurrentStderr()
    if "RBI_SUPERVISED" not in os.environ:  # A parent adds the time itself.
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("rbi")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(*table(header, rows), sep="\n")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Numbers align to the right."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [isinstance(value, int | float) for value in (rows[0] if rows else header)]
    for line in cells:
        aligned = (c.rjust(w) if n else c.ljust(w) for c, w, n in zip(line, widths, numeric, strict=True))
        yield "  ".join(aligned).rstrip()


def size(count: float) -> str:
    return next(f"{count / 1000**n:.3g} {unit}" for n, unit in enumerate(_UNITS) if count < 999.5 * 1000**n)


def plain(text: str) -> str:
    """Text from a run folder must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else plain(str(value))


@contextlib.contextmanager
def live_text() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows text in place on a terminal, and does nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        yield lambda text: live.update(Text(text), refresh=True)
