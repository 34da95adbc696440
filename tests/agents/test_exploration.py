import numpy as np
import pytest
import torch

from rbi.agents.exploration import Explorer
from rbi.agents.interface import Percept, Seat, Standing
from rbi.agents.settings import ExplorationSettings

TRAINED = Standing(updates=10**6)


def choose(envs, standing=TRAINED, score=0, index=0, players=1, evaluation=False, **settings):
    """The policy always wants action 0 of 4."""
    seat = Seat(index, players, envs, np.random.default_rng(0), evaluation)
    percept = Percept(np.arange(envs), None, None, None, np.full(envs, score), None)
    return Explorer(ExplorationSettings(**settings), seat).choose(np.eye(4)[[0] * envs], percept, standing)


def test_the_ladder_spans_every_environment_of_every_player():
    first, second = (choose(4, index=index, players=2).epsilon for index in range(2))
    assert first == pytest.approx([0.4**8, 0.4**6, 0.4**4, 0.4**2])
    assert second == pytest.approx([0.4**7, 0.4**5, 0.4**3, 0.4])


def test_a_single_environment_explores_at_the_base_rate_with_no_gate():
    choice = choose(1, TRAINED._replace(scores=(100,)))
    assert choice.epsilon == [0.4] and choice.probability < 1


def explores(score, scores, **settings):
    return (choose(5, TRAINED._replace(scores=scores), score, **settings).probability < 1).tolist()


def test_noisier_environments_start_to_explore_later_in_the_game():
    assert explores(50, (80, 120)) == [True, True, True, False, False]
    assert explores(50, (0, 120), gate="p90") == [True, True, False, False, False]  # 108


@pytest.mark.parametrize(("scores", "gate"), [((), "mean"), ((-5, 3), "mean"), ((100,), None)])
def test_the_gate_is_open_with_no_positive_score_or_when_off(scores, gate):
    assert all(explores(-50, scores, gate=gate))


def test_actions_follow_the_recorded_probabilities():
    choice = choose(40_000, Standing(10**6, env_steps=60), kind="schedule", start=1, end=0, duration=100)
    mu = np.array([0.7, 0.1, 0.1, 0.1])
    assert np.bincount(choice.action) / 40_000 == pytest.approx(mu, abs=0.01)
    assert choice.probability == pytest.approx(mu[choice.action])


def test_the_policy_is_uniform_until_the_weights_have_enough_updates():
    assert choose(3, Standing(updates=9), random_warmup=10).probability == pytest.approx(0.25)
    assert choose(3, Standing(updates=10), random_warmup=10).policy[:, 0].all()


def test_evaluation_has_no_ladder_gate_or_warm_up():
    choice = choose(3, Standing(scores=(100,)), evaluation=True)
    assert choice.probability == pytest.approx(1 - 0.00164)


def held_choices(steps, previous_action):
    settings = ExplorationSettings(kind="schedule", start=0.4, end=0.4, hold=10)
    explorer = Explorer(settings, Seat(0, 1, 1000, np.random.default_rng(0)))
    percept = Percept(np.arange(1000), None, torch.full((1000,), previous_action), None, np.zeros(1000), None)
    choices = [explorer.choose(np.eye(4)[[0] * 1000], percept, TRAINED) for _ in range(steps)]
    return np.array([c.action for c in choices]), np.array([c.probability for c in choices])


def test_held_actions_fill_the_share_epsilon_of_the_steps_and_are_certain():
    actions, probabilities = held_choices(200, previous_action=0)
    assert (actions[20:] != 0).mean() == pytest.approx(0.4 * 3 / 4, abs=0.01)
    certain = probabilities[1:] == 1
    assert certain.mean() > 0.2 and (actions[1:] == actions[:-1])[certain].all()


def test_a_hold_ends_with_its_episode():
    assert (held_choices(5, previous_action=-1)[1] < 1).all()
