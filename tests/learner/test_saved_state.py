import copy
import sys

import numpy as np
import pytest
import torch
from torch import nn

from rbi import extend
from rbi.agents import AGENTS
from rbi.agents.interface import Update, build_agent
from rbi.envs.make import probe_spaces
from rbi.errors import RunError
from rbi.launch.prepare import create_run, load_settings
from rbi.learner.saved_state import SavedState
from rbi.nn.state import export_state
from rbi.store import snapshots
from rbi.store.checkpoints import valid_checkpoints
from rbi.store.tensor_file import read_tensors, write_tensors
from tests.support.learning import learn_until, learner_on
from tests.support.processes import ROOT
from tests.support.rig import HandPlayer
from tests.support.scripted import Scripted, scripted_settings


class Counting(extend.Trainer):
    """Each update adds 1 to the weight and the bias of the agent's network."""

    def __init__(self, agent, holds):
        super().__init__()
        self.agent = agent
        if holds == "all":
            self.networks = agent.networks
        elif holds == "some":
            self.bias = agent.networks.bias

    @torch.no_grad()
    def update(self, batch, updates, diagnose):
        for parameter in self.agent.networks.parameters():
            parameter += 1
        return Update(torch.zeros(()), torch.ones(len(batch.weights)), {})


@pytest.fixture
def holding(monkeypatch):
    return lambda holds: monkeypatch.setattr(Scripted, "trainer", lambda agent: Counting(agent, holds))


def trained(folder, saved_at, last):
    """A run with a snapshot after every second update. Returns the weights at `saved_at` and `last` too."""
    settings = scripted_settings("replay.samples_per_step=null", "learner.snapshot_updates=2")
    run = create_run(folder / "run", settings)
    HandPlayer(run, settings).publish(3)
    weights = {}
    with learner_on(run, settings) as learner:
        for updates in (saved_at, last):
            learn_until(learner, updates)
            weights[updates] = copy.deepcopy(learner.training.rank.weights())
            if updates == saved_at:
                learner.training.save()
    return run, settings, weights


def resumed_weights(run, settings):
    with learner_on(run, settings) as learner:
        return learner.training.rank.weights()


def keep_only_the_trainer(run):
    """As the first release wrote its checkpoints."""
    (path,) = valid_checkpoints(run)
    arrays, info = read_tensors(path)
    write_tensors(path, {name: a for name, a in arrays.items() if not name.startswith("networks.")}, info)


@pytest.mark.parametrize(
    ("holds", "keys"),
    [
        ("all", {"trainer.networks.weight", "trainer.networks.bias"}),
        ("some", {"networks.weight", "trainer.bias"}),
        ("none", {"networks.weight", "networks.bias"}),
    ],
)
def test_a_checkpoint_holds_each_of_the_agents_weights_once(tmp_path, holding, caplog, holds, keys):
    holding(holds)
    run, settings, weights = trained(tmp_path, saved_at=3, last=6)
    arrays, _ = read_tensors(valid_checkpoints(run)[0])

    assert {name for name in arrays if name.endswith((".weight", ".bias"))} == keys
    np.testing.assert_equal(resumed_weights(run, settings), weights[3])
    assert "checkpoints will miss" not in caplog.text and "lacks" not in caplog.text


@pytest.mark.parametrize("older", [False, True])
def test_a_trainer_may_come_to_hold_the_networks_between_two_starts(tmp_path, holding, older):
    holding("none")
    run, settings, weights = trained(tmp_path, saved_at=4, last=6)
    if older:
        keep_only_the_trainer(run)
    holding("all")
    np.testing.assert_equal(resumed_weights(run, settings), weights[4])


@pytest.mark.parametrize(("saved_at", "expected"), [(4, 4), (3, 6)])
def test_an_older_checkpoint_takes_the_snapshot_of_its_update_or_else_the_newest(
    tmp_path, holding, caplog, saved_at, expected
):
    holding("none")
    run, settings, weights = trained(tmp_path, saved_at, last=6)
    keep_only_the_trainer(run)

    np.testing.assert_equal(resumed_weights(run, settings), weights[expected])
    assert f"they come from snapshot {expected // 2}, of update {expected}" in caplog.text


def test_an_older_checkpoint_with_no_snapshot_is_refused(tmp_path, holding):
    holding("some")
    run, settings, _ = trained(tmp_path, saved_at=4, last=6)
    keep_only_the_trainer(run)
    for version in snapshots.stored_versions(run):
        snapshots.snapshot_path(run, version).unlink()
    with pytest.raises(RunError, match="lacks weight of the agent's networks, and no snapshot has it"):
        resumed_weights(run, settings)


def test_trainable_state_that_a_checkpoint_would_miss_is_named_at_the_start(tmp_path, monkeypatch, caplog):
    class Helper:
        def __init__(self):
            self.scale = nn.Parameter(torch.ones(()))

    def trainer(agent):
        agent.critic = nn.Linear(1, 1)
        agent.helper = Helper()
        agent.kept_by_the_trainer = nn.Linear(1, 1)
        agent.optimiser = extend.Optimiser(agent.networks, agent.settings)
        agent.constant = torch.ones(3)
        it = Counting(agent, "none")
        it.kept = agent.kept_by_the_trainer
        it.kept.hidden = [nn.Linear(1, 1)]
        it.targets = [nn.Linear(1, 1), agent.networks]
        it.optimisers = {"actor": torch.optim.SGD(agent.networks.parameters(), lr=0.1)}
        it.temperature = torch.zeros((), requires_grad=True)
        it.activations = [nn.ReLU()]
        return it

    monkeypatch.setattr(Scripted, "trainer", trainer)
    settings = scripted_settings()
    with learner_on(create_run(tmp_path / "run", settings), settings) as learner:
        names = learner.training.rank.saved_state.unsaved()

    assert set(names) == {
        *("agent.critic", "agent.helper.scale", "agent.optimiser", "agent.kept_by_the_trainer.hidden[0]"),
        *("trainer.targets[0]", "trainer.optimisers['actor']", "trainer.temperature"),
    }
    assert f"checkpoints will miss {', '.join(names)}" in caplog.text


@pytest.mark.parametrize("name", [*AGENTS, "own_agent"])
def test_the_built_in_agents_and_the_example_are_saved_whole_and_once(name, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    presets = {
        "ddpg": "ddpg-pendulum",
        "sac": "sac-pendulum",
        "own_agent": str(ROOT / "examples/own_agent.yaml"),
    }
    settings = load_settings(presets.get(name, f"{name}-cartpole"))
    agent = build_agent(settings, probe_spaces(settings.env))
    trainer = agent.trainer()
    state = SavedState(agent, trainer)

    assert state.unsaved() == []
    assert len(state.export()) == len(export_state(trainer))
