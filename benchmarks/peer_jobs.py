"""Runs the scripts of peers/ in an environment of their own, so that rbi's never depends on a peer."""

import contextlib
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

PEERS = Path(__file__).with_name("peers")


@functools.cache
def _python() -> Path:
    python = PEERS / ".venv/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS / ".venv"], check=True)
    install = ["install", "--quiet", "--disable-pip-version-check", "-r", str(PEERS / "requirements.txt")]
    subprocess.run([python, "-m", "pip", *install], check=True)
    return python


def command(script: str, *arguments: object) -> list[str]:
    return [str(word) for word in (_python(), PEERS / script, *arguments)]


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
