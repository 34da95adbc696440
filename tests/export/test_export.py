import subprocess
import sys

import minari
import numpy as np
import pytest
import torch

from rbi import open_run
from rbi.agents import AGENTS
from rbi.agents.interface import Percept, build_agent
from rbi.envs.make import make_envs, probe_spaces
from rbi.export.minari_dataset import write_minari
from rbi.export.policy import write_policy
from rbi.launch.prepare import load_settings
from rbi.rerun.demo import play_demos
from rbi.rerun.snapshot_agent import agent_with
from rbi.spaces.packing import Packing
from rbi.store.snapshots import read_snapshot
from tests.support.agents import scramble
from tests.support.envs import CODED, PLAYED, observation_of
from tests.support.own import OWN
from tests.support.processes import ROOT, rbi
from tests.support.stored import SMALL, stored_run


@pytest.mark.parametrize("shape", [(5,), (40, 44, 1), (40, 44, 3)])
def test_minari_loads_the_same_steps_rewards_and_endings(tmp_path, monkeypatch, shape):
    run = stored_run(
        tmp_path / "my run", "apex-cartpole", f"env.id={CODED}", f"env.kwargs.shape={list(shape)}", *SMALL
    )
    rbi("export", run.path, "--minari", tmp_path / "sets")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    dataset, ours = minari.load_dataset("rbi/my_run-v0"), open_run(run.path).episodes()

    assert (dataset.total_episodes, dataset.total_steps) == (len(ours), sum(map(len, ours))) and len(
        ours
    ) > 10
    for theirs, seed in zip(dataset.iterate_episodes(), (episode.seed for episode in ours), strict=True):
        columns = (theirs.actions, theirs.rewards, theirs.terminations, theirs.truncations)
        assert list(zip(*columns, strict=True)) == [step[:4] for step in PLAYED[seed]]
        np.testing.assert_array_equal(
            theirs.observations, [observation_of(seed, t, shape) for t in range(len(theirs) + 1)]
        )
        assert theirs.observations[0] in dataset.observation_space
    assert "exists already" in rbi("export", run.path, "--minari", tmp_path / "sets", code=2).stderr


def test_a_killed_players_episodes_are_exported_as_truncated_if_asked(tmp_path, monkeypatch):
    run = stored_run(
        tmp_path / "run",
        "apex-cartpole",
        f"env.id={CODED}",
        "env.kwargs.shortest=20",
        *SMALL,
        shards=1,
        abandon=False,
    )
    assert "no such episode" in rbi("export", run.path, "--minari", tmp_path, code=2).stderr
    rbi("export", run.path, "--minari", tmp_path, "--unfinished", "--id=cut-v1")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert [e.truncations.tolist() for e in minari.load_dataset("cut-v1")] == [[False] * 8 + [True]] * 3


