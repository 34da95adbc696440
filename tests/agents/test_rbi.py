import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from rbi.agents.interface import Percept, Seat, Standing
from rbi.agents.steps import Steps
from rbi.nn.optimiser import Optimiser
from rbi.nn.settings import OptimiserSettings
from rbi.rl.losses import pick
from rbi.rl.policies import exploration_correction, positive_policy, reroute
from rbi.rl.returns import rescale, unscale
from tests.support.agents import (
    gradient_of,
    learning_steps,
    n_step,
    outputs_over_episode,
    scramble,
    tiny_rig,
)
from tests.support.envs import PLAYED
from tests.support.windows import window_starts

BEHAVIOUR, Q = torch.tensor([0.5, 0.3, 0.2]), torch.tensor([1.0, 2, 3])


@pytest.mark.parametrize(
    ("mix", "policy"), [("greedy", [0.045, 0.495, 0.46]), ("positive", [0.045, 0.545, 0.41])]
)
def test_the_worked_example(tmp_path, mix, policy):
    agent = tiny_rig(tmp_path, "rbi", "c_min=0.1", "c_max=2", "mix_share=0.1", f"mix={mix}", shards=1).agent
    assert reroute(BEHAVIOUR, Q, 0.1, 2).tolist() == pytest.approx([0.05, 0.55, 0.4])
    assert agent.improved_policy(BEHAVIOUR, Q).tolist() == pytest.approx(policy)


def problems(actions):
    weights = st.lists(st.sampled_from([0, 0, 1e-3, 1, 2, 7]), min_size=actions, max_size=actions).filter(any)
    values = st.lists(st.integers(-3, 3), min_size=actions, max_size=actions)  # So ties are common.
    return st.lists(st.tuples(weights, values), min_size=1, max_size=3)


@settings(max_examples=150)
@given(
    st.integers(1, 18).flatmap(problems),
    st.sampled_from([0, 1]) | st.floats(0, 1),
    st.sampled_from([1, 1e6]) | st.floats(1, 5),
)
def test_reroute_reaches_a_linear_programs_optimum_within_its_bounds(batch, c_min, c_max):
    weights, q = (np.array(part, float) for part in zip(*batch, strict=True))
    behaviour = weights / weights.sum(1, keepdims=True)

    policies = reroute(torch.tensor(behaviour).float(), torch.tensor(q).float(), c_min, c_max).numpy()

    for policy, beta, values in zip(policies, behaviour, q, strict=True):
        best = linprog(-values, A_eq=[np.ones_like(beta)], b_eq=[1], bounds=np.outer(beta, [c_min, c_max]))
        assert policy @ values == pytest.approx(-best.fun, abs=1e-5)
        assert policy.sum() == pytest.approx(1, abs=1e-6)
        assert (policy >= c_min * beta * (1 - 1e-6) - 1e-30).all() and (policy <= c_max * beta + 1e-6).all()
        assert not policy[beta == 0].any()


def test_tight_bounds_give_the_behaviour_and_loose_ones_the_greedy_policy():
    assert reroute(BEHAVIOUR, Q, 1, 1).tolist() == BEHAVIOUR.tolist()
    assert reroute(BEHAVIOUR, Q, 0, 1e30).tolist() == [0, 0, 1]
    assert reroute(BEHAVIOUR, torch.tensor([1.0, 3, 3]), 0, 1e30).tolist() == [0, 1, 0]


def test_the_positive_mix_always_includes_the_best_action():
    behaviour = torch.randn(500, 7, generator=torch.Generator().manual_seed(0)).softmax(-1)
    assert (positive_policy(behaviour, torch.full((500, 7), 0.3)) == 1 / 7).all()


def test_the_correction_skips_the_steps_own_ratio_and_those_past_its_return():
    ratios = torch.tensor([[0.1, 0.5, 0.2, 1.5, 0.7, 0.3, 0.3]]).T
    correction = exploration_correction(ratios, ahead=torch.tensor([[3, 2, 2, 1]]).T)
    assert correction.flatten().tolist() == pytest.approx([0.5 * 0.2, 0.2, 1, 1])


