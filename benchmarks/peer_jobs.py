"""Runs the scripts of peers/ in environments of their own, so that rbi's never depends on a peer."""

import contextlib
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

PEERS = Path(__file__).resolve().with_name("peers")


_INSTALLS = {
    "shared": [["-r", "requirements.txt"]],
    # It needs an older Gymnasium and numpy than the others.
    "sample_factory": [["-r", "sample_factory.txt"], ["--no-deps", "sample-factory==2.1.1"]],
    "d3rlpy": [["-r", "d3rlpy.txt"]],
}


@functools.cache
def _python(environment: str) -> Path:
    folder = PEERS / ".venv" / environment
    if not (python := folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    for arguments in _INSTALLS[environment]:
        subprocess.run([*install, *arguments], check=True, cwd=PEERS)
    return python


def command(script: str, *arguments: object) -> list[str]:
    python = _python(next((name for name in _INSTALLS if script.startswith(name)), "shared"))
    return [str(word) for word in (python, PEERS / script, *arguments)]


@contextlib.contextmanager
def serving(script: str, *arguments: object) -> Iterator[tuple[dict[str, float], Callable[[], int]]]:
    """Yield what a peer says of itself, and a function that has it do one round of work."""
    with subprocess.Popen(command(script, *arguments), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        asking, answers = peer.stdin, peer.stdout
        assert asking and answers

        def one_round() -> int:
            asking.write(b"\n")
            asking.flush()
            return int(answers.readline())

        yield json.loads(next(line for line in answers if line.startswith(b"{"))), one_round
