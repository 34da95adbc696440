"""BC and IQL: their losses beside plain loops, and what they make of data whose best use is known."""

import copy
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

import rbi
from rbi import extend
from rbi.export.policy import write_policy
from rbi.launch import serial
from rbi.launch.prepare import load_settings
from rbi.rerun.snapshot_agent import agent_with
from rbi.rl.losses import expectile_losses
from rbi.store.snapshots import read_snapshot
from tests.support import processes
from tests.support.agents import gradient_of, scramble, tiny_rig
from tests.support.envs import CORRIDOR
from tests.support.masked import MASKED
from tests.support.own import OWN
from tests.support.stored import SMALL, read_evaluations, stored_run

TASKS = {
    "discrete": [],
    "masked": [f"env.id={MASKED}", "env.action_mask=action_mask"],
    "parts": [f"env.id={MASKED}", "env.action_mask=action_mask", "env.kwargs.actions=many_parts"],
    "continuous": [f"env.id={OWN}:Sampled", "env.kwargs={observations: vectors, actions: box}"],
}


def log_likelihood(agent, outputs, action, mask):
    """Of one step, from the head's outputs."""
    if agent.spaces.continuous:
        mean, log_deviation = outputs.chunk(2)
        pi = torch.distributions.Normal(mean, log_deviation.exp())
        tails = torch.where(action > 0, 1 - pi.cdf(action), pi.cdf(action))
        return torch.where(action.abs() == 1, tails, pi.log_prob(action).exp()).log().sum()
    odds = outputs.exp() * (1 if mask is None else mask)
    parts = odds.split(list(agent.spaces.action_parts or [len(odds)]))
    return sum(
        (part[choice] / part.sum()).log() for part, choice in zip(parts, action.reshape(-1), strict=True)
    )


def steps_of(agent, batch):
    """Each window's importance weight, states [1 + n, ...], action, and log pi of that."""
    states, masks = agent.inputs(batch.observations), batch.fields.get("action_mask")
    for b, (weight, action) in enumerate(zip(batch.weights, batch.fields["action"][0], strict=True)):
        outputs = agent.policy.feed_forward(states[0, b, None])[0]
        mask = None if masks is None else masks[0, b]
        yield weight, states[:, b], action, log_likelihood(agent, outputs, action, mask)


