"""Agents, networks and environments that a config names."""

import json
import sys

import numpy as np
import pytest

from rbi import open_run
from rbi.agents.interface import Decision, build_agent
from rbi.config.section import Section
from rbi.errors import RunError, UsageError
from rbi.launch.prepare import create_run, load_settings
from rbi.store.metrics import MetricsLog
from tests.support.agents import tiny_rig
from tests.support.envs import CODED, read_code
from tests.support.own import OWN, Spy
from tests.support.presets import CONTINUOUS_ONLY
from tests.support.processes import ROOT, rbi
from tests.support.rig import Rig

SOFT_Q = str(ROOT / "examples/own_agent.yaml")
RESIDUAL = "examples.own_network:Residual"


@pytest.fixture(autouse=True)
def _the_import_path_is_restored(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["agent=nowhere:Agent"],
            "agent: cannot import 'nowhere:Agent': No module named 'nowhere'. Install it",
        ),
        (["agent=own_agent:SoftK"], "agent: own_agent has no 'SoftK'. Did you mean 'SoftQ'"),
        (["agent=own_agent:SoftActor"], "is no subclass of rbi.extend.Agent"),
        (["agent=rbi.extend:Agent"], "does not define actor, trainer"),
        (["agent=examples/own_agent.py:SoftQ"], "is no import path"),
        (["agent=agent58"], "Did you mean 'agent57'"),
        (["temprature=1"], "Unknown key 'temprature' for agent own_agent:SoftQ. Did you mean 'temperature'"),
        (["temperature=0"], "temperature = 0: should be greater than 0"),
        (["env.id=nowhere:Task-v0"], "env.id: cannot import 'nowhere:Task-v0'"),
        (["env.id=own_env:Tresure"], "unknown environment 'own_env:Tresure'. Did you mean 'Treasure'"),
        (["env.id=own_env.Treasure", "env.kwargs.sise=3"], "unexpected keyword argument 'sise'"),
        ([f"env.id={OWN}:nothing"], "gave a NoneType, which is no gymnasium.Env"),
        (["env.id=gymnasium:Env"], "has no Gymnasium observation_space"),
        (
            ["env.wrappers=gymnasium.wrappers:TimeLimit"],
            "cannot apply 'gymnasium.wrappers:TimeLimit': TypeError",
        ),
        (["env.wrappers=[TimeLimit]"], "env.wrappers: 'TimeLimit' is no import path"),
        (["env.wrappers=[3]"], "env.wrappers = 3"),
        (["env.id=pong", "env.action_repeat=2"], "env.action_repeat does not apply to Atari games"),
        (["network.encoder=resnet"], "no installed package offers 'resnet'"),
        (["network.encoder=own_env:Treasure"], "is no subclass of torch.nn.Module"),
        (["network.encoder_settings.width=3"], "needs a network.encoder"),
        (
            [f"network.encoder={RESIDUAL}", "network.encoder_settings.width=0"],
            "encoder_settings.width = 0: should",
        ),
        (
            [f"network.encoder={RESIDUAL}", "network.encoder_settings.widht=2"],
            "mean 'network.encoder_settings.width'",
        ),
        (
            [f"network.encoder={RESIDUAL}", "env.id=own_env:Treasure"],
            r"fails: TypeError.*own_network.py, line",
        ),
        ([f"network.encoder={OWN}:Shapeless"], r"must give \[N, features\], but gave \[8\]"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, overrides, message):
    with pytest.raises(UsageError, match=message):
        create_run(tmp_path / "run", load_settings(SOFT_Q, overrides))
    assert not (tmp_path / "run").exists()


def test_a_module_that_fails_to_import_is_named_with_its_line(tmp_path, monkeypatch):
    (tmp_path / "half_done.py").write_text("import math\nimport missing_package\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"No module named 'missing_package' \(.*half_done.py, line 2\)"):
        load_settings("r2d2-cartpole", ["agent=half_done:Agent"])


def test_a_subclass_may_not_reuse_the_name_of_a_built_in_section(tmp_path, monkeypatch):
    (tmp_path / "own_histogram.py").write_text(
        "from rbi.extend import ApeX, ApeXSettings\n"
        "class Mine(ApeXSettings):\n    histogram: bool = True\n"
        "class Agent(ApeX):\n    settings: Mine\n"
    )
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"Mine\.histogram takes the name of a built-in section"):
        load_settings("apex-cartpole", ["agent=own_histogram:Agent"])


