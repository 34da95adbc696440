"""`rbi train`, for scripts and notebooks."""

import contextlib
import functools
import json
import logging
import os
import signal
import sys
import sysconfig
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rbi.api import StoredRun
from rbi.config.home import expand_home
from rbi.config.own_code import extend_import_path
from rbi.config.sources import merge, read_config, read_overrides
from rbi.errors import UsageError
from rbi.launch import local, prepare
from rbi.launch import serial as serially
from rbi.machine import generators
from rbi.machine.compute import THREAD_VARIABLES
from rbi.machine.interval import Interval
from rbi.machine.shutdown import STOP_SIGNALS, Shutdown
from rbi.store.progress import read_progress
from rbi.store.run import Run

log = logging.getLogger(__name__)

LOG_SECONDS = 15


def train(
    config: str | os.PathLike[str] | None = None,
    run: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    serial: bool = False,
    verbose: bool = True,
) -> StoredRun:
    """Train until the run ends, or resume it, and return it. An interrupt saves before it is raised.

    `config` is a preset or a YAML file. A key of `overrides` may be dotted, and a value may be a class.
    With `serial`, all runs in this process, so classes may be those of the script or the notebook itself.
    """
    if run is None:
        raise UsageError('Give the run\'s folder, as in rbi.train("r2d2-cartpole", run="runs/first").')
    if not isinstance(config, str | os.PathLike | None) or not isinstance(overrides, Mapping | None):
        raise UsageError("config names a preset or a YAML file, and overrides is a dictionary of settings.")
    path = expand_home(Path(run))
    source = None if config is None else os.fspath(config)
    words = override_words(overrides, serial)
    with logging_to_stderr(verbose), _passing_signals_on(), generators.restoring():
        settings = prepare.settings_for(path, source, [*words, *_python_path(path, source, words)])
        if serial:
            with _restoring_torch():
                serially.train(path, settings)
        else:
            local.train(path, settings, functools.partial(_log_progress, Interval(LOG_SECONDS)))
    return StoredRun(Run.open(path))


def override_words(overrides: Mapping[str, Any] | None, serial: bool) -> list[str]:
    plain = functools.partial(_plain, serial=serial)
    return [
        f"{key}={json.dumps(x, ensure_ascii=False, default=plain)}" for key, x in (overrides or {}).items()
    ]


def _plain(value: Any, serial: bool) -> Any:
    """What a config would say for it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not (callable(value) and hasattr(value, "__qualname__")):
        raise UsageError(f"overrides: {value!r} cannot be stored as a setting. Give plain values or a class.")
    if "<" in value.__qualname__:
        raise UsageError(f"overrides: {value.__qualname__} cannot be imported. Define it at a module's top.")
    if value.__module__ == "__main__" and not serial:
        raise UsageError(
            f"overrides: other processes cannot import {value.__qualname__} from this script or notebook. "
            "Move it into a module of its own, or give serial=True."
        )
    return f"{value.__module__}:{value.__qualname__}"


def _python_path(run: Path, config: str | None, words: list[str]) -> list[str]:
    """The run's processes need the folders in which this one finds the user's modules."""
    base = read_config(config) if config else Run.open(run).manifest.config if Run.exists(run) else {}
    tree = merge(base, read_overrides(words))
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    own = [Path(each) for each in sys.path if not str(each).startswith(libraries)]
    folders = extend_import_path(tree, own)
    return [f"python_path={json.dumps(folders, ensure_ascii=False)}"] if folders else []


def _log_progress(line: Interval, run: Run) -> None:
    if line.has_passed():
        log.info("%s", read_progress(run).log_line)


class _ToRoot(logging.Handler):
    """Propagates only the records that reach its level."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger().handle(record)


@contextlib.contextmanager
def logging_to_stderr(verbose: bool) -> Iterator[None]:
    """A program that has set logging up keeps its own handlers."""
    logger = logging.getLogger("rbi")
    level, propagate = logger.level, logger.propagate
    handler = _ToRoot() if propagate and logger.root.handlers else logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    handler.setLevel(logging.INFO if verbose else logging.WARNING)
    if isinstance(handler, _ToRoot) or not logger.handlers:
        logger.addHandler(handler)
    logger.propagate = False
    logger.setLevel(logging.INFO)  # The run's own log has these lines, however quiet the call is.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextlib.contextmanager
def _passing_signals_on() -> Iterator[None]:
    """A signal first has the run save, and then does what it would have done to the program."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    before = Shutdown.of_signals
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        ours, Shutdown.of_signals = Shutdown.of_signals, before
    for number in STOP_SIGNALS:
        if ours is not before and ours and number.name in ours.reasons:
            signal.raise_signal(number)


@contextlib.contextmanager
def _restoring_torch() -> Iterator[None]:
    threads = torch.get_num_threads()
    benchmark = torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    variables = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)
        torch.backends.cudnn.benchmark = benchmark
        if torch.cuda.is_initialized():  # Only then does a serial run change it, and the call is slow.
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        for name in THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)