def assert_same_step(rig, trainer, batch, agent, expected):
    expected.backward()
    torch.testing.assert_close(trainer.update(batch, 1, False).loss, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        gradient_of(rig.agent.networks), gradient_of(agent.networks), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("task", TASKS)
def test_bcs_loss_is_the_negative_log_likelihood(tmp_path, task):
    rig = tiny_rig(tmp_path, "bc", *TASKS[task], "batch_size=12", shards=2)
    batch, agent = rig.batch(), copy.deepcopy(rig.agent)
    batch.weights[:] = torch.rand(12)
    expected = sum(-weight * log_prob for weight, _, _, log_prob in steps_of(agent, batch)) / 12
    assert_same_step(rig, rig.agent.trainer(), batch, agent, expected)


@pytest.mark.parametrize("task", TASKS)
def test_iqls_losses_and_their_gradients_equal_a_loop_over_the_samples(tmp_path, task):
    own = ["gamma=0.9", "n_step=2", "expectile=0.8", "beta=4", "max_weight=3", "tau=0.25", "batch_size=24"]
    rig = tiny_rig(tmp_path, "iql", *TASKS[task], *own, shards=2)
    rig.agent.rewards.spread.fill_(4)
    rig.agent.v.head.bias.data -= 0.6
    batch, trainer, agent = rig.batch(), rig.agent.trainer(), copy.deepcopy(rig.agent)
    batch.weights[:] = torch.rand(24)
    scramble(trainer.target, seed=2)
    target, sizes = copy.deepcopy(trainer.target), agent.spaces.action_parts or [agent.spaces.action_size]

    def v(state):
        return agent.v.feed_forward(state[None])[0, 0]

    total, advantages = 0, []
    for b, (weight, states, action, log_prob) in enumerate(steps_of(agent, batch)):
        if not agent.spaces.continuous:
            action = torch.cat(
                [torch.eye(size)[int(a)] for size, a in zip(sizes, action.reshape(-1), strict=True)]
            )
        ahead = int(batch.acted[:2, b].sum())
        y = sum(0.9**k * batch.fields["reward"][k, b] / 4 for k in range(ahead))
        if not batch.fields["terminated"][ahead - 1, b]:
            y += 0.9**ahead * v(states[ahead]).item()
        advantage = target(states[0, None], action[None]).min().item() - v(states[0])
        critics = sum((q - y) ** 2 for q in agent.q(states[0, None], action[None])[:, 0])
        value = (0.8 if advantage > 0 else 0.2) * advantage**2
        total += weight * (value + critics - min(math.exp(4 * advantage.item()), 3) * log_prob) / 24
        advantages.append(advantage.item())

    if task == "discrete":  # Or some branch would go untried.
        assert min(advantages) < 0 and max(advantages) > math.log(3) / 4
    assert_same_step(rig, trainer, batch, agent, total)
    for now, was, online in zip(
        *(q.parameters() for q in (trainer.target, target, rig.agent.q)), strict=True
    ):
        torch.testing.assert_close(now, 0.75 * was + 0.25 * online)


def test_the_expectile_loss_is_least_at_scipys_expectile():
    sample = np.random.default_rng(0).exponential(size=50)
    estimate = torch.tensor(stats.expectile(sample, 0.9), requires_grad=True)
    expectile_losses(torch.tensor(sample) - estimate, 0.9).sum().backward()
    assert estimate.grad.item() == pytest.approx(0, abs=1e-5)


def train(folder, preset, data, *overrides):
    only_at_the_end = ["eval.episodes=64", "eval.every_seconds=1e9"]
    return serial.train(
        folder, load_settings(preset, [f"offline.runs={data.path}", *only_at_the_end, *overrides])
    )


@pytest.mark.parametrize("unit", [1e-3, pytest.param(1e3, marks=pytest.mark.long)])
def test_iql_finds_the_values_and_the_policy_of_a_bandit_in_any_unit(tmp_path, unit):
    """The data takes the arm that pays 5 once in four times, and the other pays 1.

    Its 0.7 expectile solves 0.7 (5 - V) = 3 x 0.3 (V - 1), so V = 2.75. The rewards' mean square is 7.
    """
    episodes = [
        {
            "observations": [[0], [0]],
            "actions": [arm],
            "rewards": [unit * (1 + 4 * arm)],
            "terminations": [True],
        }
        for arm in (0, 0, 0, 1) * 50
    ]
    given = {"observation_space": spaces.Box(-1, 1, (1,)), "action_space": spaces.Discrete(2)}
    data = rbi.write_run(tmp_path / "data", episodes, **given)
    quick = ["stop.updates=300", "lr_updates=300", "lr=0.02", "tau=0.2", "beta=1", "network.mlp=[8]"]
    run = train(tmp_path / "run", "iql-cartpole", data, *quick)
    agent = agent_with(run, read_snapshot(run, 1))
    percept = extend.Percept(np.arange(2), torch.zeros(1, 2, 1), None, None, None, None)
    values = agent.values(percept, torch.tensor([0, 1]))
    odds = agent.pi(agent.inputs(percept.observations)[0], None)[0].diff().exp()

    assert (values["q"] / unit).tolist() == pytest.approx([1, 5], abs=0.05)
    assert values["value"][0].item() / unit == pytest.approx(2.75, abs=0.1)
    assert odds.item() == pytest.approx(math.exp((5 - 1) / math.sqrt(7)) / 3, rel=0.1)


def corridor_data(folder, continuous):
    """A walk that heads for the wrong end more often than for the right one."""
    env, rng = gymnasium.make(CORRIDOR.partition(":")[2], continuous=continuous), np.random.default_rng(0)

    def play(seed):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            push = rng.uniform(-1, 1) - 0.25 * observations[-1][1:].prod()
            action = np.clip([push], -1, 1) if continuous else int(push > 0)
            observation, *results, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *results))
        names = ["actions", "rewards", "terminations", "truncations"]
        return {"observations": observations, **dict(zip(names, zip(*steps, strict=True), strict=True))}

    return rbi.write_run(folder, map(play, range(1000)), env)


