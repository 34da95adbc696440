import logging
import os
import signal
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from rbi.cli import main
from rbi.machine.shutdown import STOP_SIGNALS
from tests.support.processes import Jobs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # The tests' processes share cores, so idle threads must not spin.


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="also test on real Slurm and NFS; needs root")
    parser.addoption("--long", action="store_true", help="also the slow tests, such as the full fault run")


def pytest_collection_modifyitems(config, items):
    reasons = {
        "cluster": "it needs root, and installs Slurm or NFS: pass --cluster on a disposable Debian 12",
        "long": "it is slow: pass --long",
    }
    for item in items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker) and not config.getoption(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True, scope="session")
def _the_users_cache_is_left_alone(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """The command line gives the logger a handler of its own."""
    logger = logging.getLogger("rbi")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(autouse=True)
def _signal_handlers_are_restored():
    """A command that runs in this process installs its own, which later forks would inherit."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def _subnormal_floats_are_restored():
    """A command that runs in this process flushes them to zero, and Hypothesis then draws no floats."""
    yield
    torch.set_flush_denormal(False)


@pytest.fixture
def jobs(tmp_path):
    started = Jobs(tmp_path)
    yield started
    started.kill_all()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `rbi` in this process, which spares importing torch for each."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["rbi", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        output = capsys.readouterr()
        assert not exit_.value.code, output.err
        return output.out

    return command
