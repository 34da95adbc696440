"""rbi, installed away from its checkout: read-only, in a path with spaces, and used by someone not root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import pytest

from rbi.config.sources import preset_paths
from tests.support.processes import ROOT, wait_for
from tests.support.repository import commit

# It may read everything, since this Python may lie in root's home. It may write only what anyone may.
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
BRIEF = ["stop.updates=2", "replay.min_steps=200", "player.envs=2", "eval.episodes=1", "env.max_frames=400"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_archives(pattern):
    def build(source):
        run(sys.executable, "-m", "build", "--no-isolation", source)  # The wheel is made from the sdist.
        return next(source.glob(f"dist/{pattern}"))

    return build


def from_git(source):
    commit(source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def home():
    """Unlike tmp_path, it is open to every user."""
    with tempfile.TemporaryDirectory(" a home") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.mark.parametrize(
    "package",
    [
        pytest.param(from_archives("*.whl"), id="wheel"),
        pytest.param(from_archives("*.tar.gz"), id="sdist", marks=pytest.mark.long),
        pytest.param(from_git, id="git", marks=pytest.mark.long),
    ],
)
def test_an_installed_copy_trains_views_and_submits(package, tmp_path, home, jobs):
    source, target = tmp_path / "source", home / "site packages"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info"))
    install = ["install", "--no-deps", "--no-build-isolation", "--target", target, package(source)]
    run(sys.executable, "-m", "pip", *install)
    shutil.rmtree(source)
    run("chmod", "-R", "a-w", target)
    user = NOBODY if os.geteuid() == 0 else []
    command = [*user, target / "bin/rbi"]
    options = {"cwd": home, "env": {"PYTHONPATH": str(target), "HOME": str(home), "PATH": os.defpath}}

    assert str(target) in run(*user, sys.executable, "-c", "import rbi; print(rbi.__file__)", **options)
    listing = run(*command, "configs", **options)
    assert [line.split()[0] for line in listing.splitlines()[1:]] == list(preset_paths())
    assert "reached stop.updates" in run(*command, "train", "r2d2-pong", "--run", "my run", *BRIEF, **options)
    assert (home / "my run/run.json").stat().st_uid != 0
    assert "rbi learn" in run(*command, "submit", "r2d2-atari", "--run", "big run", "--dry-run", **options)
    assert "Pong" in run(*command, "report", "my run", "--out", "my report", **options)
    assert "Dopamine DQN" in run(*command, "report", "sample", "--against=dopamine", **options)
    assert "Apache License" in (target / "rbi/data/dopamine_LICENSE.txt").read_text()
    run(*command, "verify", "sample", **options)

    server = jobs.start("view", "--port=0", command=command, **options)
    url = wait_for(lambda: re.search(r"http://[\d.:]+", server.output))[0]
    with urllib.request.urlopen(f"{url}/app.js") as answer:
        assert answer.read() == (ROOT / "rbi/viewer/static/app.js").read_bytes()