def act(agent, **seat):
    actor = agent.actor(Seat(0, 1, 4, np.random.default_rng(0), **seat))
    percept = Percept(
        np.arange(4), torch.zeros(1, 4, 5), torch.zeros(4).long(), torch.zeros(4), np.zeros(4), None
    )
    with torch.no_grad():
        return actor.act(percept, torch.zeros(4, agent.memory_size), Standing(updates=10**6))


def test_the_recorded_policy_does_not_depend_on_epsilon(tmp_path):
    decision = act(tiny_rig(tmp_path, "rbi", shards=1).agent)
    policy, epsilon = decision.recorded["policy"], decision.epsilon
    assert len(set(epsilon)) == 4 and np.ptp(policy, axis=0).max() < 1e-6
    mu = (1 - epsilon) * policy[0, decision.action] + epsilon / 3
    assert decision.recorded["behaviour_prob"] == pytest.approx(mu)


def test_evaluation_samples_the_policy_or_the_behaviour_with_no_noise(tmp_path):
    agent = tiny_rig(tmp_path, "rbi", "rescale=false", shards=1).agent
    inputs = agent.inputs(torch.zeros(1, 1, 5))[0]
    behaviour, q = agent.behaviour.feed_forward(inputs).softmax(-1)[0], agent.q.feed_forward(inputs)[0]
    for variant, expected in [(None, agent.improved_policy(behaviour, q)), ("behaviour", behaviour)]:
        decision = act(agent, evaluation=True, variant=variant)
        assert decision.recorded["behaviour_prob"] == pytest.approx(
            expected.detach().numpy()[decision.action]
        )


ONE_EPSILON = ["exploration.kind=schedule", "exploration.start=0.5", "n_step=3", "life_cut=true", "gamma=0.9"]


@pytest.mark.parametrize("agent", [["rbi"], ["rbi_rnn", "burn_in=20"]], ids=lambda agent: agent[0])
def test_both_losses_equal_a_loop_over_whole_episodes(tmp_path, agent):
    rig = tiny_rig(tmp_path, *agent, *ONE_EPSILON, "huber=null", "rescale=true")
    agent, batch = rig.agent, rig.batch()
    played_with = copy.deepcopy(agent)
    trainer = agent.trainer()
    for seed, network in enumerate([trainer.target, agent.q, agent.behaviour], start=2):
        scramble(network, seed)  # So that only the stored policy is the players'.

    q_losses, behaviour_losses = [], []
    for weight, seed, steps in learning_steps(rig, batch):
        networks = [played_with.q, played_with.behaviour, agent.q, trainer.target, agent.behaviour]
        old_q, old_logits, q, target, logits = (outputs_over_episode(agent, each, seed) for each in networks)
        pi, actions = (
            agent.improved_policy(old_logits.softmax(-1), unscale(old_q)),
            [s.action for s in PLAYED[seed]],
        )
        rho = [float(pi[t, a] / (0.5 * pi[t, a] + 0.5 / 3)) for t, a in enumerate(actions)]
        for t in steps:
            reward, discount, later = n_step(seed, t, rig.settings)
            error = rescale(reward + discount * pi[later] @ unscale(target[later])) - q[t, actions[t]]
            correction = min(1, np.prod(rho[t + 1 : later])) if rig.settings.agent == "rbi_rnn" else 1
            q_losses.append(weight * correction * float(error) ** 2 / 2)
            behaviour_losses.append(-weight * float(pi[t] @ logits[t].log_softmax(-1)))

    metrics = trainer.update(batch, updates=1, diagnose=True).metrics

    assert metrics["q_loss"] == pytest.approx(np.mean(q_losses), rel=1e-4)
    assert metrics["behaviour_loss"] == pytest.approx(np.mean(behaviour_losses), rel=1e-4)


