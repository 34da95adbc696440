"""Printing that is clean on a terminal, in a pipe and in a log."""

import contextlib
import fcntl
import itertools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from rbi.errors import UsageError
from rbi.machine.interval import Interval

log = logging.getLogger(__name__)

_COUNT_SECONDS = 0.3
_LOG_SECONDS = 15
_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB", "ZB")

_reserved: TextIO | None = None


class _CurrentStderr(logging.Handler):
    """Looks sys.stderr up each time, because a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "on_screen", False):
            return
        with contextlib.suppress(OSError, ValueError):  # Whoever read it may have died, or closed it.
            print(self.format(record), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    handler = _CurrentStderr()
    if "RBI_SUPERVISED" not in os.environ:  # A parent adds the time itself.
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("rbi")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def reserve_stdout(asked: bool = True) -> bool:
    """From now on only `print_document` reaches standard output, and all else goes to standard error.

    That holds for users' threads, exit handlers, native code and child processes too.
    """
    global _reserved
    if asked and not _reserved and (real := sys.__stdout__) and sys.stdout is real:
        real.flush()
        descriptor = fcntl.fcntl(1, fcntl.F_DUPFD_CLOEXEC, 3)
        _reserved = open(descriptor, "w", encoding=real.encoding, errors=real.errors)  # noqa: SIM115
        os.dup2(2 if sys.__stderr__ else os.open(os.devnull, os.O_WRONLY), 1)
    return asked


def print_document(text: str, end: str = "\n") -> None:
    print(text, end=end, file=_reserved, flush=True)


def print_json(document: Any) -> None:
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)  # JSON has no NaN.
    print_document(json.dumps(finite, indent=2))


def print_rows(header: Sequence[str], rows: Sequence[Sequence[object]], as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UsageError("Give --json or --csv, not both.")
    if as_json:
        from pydantic_core import to_json  # Many times quicker than json, on a long list.

        print_document(
            to_json(
                [dict(zip(header, row, strict=True)) for row in rows], indent=2, inf_nan_mode="null"
            ).decode()
        )
    else:
        from rbi.export.tables import write_csv

        write_csv(sys.stdout, header, rows)


def note(text: str | None) -> None:
    if text:
        print(f"Note: {plain(text)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print("\n".join(table(header, rows)))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Numbers align to the right."""
    columns = []
    for name, *values in zip(header, *rows, strict=True):
        texts = {value: _cell(value) for value in set(values)}  # Most columns have few different values.
        cells = [name, *map(texts.__getitem__, values)]
        align = str.rjust if any(isinstance(value, int | float) for value in values[:50]) else str.ljust
        width = max(map(len, cells))
        columns.append(list(map(align, cells, itertools.repeat(width))))
    return ("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def size(count: float) -> str:
    return next(f"{count / 1000**n:.3g} {unit}" for n, unit in enumerate(_UNITS) if count < 999.5 * 1000**n)


def plain(text: str) -> str:
    """Text from a run folder must not drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
    return "" if value is None else plain(str(value))


@contextlib.contextmanager
def live_text() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows text in place on a terminal, and logs it now and then.

    Of several lines, the first is a heading, which is not logged.
    """
    line = Interval(_LOG_SECONDS)
    on_screen = sys.stderr.isatty()

    def log_if_due(text: str) -> None:
        if line.has_passed():
            for each in text.splitlines()[1:] or [text]:
                log.info("%s", each, extra={"on_screen": on_screen})

    if not on_screen:
        yield log_if_due
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:

        def show(text: str) -> None:
            live.update(Text(text), refresh=True)
            log_if_due(text)

        yield show


@contextlib.contextmanager
def counting(text: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows a count in `text` now and then, once the work has proved to be slow."""
    refresh = Interval(_COUNT_SECONDS)
    with contextlib.ExitStack() as stack:
        shows: list[Callable[[str], None]] = []

        def count(number: int) -> None:
            if refresh.has_passed():
                shows[:] = shows or [stack.enter_context(live_text())]
                shows[0](text.format(f"{number:,}"))

        yield count
