"""A second process, perhaps on another host, that looks at the same folder. One JSON line each way."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rbi.errors import UsageError
from rbi.store import files

_EXIT_SECONDS = 10


class Peer:
    def __init__(self, prefix: str | None) -> None:
        try:
            command = [*shlex.split(prefix or ""), sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(
                command,
                env={**os.environ, "SLURM_PROCID": "0"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"--peer '{prefix}' cannot be started: {error}") from None
        self._prefix = prefix

    def ask(self, action: str, path: Path | str = "") -> Any:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([action, str(path)]), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith('{"answer"'):  # A login script may print other things.
                reply = json.loads(line)
                if "errno" in reply:
                    raise OSError(reply["errno"], os.strerror(reply["errno"]), str(path))
                return reply["answer"]
        raise UsageError(
            f"--peer '{self._prefix}' ended with exit code {self._process.wait()}. See its message above."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._process.communicate(timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _takes_lock(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return True
    except Timeout:
        return False


def _read(path: Path) -> str | None:
    data = files.read_if_present(path)
    return None if data is None else data.decode()


def _sees_folder(path: Path) -> bool:
    files.refresh_way_to(path)
    return path.is_dir()


def _serve() -> None:
    actions: dict[str, Callable[[Path], Any]] = {
        "host": lambda _: socket.gethostname(),
        "sees_folder": _sees_folder,
        "takes_lock": _takes_lock,
        "claims": files.claim,
        "read": _read,
    }
    for line in sys.stdin:
        action, path = json.loads(line)
        try:
            reply = {"answer": actions[action](Path(path))}
        except OSError as error:
            reply = {"answer": None, "errno": error.errno}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__" and os.environ.get("SLURM_PROCID", "0") == "0":  # srun may start several.
    _serve()
