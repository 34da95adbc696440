import copy
import math

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

import rbi
from rbi import extend
from rbi.errors import UsageError
from rbi.launch import serial
from rbi.launch.prepare import load_settings
from rbi.rl.distributions import squashed_draw
from tests.support.agents import gradient_of, scramble, tiny_rig, variant
from tests.support.own import OWN
from tests.support.probes import PROBE, STEPS
from tests.support.stored import read_evaluations

SAMPLED = [f"env.id={OWN}:Sampled", "env.kwargs={observations: vectors, actions: box}"]
FROZEN = ["lr=1e-30"]


def squashed(policy):
    mean, log_deviation = policy.double().chunk(2, -1)
    normal = distributions.Normal(mean, log_deviation.clamp(max=2).exp())
    return distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))


def drawn(policy, noise):
    """By torch.distributions, in float64."""
    pi = squashed(policy)
    action = pi.transforms[0](pi.base_dist.loc + pi.base_dist.scale * noise)
    return action.float(), pi.log_prob(action).sum(-1).float()


def one_critic(critics, index, state, action, normalise):
    values = torch.cat([state, action])
    *hidden, last = critics.layers
    for layer in hidden:
        values = values @ layer.weight[index] + layer.bias[index, 0]
        values = (functional.layer_norm(values, values.shape) if normalise else values).relu()
    return (values @ last.weight[index] + last.bias[index, 0])[0]


def test_a_squashed_draw_has_the_density_that_torch_gives_it():
    policy, noise = torch.randn(50, 6), torch.randn(50, 3)
    torch.testing.assert_close(squashed_draw(policy, noise), drawn(policy, noise), rtol=1e-4, atol=1e-4)


def test_an_action_that_rounds_to_a_bound_has_a_finite_density():
    action, log_prob = squashed_draw(torch.tensor([-30.0, 0]), torch.zeros(1))
    # Far out, tanh's slope is 4 exp(-2 |u|).
    assert (action.item(), log_prob.item()) == pytest.approx((-1, 60 - math.log(4 * math.sqrt(2 * math.pi))))


@pytest.mark.parametrize(("n_step", "normalise"), [(1, False), (3, True)])
def test_the_losses_and_their_gradients_equal_a_loop_over_the_samples(tmp_path, n_step, normalise):
    own = [f"n_step={n_step}", f"network.normalise={normalise}", "gamma=0.9", "target_entropy=-0.5"]
    rig = tiny_rig(tmp_path, "sac", *SAMPLED, *FROZEN, *own)
    batch, trainer, agent = rig.batch(), rig.agent.trainer(), copy.deepcopy(rig.agent)
    batch.weights[:] = torch.rand(48)
    scramble(trainer.target, seed=2)
    target, states, alpha = copy.deepcopy(trainer.target), agent.inputs(batch.observations), agent.alpha()
    torch.manual_seed(0)
    later_noise, noise = torch.randn(48, 2), torch.randn(48, 2)

    def both(critics, state, action):
        return torch.stack([one_critic(critics, index, state, action, normalise) for index in range(2)])

    critic_loss, actor_loss, entropy, priorities, terminations = 0, 0, 0, [], 0
    for b, weight in enumerate(batch.weights / 48):
        y, discount, k = 0, 1, 0
        while k < n_step and batch.acted[k, b] and discount:
            y += discount * batch.fields["reward"][k, b]
            discount, k = discount * 0.9 * (not batch.fields["terminated"][k, b]), k + 1
        terminations += not discount
        action, log_prob = drawn(agent.policy.feed_forward(states[k, b]), later_noise[b])
        y += discount * (both(target, states[k, b], action).min() - alpha * log_prob).detach()
        errors = both(agent.q, states[0, b], batch.fields["action"][0, b]) - y
        critic_loss += weight * errors.square().sum() / 2
        priorities.append(errors.abs().mean().item())
        action, log_prob = drawn(agent.policy.feed_forward(states[0, b]), noise[b])
        actor_loss += weight * (alpha * log_prob - both(agent.q, states[0, b], action).min())
        entropy -= weight.item() * log_prob.item()
    critic_loss.backward(inputs=list(agent.q.parameters()))
    actor_loss.backward(inputs=list(agent.policy.parameters()))

    torch.manual_seed(0)
    update = trainer.update(batch, 1, diagnose=False)

    assert terminations and update.loss.item() == pytest.approx(critic_loss.item(), rel=1e-4)
    assert update.priorities.tolist() == pytest.approx(priorities, rel=1e-3)
    for name in ("q", "policy"):
        found, expected = (gradient_of(each.networks[name]) for each in (rig.agent, agent))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    # The slope of log(alpha) is the entropy less its target, which is -0.5 for each of two values.
    assert rig.agent.alpha.log.grad.item() == pytest.approx(entropy + batch.weights.mean().item(), rel=1e-3)


