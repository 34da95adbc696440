"""The `munchausen` settings, beside plain loops over whole episodes."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from rbi import UsageError, extend
from rbi.launch.prepare import load_settings
from tests.support.agents import learning_steps, n_step, outputs_over_episode, scramble, tiny_rig
from tests.support.envs import PLAYED

ON = ["munchausen={alpha: 0.8, tau: 0.5}", "n_step=2", "huber=null", "rescale=true"]
SEQUENCES = ["burn_in=20", "length=4", "period=2"]


@pytest.mark.parametrize(
    ("agent", "own"),
    [
        ("apex", []),
        ("r2d2", SEQUENCES),
        ("rainbow", ["categorical=false", "noisy=false"]),
    ],
)
def test_the_target_is_the_papers(tmp_path, agent, own):
    rig = tiny_rig(tmp_path, agent, *ON, *own, "double=false")
    agent, batch, losses, clipped = rig.agent, rig.batch(), [], set()
    trainer = agent.trainer()
    scramble(trainer.target, seed=2)
    for weight, seed, steps in learning_steps(rig, batch):
        online = outputs_over_episode(agent, agent.q, seed)
        q = extend.unscale(outputs_over_episode(agent, trainer.target, seed)).double()
        policy, later_policy = (extend.unscale(online).double() / 0.5).softmax(-1), (q / 0.5).softmax(-1)
        for t in steps:
            reward, discount, later = n_step(seed, t, rig.settings)
            action = PLAYED[seed][t].action
            bonus = 0.5 * math.log(policy[t, action])
            clipped.add(bonus < -1)
            value = later_policy[later] @ (q[later] - 0.5 * later_policy[later].log())
            target = extend.rescale(reward + 0.8 * max(bonus, -1) + discount * value)
            losses.append(weight * float(target - online[t, action]) ** 2 / 2)

    assert clipped == {False, True}
    assert trainer.update(batch, 1, True).loss.item() == pytest.approx(np.mean(losses), rel=1e-4)


def test_with_double_the_target_network_softens_a_distribution(tmp_path):
    own = ["noisy=false", "v_min=-10", "v_max=10", "atoms=21", "rescale=false"]
    rig = tiny_rig(tmp_path, "rainbow", *ON, *own)
    agent, batch, atoms, losses, disagree = rig.agent, rig.batch(), np.arange(-10, 11), [], False
    trainer = agent.trainer()
    scramble(trainer.target, seed=5)
    for weight, seed, (t,) in learning_steps(rig, batch):
        online = softmax(outputs_over_episode(agent, agent.q, seed).double().numpy(), -1)
        target = softmax(outputs_over_episode(agent, trainer.target, seed).double().numpy(), -1)
        reward, discount, later = n_step(seed, t, rig.settings)
        action, best = PLAYED[seed][t].action, (online[later] @ atoms).argmax()
        q = target[later] @ atoms
        disagree |= best != q.argmax()
        bonus = 0.8 * max(-1, 0.5 * math.log(softmax(online[t] @ atoms / 0.5)[action]))
        moved = reward + bonus + discount * (atoms + 0.5 * logsumexp(q / 0.5) - q.max())
        shares = (1 - abs(moved.clip(-10, 10) - atoms[:, None])).clip(0)
        losses.append(-weight * (shares @ target[later, best]) @ np.log(online[t, action]))

    assert disagree
    assert trainer.update(batch, 1, True).loss.item() == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize(("agent", "own"), [("rbi", []), ("rbi_rnn", SEQUENCES)])
def test_rbi_measures_an_action_against_its_own_policy(tmp_path, agent, own):
    rig = tiny_rig(tmp_path, agent, *ON, *own, "gamma=0", "exploration_correction=false")
    batch, losses = rig.batch(), []
    trainer = rig.agent.trainer()
    scramble(trainer.target, seed=2)
    policies = batch.fields["policy"][rig.agent.window.burn_in :].transpose(0, 1)
    for (weight, seed, steps), of_window in zip(learning_steps(rig, batch), policies, strict=True):
        online = outputs_over_episode(rig.agent, rig.agent.q, seed)
        for t, policy in zip(steps, of_window, strict=False):
            q, step = extend.unscale(online[t]), PLAYED[seed][t]
            advantages = (q - policy @ q).clip(-1, 1)
            target = extend.rescale(step.reward + 0.8 * (advantages[step.action] - policy @ advantages))
            losses.append(weight * float(target - online[t, step.action]) ** 2 / 2)

    assert trainer.update(batch, 1, True).metrics["q_loss"] == pytest.approx(np.mean(losses), rel=1e-4)


def test_rbis_policy_earns_no_bonus_where_a_rare_action_is_fatal(tmp_path):
    rig = tiny_rig(tmp_path, "rbi", "munchausen.alpha=0.9", "rescale=false", shards=1)
    steps = extend.Steps(rig.batch(), rig.settings, rig.agent.inputs)
    steps.fields["policy"][:] = torch.tensor([0.9, 0.1, 0])
    steps.action[0, :2] = torch.tensor([0, 1])
    online = SimpleNamespace(q=torch.tensor([5.0, 0, 0]).expand(*steps.action.shape, 3))

    # The advantages are 0.5 and -4.5, which is clipped to -1. Their mean is then 0.35.
    bonus = rig.agent.munchausen_bonus(steps, online, None)[0, :2]
    assert bonus.tolist() == pytest.approx([0.9 * 0.15, 0.9 * -1.35])


def test_learning_leaves_the_callers_rewards_as_they_were(tmp_path):
    rig = tiny_rig(tmp_path, "apex", *ON, shards=1)
    steps = extend.Steps(rig.batch(), rig.settings, rig.agent.inputs)
    before = steps.n_step_reward.clone()
    rig.agent.trainer().learn(steps, False)

    assert steps.n_step_reward.equal(before)


def test_the_example_is_not_stacked_on_the_setting():
    with pytest.raises(UsageError, match=r"needs munchausen\.alpha=0"):
        load_settings("atari-quick", ["agent=examples.munchausen:ApeX"])
    assert load_settings("atari-quick", ["agent=examples.munchausen:ApeX", "munchausen.alpha=0"]).alpha == 0.9