@pytest.mark.parametrize("agent", [name for name, kind in AGENTS.items() if kind.action_kind != "continuous"])
def test_an_exported_policy_is_the_one_that_plays(tmp_path, agent):
    images = [f"env.id={CODED}", "env.kwargs.shape=[40, 44, 1]", "env.kwargs.shortest=12"] * (
        agent in ("r2d2", "ppo")
    )
    nothing_is_novel = ["novelty.max_similarity=1e-9"] * (agent == "agent57")
    run = stored_run(tmp_path / "run", f"{agent}-cartpole", *SMALL, *images, *nothing_is_novel, shards=1)
    snapshot = read_snapshot(run, 1)
    play_demos(run, played := agent_with(run, snapshot), snapshot, 1, 0, print)
    episode, stack = open_run(run.path).episode("best", kind="demo"), run.spaces.frame_stack
    write_policy(played, 1, tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()

    for batch in (1, 3):
        memory, action, reward = torch.zeros(batch, played.memory_size), -1, 0.0
        for t in range(len(episode)):
            seen = torch.from_numpy(
                np.stack([episode.observations[np.arange(t + 1 - stack, t + 1).clip(0)]] * batch)
            )
            found, memory = policy(seen, torch.full((batch,), action), torch.full((batch,), reward), memory)
            np.testing.assert_allclose(found[-1], episode.fields["policy"][t], atol=1e-3)
            action, reward = int(episode.actions[t]), float(episode.rewards[t])


@pytest.mark.filterwarnings("error:No complete tensor")
@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize(
    "task",
    [
        [f"env.id={CODED}", "env.kwargs.shape=[40, 44, 1]"],
        [f"env.id={CODED}", "env.kwargs.shape=[37, 41, 3]"],
        [f"env.id={CODED}", "env.kwargs.shape=[6, 7, 1]"],
        [f"env.id={CODED}", "env.kwargs.shape=[1]"],
        [f"env.id={OWN}:Sampled", "env.kwargs.observations=mixed"],
    ],
    ids=["grey", "colour", "small grey", "one number", "parts"],
)
def test_each_kind_of_observation_is_exported_with_any_stack_and_read_in_any_layout(tmp_path, task, stack):
    settings = load_settings(
        "ppo-cartpole",
        [*task, f"env.frame_stack={stack}", "network.channels=[2, 2, 2]", "network.normalise=false"],
    )
    agent = build_agent(settings, spaces := probe_spaces(settings.env))
    scramble(agent.networks, seed=1)
    count, rest = 3 * stack, (torch.full((3,), -1), torch.zeros(3), torch.zeros(3, 0))
    seen = make_envs(settings.env, count, training=True).reset(np.arange(count), range(count))
    seen = seen.reshape(stack, 3, *spaces.observation_shape)
    expected, _ = agent.intended_policy(Percept(None, torch.from_numpy(seen), *rest[:2], None, None), rest[2])

    write_policy(agent, 1, tmp_path / "policy.pt2")

    policy = torch.export.load(tmp_path / "policy.pt2").module()
    for layout in "CF":
        parts = {
            part.name: torch.from_numpy(view.swapaxes(0, 1).copy(layout))
            for part, view in zip(spaces.parts, Packing(spaces).views(seen), strict=True)
        }
        found, _ = policy(parts if spaces.observation_parts else parts["observation"], *rest)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("observations", ["mixed", "vectors"])
@pytest.mark.parametrize("preset", ["ddpg-pendulum", "ppo-pendulum", "sac-pendulum"])
def test_parts_and_continuous_actions_are_exported_as_the_environment_has_them(
    tmp_path, monkeypatch, observations, preset
):
    task = [
        f"env.id={OWN}:Sampled",
        f"env.kwargs={{observations: {observations}, actions: box}}",
        "env.frame_stack=1",
    ]
    run = stored_run(tmp_path / "run", preset, *SMALL, *task, "network.channels=[2, 2, 2]", shards=1)
    snapshot = read_snapshot(run, 1)
    play_demos(run, played := agent_with(run, snapshot), snapshot, 1, 0, print)
    episode = open_run(run.path).episode("best", kind="demo")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_minari(run, [episode], tmp_path, "demo-v0", print)
    write_policy(played, 1, tmp_path / "policy.pt2")

    (theirs,) = minari.load_dataset("demo-v0")
    seen = {
        part.name: torch.from_numpy(theirs.observations[part.name][:-1, None]) for part in run.spaces.parts
    }
    actions, _ = torch.export.load(tmp_path / "policy.pt2").module()(
        seen, torch.zeros(6, 2), torch.zeros(6), torch.zeros(6, 0)
    )
    np.testing.assert_allclose(actions, theirs.actions, atol=1e-4)
    np.testing.assert_allclose(
        theirs.actions.sum(1), theirs.rewards, atol=1e-5
    )  # It rewards what it was given.


def test_the_manuals_program_runs_the_policy_with_no_rbi(tmp_path):
    run = stored_run(tmp_path / "run", "r2d2-cartpole", *SMALL, shards=1)
    rbi("export", run.path, "--policy", tmp_path / "policy.pt2")
    blocks = [
        block.partition("```")[0] for block in (ROOT / "docs/inspecting.md").read_text().split("```python")
    ]
    (program,) = (block for block in blocks[1:] if "torch.export.load" in block)
    barred = "import sys; sys.modules['rbi'] = None\n"
    printed = subprocess.check_output([sys.executable, "-c", barred + program], cwd=tmp_path, text=True)
    assert printed.strip() in ("0", "1")


def test_a_bad_id_is_refused_before_a_policy_is_written(tmp_path):
    options = ["--policy", tmp_path / "a.pt2", "--minari", tmp_path / "sets", "--kind=all", "--id=no id"]
    assert "is no Minari id" in rbi("export", "sample", *options, code=2).stderr
    assert not list(tmp_path.iterdir())