@pytest.mark.parametrize(("target", "change"), [("-50", -1), ("0.69", 1), ("null", 0)])
def test_the_temperature_moves_the_entropy_towards_its_target(tmp_path, target, change):
    rig = tiny_rig(tmp_path, "sac", f"target_entropy={target}", shards=2)
    before = rig.agent.alpha().item()
    rig.agent.trainer().update(rig.batch(), 0, False)
    assert np.sign(rig.agent.alpha().item() - before) == change


def test_an_entropy_that_no_policy_has_is_refused():
    with pytest.raises(UsageError, match="target_entropy"):
        load_settings("sac-pendulum", ["target_entropy=0.7"])  # A uniform action has log 2.


def test_the_policy_waits_for_its_turn_and_the_target_follows_each_update(tmp_path):
    rig = tiny_rig(tmp_path, "sac", "actor_period=3", "tau=0.25", shards=2)
    trainer, batch, moved = rig.agent.trainer(), rig.batch(), []
    for updates in range(4):
        policy, target = (copy.deepcopy(each) for each in (rig.agent.policy, trainer.target))
        trainer.update(batch, updates, False)
        moved.append(not rig.agent.policy.head.weight.equal(policy.head.weight))
        was, online, now = (each.layers[0].weight for each in (target, rig.agent.q, trainer.target))
        torch.testing.assert_close(now, 0.75 * was + 0.25 * online)
    assert moved == [True, False, False, True]


def test_only_the_critics_loss_trains_an_encoder(tmp_path):
    images = [SAMPLED[0], "env.kwargs={observations: colour, actions: box}", "network.channels=[2, 2, 2]"]
    rig = tiny_rig(tmp_path, "sac", *images, "batch_size=4", shards=2)

    def no_loss(agent, steps, state, target):
        return extend.Loss(0 * agent.q(state, steps.action).sum(0))

    for agent, moves in ((variant(rig), True), (variant(rig, loss=no_loss), False)):
        before = copy.deepcopy(agent.q.encoder.dense[0].weight)
        agent.trainer().update(rig.batch(), 1, False)
        assert agent.q.encoder.dense[0].weight.equal(before) != moves


def test_a_target_takes_over_statistics_but_keeps_its_own_noise():
    online = nn.Sequential(extend.NoisyLinear(2, 2, 0.5), nn.BatchNorm1d(2))
    target = extend.frozen_copy(online)
    extend.redraw_noise(online)
    online(torch.randn(5, 2))
    extend.TargetAverage(target, online).move(0.1)
    assert target[1].running_mean.equal(online[1].running_mean) and online[1].running_mean.any()
    assert not next(target[0].buffers()).equal(next(online[0].buffers()))


def test_players_draw_from_the_policy_and_evaluations_take_its_squashed_mean(tmp_path):
    agent, count = tiny_rig(tmp_path, "sac", shards=1).agent, 4000
    shown = torch.zeros(1, count, 3), torch.zeros(count, 1), torch.zeros(count)
    percept = extend.Percept(np.arange(count), *shown, np.zeros(count), np.zeros(count, int))
    with torch.no_grad():
        played, evaluated = (
            agent.actor(extend.Seat(0, 1, count, np.random.default_rng(0), evaluation)).act(
                percept, torch.zeros(count, 0), extend.Standing()
            )
            for evaluation in (False, True)
        )
        state = agent.state(percept)
        mean, log_deviation = agent.policy.feed_forward(state)[0].tolist()
        q = agent.q(state, torch.from_numpy(played.action)).numpy()

    u = np.arctanh(played.action.astype(float))
    assert (u.mean(), u.std()) == pytest.approx((mean, math.exp(log_deviation)), abs=0.05)
    assert evaluated.action == pytest.approx(math.tanh(mean), abs=1e-6)
    assert played.details["value"] == pytest.approx(q.min(0), abs=1e-6)


def test_it_learns_from_ddpgs_stored_steps_and_its_loaded_policy_plays_as_well(tmp_path):
    task = [f"env.id={PROBE}", "env.kwargs={kind: shifted actions, continuous: true}", "gamma=0.3"]
    task += ["stop.score=null", "eval.every_seconds=1e9", "eval.episodes=8"]
    data = serial.train(tmp_path / "data", load_settings("ddpg-pendulum", [*task, "stop.updates=1"]))
    offline = [f"offline.runs=[{data.path}]", "n_step=1", "stop.updates=300"]
    run = serial.train(tmp_path / "run", load_settings("sac-pendulum", [*task, *offline]))

    policy = rbi.load_policy(run.path)
    env = policy.make_env()
    observation, score = env.reset(seed=0)[0], 0
    for _ in range(STEPS):
        observation, reward, *_ = env.step(policy(observation))
        score += reward
    last = read_evaluations(run)[-1]
    assert last.env_steps == 0 and min(last.mean, score) > 0.8 * STEPS
