import math

import numpy as np
import pytest
import torch
from torch import nn

from rbi import extend
from rbi.errors import UsageError
from tests.support.agents import scramble, tiny_rig, variant

PENDULUM = ["env.id=Pendulum-v1", "env.max_frames=15", "length=6", "batch_size=24", "gamma=0.9"]


@pytest.fixture
def rig(tmp_path):
    return tiny_rig(tmp_path, "ppo", *PENDULUM)


def log_probs(agent, inputs, actions):
    """One step at a time, in plain Python."""
    found = []
    for (mean, log_deviation), (action,) in zip(
        agent.policy.feed_forward(inputs).tolist(), actions.tolist(), strict=True
    ):
        z = (action - mean) / math.exp(log_deviation)
        density = math.exp(-z * z / 2 - log_deviation) / math.sqrt(2 * math.pi)
        found.append(math.log(math.erfc(action * z / math.sqrt(2)) / 2 if abs(action) == 1 else density))
    return np.array(found)


def decisions(agent, **seat):
    """Of 4,000 environments that show the same."""
    count = 4000
    shown = torch.zeros(1, count, 3), torch.zeros(count, 1), torch.zeros(count)
    percept = extend.Percept(np.arange(count), *shown, np.zeros(count), np.zeros(count, int))
    actor = agent.actor(extend.Seat(0, 1, count, np.random.default_rng(0), **seat))
    with torch.no_grad():
        return actor.act(percept, torch.zeros(count, 0), extend.Standing())


def test_fresh_steps_have_a_ratio_of_1_whether_or_not_they_were_clipped(rig):
    steps = rig.agent.trainer().freeze(rig.batch())
    assert 0.1 < (steps.action.abs() == 1).float().mean() < 0.9
    assert steps.ratio.numpy() == pytest.approx(1, abs=1e-4)


def test_the_loss_on_stale_steps_after_the_policy_has_moved(rig):
    agent, batch, trainer = rig.agent, rig.batch(), rig.agent.trainer()
    seen = trainer.freeze(batch)
    mu = log_probs(agent, seen.inputs, seen.action)
    scramble(agent.networks, seed=7)
    steps = trainer.freeze(batch)
    old = log_probs(agent, steps.inputs, steps.action)
    scramble(agent.networks, seed=8)
    change = np.exp(log_probs(agent, steps.inputs, steps.action) - old)

    rho, advantage = np.exp(old - mu).clip(max=1), steps.advantage.numpy()
    errors = (agent.value.feed_forward(steps.inputs)[:, 0] - steps.target).detach().numpy()
    entropy = agent.policy.head.log_deviation.item() + math.log(2 * math.pi * math.e) / 2
    objective = rho * np.minimum(change * advantage, change.clip(0.8, 1.2) * advantage)
    loss = agent.loss(steps, agent.policy.trunk(steps.inputs), agent.value.trunk(steps.inputs))

    assert rho.min() < 0.7 and np.abs(change - 1).max() > 0.2
    np.testing.assert_allclose(
        (loss.per_step - loss.metrics["value_loss"]).detach(), -objective - 0.01 * entropy, atol=1e-3
    )
    np.testing.assert_allclose(loss.metrics["value_loss"].detach(), errors**2 / 2, rtol=1e-4)


def test_a_stale_action_that_the_old_policy_rules_out_teaches_the_policy_nothing(rig):
    agent = rig.agent
    steps = agent.trainer().freeze(rig.batch())
    far = torch.cat([-steps.action.sign() * 0.9, torch.full_like(steps.action, math.log(0.01))], -1)
    steps = steps._replace(old_log_policy=far, ratio=torch.zeros_like(steps.ratio))

    loss = agent.loss(steps, agent.policy.trunk(steps.inputs), agent.value.trunk(steps.inputs))
    loss.per_step.sum().backward()

    expected = loss.metrics["value_loss"] - 0.01 * loss.metrics["policy_entropy"]
    torch.testing.assert_close(loss.per_step, expected)
    assert not any(weight.grad.any() for weight in agent.policy.head.mean.parameters())


def test_players_draw_from_the_exploring_policy_and_evaluations_take_the_mean(rig):
    def narrow(agent, policy):
        return torch.tensor([0.3, math.log(0.1)]).expand_as(policy)

    agent = variant(rig, exploring_policy=narrow)
    played, evaluated = decisions(agent), decisions(agent, evaluation=True)
    mean = agent.policy.feed_forward(agent.inputs(torch.zeros(1, 1, 3))[0])[0, 0].item()

    assert (played.action.mean(), played.action.std()) == pytest.approx((0.3, 0.1), abs=0.01)
    expected = -50 * (played.action[:, 0] - 0.3) ** 2 - math.log(0.1 * math.sqrt(2 * math.pi))
    assert played.recorded["behaviour_log_prob"] == pytest.approx(expected, abs=1e-4)
    assert evaluated.action == pytest.approx(np.clip(mean, -1, 1), abs=1e-5)


def test_a_head_made_for_choices_is_named(rig):
    agent = variant(rig, make_head=lambda agent, size: nn.Linear(size, agent.spaces.action_size))
    with pytest.raises(UsageError, match=r"make_head's module gives for one step must be \[4000, 2\]"):
        decisions(agent)