@pytest.mark.long
@pytest.mark.parametrize("task", ["cartpole", "pendulum"])
def test_iql_and_a_clone_of_the_best_episodes_win_where_a_plain_clone_loses(tmp_path, task):
    data = corridor_data(tmp_path / "data", continuous=task == "pendulum")
    scores = {
        name: read_evaluations(train(tmp_path / name, f"{agent}-{task}", data, "stop.updates=600", *more))[
            -1
        ].mean
        for name, agent, more in (
            ("bc", "bc", []),
            ("best", "bc", ["offline.episodes.best=0.05"]),
            ("iql", "iql", ["gamma=0.9"]),
        )
    }
    assert scores["bc"] < -0.5 and scores["best"] > 0.5 and scores["iql"] > 0.8


@pytest.mark.long
@pytest.mark.parametrize("actions", ["parts", "many_parts"])
def test_iql_learns_from_imported_masks_and_obeys_them(tmp_path, command, monkeypatch, actions):
    task = [f"env.id={MASKED}", "env.action_mask=action_mask", f"env.kwargs.actions={actions}"]
    untrained = ["network.normalise=true", "offline.updates=0", "lr=1e-30", "lr_end=null", "eval.cpu_share=0"]
    command("train", "bc-cartpole", "--run=random", "--serial", *task, *untrained, "stop.env_steps=3000")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    command("export", "random", "--minari", tmp_path)
    command("import", "rbi/random-v0", "--run=data")
    data = rbi.open_run("data")
    run = train(
        tmp_path / "run",
        "iql-cartpole",
        data,
        task[0],
        "env.info_keys=illegal",
        "gamma=0",
        "stop.updates=800",
    )

    (last,) = read_evaluations(run)
    assert last.mean > np.mean([episode.score for episode in data.episodes()]) + 1.5  # Of at most 6.
    assert last.info["illegal"] == 0


@pytest.mark.parametrize("task", ["parts", "continuous"])
def test_the_exported_policy_takes_the_actions_of_an_evaluation(tmp_path, task):
    run = stored_run(tmp_path / "run", "iql-cartpole", *SMALL, *TASKS[task], shards=1)
    agent = agent_with(run, read_snapshot(run, 1))
    write_policy(agent, 1, tmp_path / "policy.pt2")
    episode = rbi.open_run(run.path).episodes()[0]
    seen, count = torch.from_numpy(episode.observations.packed(slice(-1))), len(episode)
    mask = [torch.tensor(episode.fields["action_mask"])] if task == "parts" else []
    previous = torch.tensor(run.spaces.no_actions(count)), torch.zeros(count)
    percept = extend.Percept(np.arange(count), seen[None], *previous, None, None).with_mask(*mask or [None])
    actor = agent.actor(extend.Seat(0, 1, count, np.random.default_rng(0), evaluation=True))
    with torch.no_grad():
        action = actor.act(percept, torch.zeros(count, 0), extend.Standing()).action
    parts = run.spaces.observation_parts
    stack = {p.name: torch.tensor(episode.observations[:-1][p.name])[:, None] for p in parts} or seen[:, None]
    found, _ = torch.export.load(tmp_path / "policy.pt2").module()(
        stack, *previous, torch.zeros(count, 0), *mask
    )

    if task == "parts":
        chosen = [part.argmax(-1) for part in found.split(list(run.spaces.action_parts), -1)]
        np.testing.assert_array_equal(torch.stack(chosen, -1), action)
    else:
        np.testing.assert_allclose(found, run.spaces.env_actions(action), atol=1e-5)


def test_a_preset_takes_its_datas_environment_and_says_so_if_there_is_no_data(tmp_path):
    data = stored_run(
        tmp_path / "data", "apex-cartpole", "env.id=Acrobot-v1", "env.max_frames=9", *SMALL, shards=1
    )
    env = load_settings("bc-mujoco", [f"offline.runs={data.path}"]).env
    assert (env.id, env.max_frames) == ("Acrobot-v1", 9)

    with pytest.raises(rbi.UsageError, match="learns from stored episodes, so give --data"):
        rbi.train("iql-cartpole", tmp_path / "run")
    assert "give --data" in processes.rbi("submit", "bc-cartpole", "--run", tmp_path / "run", code=2).stderr
    assert not (tmp_path / "run").exists()