def test_entry_points_name_an_agent_and_an_encoder(tmp_path, monkeypatch):
    (about := tmp_path / "lab-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    points = f"[rbi.agents]\nsoft_q = examples.own_agent:SoftQ\n[rbi.encoders]\nresidual = {RESIDUAL}\n"
    (about / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    settings = load_settings(
        SOFT_Q, ["agent=Soft_Q", "network.encoder=residual", "network.encoder_settings.blocks=3"]
    )
    run = create_run(tmp_path / "run", settings)
    assert len(build_agent(settings, run.spaces).q[0].encoder.blocks) == 3
    config = run.manifest.config
    assert (config["agent"], config["network"]["encoder_settings"]) == ("soft_q", {"width": 64, "blocks": 3})


@pytest.mark.parametrize("agent", ["r2d2", "ppo", "agent57", "ddpg", "sac"])
def test_an_encoder_gets_each_part_stacked_and_channels_first_and_is_trained(tmp_path, agent):
    kwargs = (
        f"env.kwargs={{observations: mixed, actions: {'box' if agent in CONTINUOUS_ONLY else 'discrete'}}}"
    )
    own = [f"env.id={OWN}:Sampled", kwargs, f"network.encoder={OWN}:Spy", "batch_size=4"]
    rig = tiny_rig(tmp_path, agent, *own, shards=1)
    spy = next(module for module in rig.agent.networks.modules() if isinstance(module, Spy))
    before = spy.out.weight.clone()
    rig.agent.trainer().update(rig.batch(), 0, False)
    assert spy.seen == {
        "arm.0": (12,),
        "arm.1": (20,),
        "heat": (4, 4, 4),
        "depth": (4, 5, 7),
        "front": (12, 37, 39),
    }
    assert not spy.out.weight.equal(before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d._replace(action=d.action + 2), "They must be integers from 0 to 1, in the shape"),
        (lambda d: d._replace(action=d.action[:, None]), "in the shape"),
        (lambda d: d._replace(recorded={}), "must record 'promised' in the shape"),
        (
            lambda d: d._replace(recorded={"promised": d.action * np.nan}),
            "a NaN or an infinity as 'promised'",
        ),
        (lambda d: d._replace(details={"memory": d.action}), "cannot record a field named 'memory'"),
        (lambda d: d._replace(details={"mood": ["good"] * 16}), "must record 'mood' as numbers"),
    ],
)
def test_an_actor_that_breaks_its_promise_is_named(tmp_path, change, message):
    rig = Rig(tmp_path, load_settings(SOFT_Q))
    rig.agent.recorded, actor = {"promised": ()}, rig.player.rollout._actor
    act = actor.act
    actor.act = lambda *seen: change(act(*seen)._replace(recorded={"promised": np.zeros(16)}))
    with pytest.raises((UsageError, RunError), match=message):
        rig.player.rollout.step()


def test_an_actor_may_reuse_its_arrays_and_change_what_it_is_shown(tmp_path):
    rig, action = Rig(tmp_path, load_settings(SOFT_Q, [f"env.id={CODED}", "player.envs=1"])), np.zeros(1, int)

    def act(percept, memory, standing):
        percept.observations.zero_()
        action[:] = percept.step % 3
        return Decision(action, {}, memory, 0.0)

    rig.player.rollout._actor.act = act
    rig.play()
    episode = open_run(rig.run.path).episodes(sort="length")[-1]
    assert episode.actions.tolist() == [step % 3 for step in range(len(episode))]
    assert read_code(episode.observations[5]) == (episode.seed, 5)


def test_a_setting_may_be_an_optional_switch():
    class Switched(Section):
        double: bool | None = True

    assert Switched(double=False).double is False


def test_inspecting_imports_nothing_and_a_command_that_must_says_so(tmp_path):
    run = Rig(tmp_path, load_settings(SOFT_Q))
    run.play()
    MetricsLog(run.run, "learner-1").append([{"env_steps": 1, "updates": 1, "seconds": 1, "score": 1}])
    path, manifest = run.run.path, run.run.manifest.model_dump(mode="json")
    (tmp_path / "trap.py").write_text(
        f"open({str(tmp_path / 'sprung')!r}, 'w')\nimport gymnasium\nmake = gymnasium.make"
    )
    manifest["config"] |= {"agent": "trap:Agent", "python_path": [str(tmp_path)]}
    manifest["config"]["network"]["encoder"] = "trap:Encoder"
    manifest["config"]["env"] |= {"id": "trap:make", "kwargs": {"id": "CartPole-v1"}}
    (path / "run.json").write_text(json.dumps(manifest))

    for command, *more in (
        ["status"],
        ["episodes"],
        ["show", "best"],
        ["verify"],
        ["report", "--out", tmp_path],
    ):
        assert "runs the code" not in rbi(command, path, *more).stderr
    assert not (tmp_path / "sprung").exists()

    assert "this runs the code of 'trap:make'" in rbi("replay", path, "best", "--verify").stderr
    assert (tmp_path / "sprung").exists()
