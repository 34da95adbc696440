import copy

import pytest
import torch

from rbi.agents.losses import pick
from rbi.agents.networks import Sight
from rbi.agents.returns import rescale, unscale
from rbi.agents.unroll import SeenSteps
from tests.support.agents import scramble, tiny_rig, windows_of
from tests.support.envs import PLAYED, observation_of
from tests.support.windows import window_starts

WINDOW = ["burn_in=5", "length=4", "period=2", "n_step=3", "env.frame_stack=2", "gamma=0.9"]


def whole_episode_q(agent, network, seed):
    """Q at every observation, by one pass from the episode's start. It uses nothing that was stored."""
    played = PLAYED[seed]
    frames = [torch.tensor(observation_of(seed, step, (5,))) for step in [0, *range(len(played) + 1)]]
    sight = Sight(
        agent.inputs(torch.stack(frames)[:, None]),
        torch.tensor([[-1], *([step.action] for step in played)]),
        torch.tensor([[0.0], *([step.reward] for step in played)]),
    )
    return network(sight, torch.zeros(1, network.memory_size))[0][:, 0].detach()


@pytest.mark.parametrize("shape", [[5], [40, 40, 1]])
def test_with_frozen_weights_the_learners_q_equals_the_players(tmp_path, shape):
    rig = tiny_rig(tmp_path, "r2d2", *WINDOW, f"env.kwargs.shape={shape}", "network.channels=[2, 2, 2]")
    batch, agent = rig.batch(), rig.agent
    steps = SeenSteps(batch, agent.window, agent.settings, agent.inputs)

    q = pick(steps.run(agent.q, batch.memory).now, steps.action)[steps.valid]

    assert {start for _, start in window_starts(rig, batch)} >= {0, 2, 4, 6, 8}
    torch.testing.assert_close(q, rescale(steps.now(batch.fields["q"]))[steps.valid], atol=2e-3, rtol=2e-3)
    assert q.std() > 0.1


@pytest.mark.parametrize("double", [True, False])
def test_the_loss_and_priorities_equal_a_loop_over_whole_episodes(tmp_path, double):
    # The burn-in reaches back to each episode's start, so the target network's state is all its own.
    rig = tiny_rig(tmp_path, "r2d2", *WINDOW, "burn_in=20", "life_cut=true", f"double={double}")
    agent, batch = rig.agent, rig.batch()
    trainer = agent.trainer()
    scramble(trainer.target, seed=2)
    losses, priorities = [], []
    for weight, (seed, start) in zip(batch.weights, window_starts(rig, batch), strict=True):
        online, target = (whole_episode_q(agent, network, seed) for network in (agent.q, trainer.target))
        errors = []
        for t in range(start, min(start + 4, len(PLAYED[seed]))):
            total, discount, later = 0, 1, t
            for step in PLAYED[seed][t : t + 3]:
                total, later = total + discount * step.reward, later + 1
                discount = 0 if step.terminated or step.life_lost else discount * 0.9
            best = (online if double else target)[later].argmax()
            y = rescale(total + discount * unscale(target[later, best]))
            errors.append(abs(float(y - online[t, PLAYED[seed][t].action])))
        losses += [float(weight) * error**2 / 2 for error in errors]
        priorities.append(0.9 * max(errors) + 0.1 * sum(errors) / len(errors))

    update = trainer.update(batch, updates=1, diagnose=False)

    assert update.loss.item() == pytest.approx(sum(losses) / len(losses), rel=1e-4)
    assert update.priorities.tolist() == pytest.approx(priorities, abs=1e-4)


@pytest.mark.parametrize("relative", [False, True])
def test_new_windows_arrive_with_the_priorities_that_the_learner_would_give(tmp_path, relative):
    overrides = ["burn_in=20", "replay.priority_exponent=1", f"relative_priority={relative}"]
    rig = tiny_rig(tmp_path, "r2d2", *WINDOW, *overrides)
    draw, batch = rig.next()
    first = [rig.replay.sampling_weights(range(row, row + 1))[0] for row in draw.starts]
    assert rig.agent.trainer().update(batch, 0, False).priorities.tolist() == pytest.approx(first, rel=2e-3)


def test_padding_affects_no_loss_priority_or_weight(tmp_path):
    rig = tiny_rig(tmp_path, "r2d2", *WINDOW, "env.frame_stack=1")
    batch = rig.batch()
    junk = windows_of(batch, torch.arange(48))
    padding = ~(batch.acted | batch.acted.roll(1, 0))
    junk.observations[padding], junk.previous_reward[padding], junk.fields["reward"][padding] = 77, 77, 77

    trainers = [copy.deepcopy(rig.agent).trainer() for _ in range(2)]
    clean, dirty = trainers[0].update(batch, 0, False), trainers[1].update(junk, 0, False)

    assert padding[0].any() and padding[-1].any()
    torch.testing.assert_close(clean[:2], dirty[:2])
    torch.testing.assert_close(trainers[0].state_dict(), trainers[1].state_dict())


def test_the_target_network_moves_only_when_it_is_copied(tmp_path):
    rig = tiny_rig(tmp_path, "r2d2", "target_updates=3")
    trainer, batch, moved = rig.agent.trainer(), rig.batch(), []
    for updates in range(7):
        before = copy.deepcopy(trainer.target.core.weight_hh_l0)
        trainer.update(batch, updates, False)
        moved.append(not trainer.target.core.weight_hh_l0.equal(before))
    assert moved == [False, False, False, True, False, False, True]
