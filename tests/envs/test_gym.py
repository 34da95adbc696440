import sys

import gymnasium
import numpy as np
import pytest

from rbi.config.settings import EnvSettings
from rbi.envs.make import make_envs, probe_spaces, stickiness
from rbi.envs.recall import Recall
from rbi.errors import UsageError
from tests.support.envs import CONSTANT

ONE = np.array([0])


def steps_until_truncated(envs):
    envs.reset(ONE, [0])
    return next(step for step in range(1, 99) if envs.step(ONE, ONE).truncated[0])


def test_the_lower_cap_applies_to_training_only():
    settings = EnvSettings(id=CONSTANT, training_max_frames=3)
    assert steps_until_truncated(make_envs(settings, 1, training=True)) == 3
    assert steps_until_truncated(make_envs(settings, 1, training=False)) == 8


def test_a_discrete_observation_becomes_one_hot():
    settings = EnvSettings(id="FrozenLake-v1")
    assert probe_spaces(settings).observation_shape == (16,)
    assert make_envs(settings, 1, training=True).reset(ONE, [0]).tolist() == [[1] + [0] * 15]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("answer", [0, 1])
def test_recall_shows_its_cue_once_and_rewards_only_the_right_answer(seed, answer):
    env = Recall(delay=3)
    cue = env.reset(seed=seed)[0].argmax()
    steps = [env.step(answer) for _ in range(5)]
    assert [step[0].tolist() for step in steps[:4]] == [[0, 0, 0]] * 3 + [[0, 0, 1]]
    assert [step[1:3] for step in steps] == [(0, False)] * 4 + [(answer == cue, True)]


def test_a_minatar_game_is_an_image_and_repeats_from_its_seed():
    settings = EnvSettings(id="MinAtar/Asterix-v1", kwargs={"sticky_action_prob": 0.9})
    envs = make_envs(settings, 1, training=True)

    def frames(seed):
        envs.reset(ONE, [seed])
        return [envs.step(ONE, ONE + step % 3).observation.tolist() for step in range(30)]

    assert probe_spaces(settings).observation_shape == (10, 10, 4)
    assert (stickiness(settings), stickiness(EnvSettings(id=settings.id))) == (0.9, 0.1)
    assert frames(1) == frames(1) != frames(2) == frames(2)


def test_without_minatar_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(gymnasium, "registry", {})
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    with pytest.raises(UsageError, match=r"pip install 'rbi\[minatar]'"):
        probe_spaces(EnvSettings(id="MinAtar/Breakout-v1"))


def test_gymnasiums_own_atari_games_state_their_sticky_actions():
    ids = ["ale_py:ALE/Pong-v5", "ale_py:PongNoFrameskip-v4"]
    assert [stickiness(EnvSettings(id=each)) for each in ids] == [0.25, 0]
    assert stickiness(EnvSettings(id=ids[0], kwargs={"repeat_action_probability": 0.5})) == 0.5