def test_with_no_exploration_the_correction_changes_nothing(tmp_path):
    def loss(correct):
        no_epsilon = ["exploration.ladder_base=0", f"exploration_correction={correct}"]
        rig = tiny_rig(tmp_path / str(correct), "rbi_rnn", *no_epsilon)
        return rig.agent.trainer().update(rig.batch(), 0, False).loss.item()

    assert loss(True) == pytest.approx(loss(False))


@pytest.mark.parametrize(("changed", "other"), [("q", "behaviour"), ("behaviour", "q")])
def test_neither_loss_reaches_the_other_network(tmp_path, changed, other):
    rig = tiny_rig(tmp_path, "rbi_rnn")
    batch, agents = rig.batch(), [rig.agent, copy.deepcopy(rig.agent)]
    scramble(getattr(agents[1], changed), seed=5)
    for agent in agents:
        agent.trainer().update(batch, 0, False)

    assert gradient_of(getattr(agents[0], other)).equal(gradient_of(getattr(agents[1], other)))
    assert not gradient_of(getattr(agents[0], changed)).equal(gradient_of(getattr(agents[1], changed)))


def test_with_frozen_weights_both_recurrent_networks_repeat_what_the_player_saw(tmp_path):
    identity = ["c_min=1", "c_max=1", "mix_share=0"]  # The recorded policy is then the behaviour network's.
    rig = tiny_rig(tmp_path, "rbi_rnn", "burn_in=5", "length=4", "period=2", *identity)
    agent, batch = rig.agent, rig.batch()
    steps = Steps(batch, rig.settings, agent.inputs)
    q_memory, behaviour_memory = batch.memory.chunk(2, -1)

    q, logits = steps.unroll(agent.q, q_memory).q, steps.unroll(agent.behaviour, behaviour_memory).q

    assert {start for _, start in window_starts(rig, batch)} >= {0, 2, 4, 6, 8}
    replayed = pick(q, steps.action)[steps.valid], logits.softmax(-1)[steps.valid]
    recorded = (
        rescale(steps.now(batch.fields["q"]))[steps.valid],
        steps.now(batch.fields["policy"])[steps.valid],
    )
    torch.testing.assert_close(replayed, recorded, atol=2e-3, rtol=2e-3)


def test_the_diagnostics_compare_the_acting_policy_with_the_learned_behaviour(tmp_path):
    rig = tiny_rig(tmp_path, "rbi")
    batch = rig.batch()
    batch.fields["policy"][:] = torch.tensor([0.5, 0.5, 0])
    for parameter in rig.agent.behaviour.parameters():
        parameter.data.zero_()
    metrics = rig.agent.trainer().update(batch, 0, True).metrics
    found = [metrics[name] for name in ("policy_entropy", "behaviour_entropy", "policy_distance")]
    assert found == pytest.approx([np.log(2), np.log(3), 1 / 3])


def test_both_learning_rates_fall_to_lr_end(tmp_path):
    rig = tiny_rig(tmp_path, "rbi", "lr=0.01", "lr_end=0.002", "lr_updates=100")
    trainer, batch = rig.agent.trainer(), rig.batch()
    for updates, lr in [(0, 0.01), (25, 0.008), (500, 0.002)]:
        metrics = trainer.update(batch, updates, False).metrics
        assert [metrics["lr"], trainer.behaviour_optimiser.lr] == pytest.approx([lr, lr])


@pytest.mark.parametrize(("end", "expected"), [(0.002, 8e-7), (0.5, 1e-6)])
def test_a_rate_of_its_own_falls_in_proportion_and_never_rises(tmp_path, end, expected):
    rig = tiny_rig(tmp_path, "rbi", "lr=0.01", f"lr_end={end}", "lr_updates=100", shards=1)
    trainer = rig.agent.trainer()
    trainer.own = Optimiser(torch.nn.Linear(2, 2), rig.settings, OptimiserSettings(lr=1e-6))
    trainer.update(rig.batch(), 25, False)

    assert trainer.own.lr == pytest.approx(expected)
