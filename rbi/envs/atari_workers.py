"""Atari games on several cores. ALE holds the GIL while it plays, so each further core gets a process."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from rbi.config.settings import EnvSettings
from rbi.envs.atari_envs import AtariEnvs
from rbi.envs.interface import Envs, Outcome
from rbi.errors import RunError


class ParallelAtariEnvs(Envs):
    """Each process has a range of the games, and this one has the last."""

    def __init__(self, rom: str, settings: EnvSettings, count: int, processes: int) -> None:
        self._starts = np.arange(processes) * count // processes
        *counts, own = np.diff(self._starts, append=count).tolist()
        self._workers = [_Worker(rom, settings, each) for each in counts]
        self._own = AtariEnvs(rom, settings, own)
        for worker in self._workers:
            worker.receive()

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        return np.concatenate(self._call("reset", which, seeds))

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        return Outcome(*map(np.concatenate, zip(*self._call("step", which, actions), strict=True)))

    def note_episode(self, env: int, number: int) -> None:
        pass

    def note_finished(self, which: np.ndarray) -> None:
        pass

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, method: str, which: np.ndarray, values: Sequence[Any] | np.ndarray) -> list[Any]:
        cuts = np.searchsorted(which, self._starts).tolist()
        *shares, own = (
            (which[first:stop] - start, values[first:stop])
            for start, first, stop in zip(self._starts, cuts, [*cuts[1:], None], strict=True)
        )
        asked = [
            (worker, share) for worker, share in zip(self._workers, shares, strict=True) if len(share[0])
        ]
        for worker, share in asked:
            worker.send((method, share))
        last = [getattr(self._own, method)(*own)] if len(own[0]) else []
        return [worker.receive() for worker, _ in asked] + last


class _Worker:
    """It ends when its connection closes, so also when the player is killed."""

    def __init__(self, rom: str, settings: EnvSettings, count: int) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Out of reach of Ctrl-C.
            )
        self.send((rom, settings, count))

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self._connection.send(message)

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise RunError(
                f"A process that plays Atari games has ended with code {self._process.wait()}."
            ) from None

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


def _serve(connection: Connection) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):  # Slurm sends them to all of a job's processes.
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        envs = AtariEnvs(*connection.recv())
        connection.send(None)
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(envs, method)(*arguments))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
