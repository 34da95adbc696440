"""Masks and actions of several parts, between an environment and rbi's terms."""

import os

import gymnasium
import numpy as np
import pytest

from rbi import UsageError
from rbi.config.settings import EnvSettings
from rbi.envs import declared
from rbi.envs.gym import GymEnv
from rbi.envs.interface import SOLE_ENV
from rbi.envs.make import make_envs, probe_spaces
from rbi.envs.masks import as_mask
from rbi.envs.results import UnfitValueError
from rbi.launch.prepare import load_settings
from tests.support.masked import ACTIONS, MASKED

CORRIDOR = "tests.envs.test_masks:Corridor"
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))


def settings_for(action_mask=None, **kwargs):
    return EnvSettings(id=MASKED, kwargs=kwargs, action_mask=action_mask)


def spaces_of(actions):
    return probe_spaces(settings_for(actions=actions))


@pytest.mark.parametrize(
    ("actions", "stored", "given", "name"),
    [
        ("parts", 0, [10, -1], "10 -1"),
        ("parts", 1 * 4 + 3, [11, 2], "11 2"),
        ("grid", 1 * 24 + 2 * 8 + 0 * 2 + 1, [[1, 2], [0, 1]], "1 2 0 1"),
        ("switches", 0b110, [1, 1, 0], "1 1 0"),
        ("many_parts", [0, 5, 2, 4], [1, 5, 2, -1], "1 5 2 -1"),
        ("many_switches", [1, 0] * 35, [1, 0] * 35, " ".join("10" * 35)),
    ],
)
def test_a_stored_action_reaches_the_environment_in_its_own_numbers(actions, stored, given, name):
    env = GymEnv(settings_for(actions=actions))
    spaces, space = env.translator.spaces, ACTIONS[actions]()
    action = env.translator.action(np.array(stored))
    assert action.tolist() == given and action.dtype == space.dtype and space.contains(action)
    assert spaces.env_actions(np.array([stored] * 2), shaped=True).tolist() == [given] * 2
    assert spaces.action_name(stored) == name
    assert spaces.from_parts(spaces.to_parts(np.array([stored]))).tolist() == [stored]
    assert declared.action_space(spaces) == declared.action_space(spaces.undeclared()) == space


def test_each_part_has_its_own_range():
    spaces = spaces_of("many_parts")
    assert spaces.allows(np.array([[5, 5, 5, 4]]))
    for wrong in ([[0, 0, 0, 5]], [[0, -1, 0, 0]], [[0.0, 0, 0, 0]], [[0, 0, 0]]):
        assert not spaces.allows(np.array(wrong))


def test_the_masks_of_parts_allow_their_combinations():
    first, second = [1, 0, 1], [0, 1, 1, 0]
    for form in ((np.int8(first), np.int8(second)), first + second, np.array(first + second, bool)):
        assert np.flatnonzero(as_mask(form, spaces_of("parts"))).tolist() == [1, 2, 9, 10]
    for form in ([0, 1, 1, 1, 1, 0], [[0, 1], [1, 1], [1, 0]]):
        assert np.flatnonzero(as_mask(form, spaces_of("switches"))).tolist() == [0b100, 0b110]


def test_gymnasiums_nested_mask_is_taken():
    nested = tuple(tuple(map(np.int8, row)) for row in (([0, 1], [1, 0, 0]), ([0, 0, 0, 1], [1, 0])))
    assert ACTIONS["grid"]().sample(nested).tolist() == [[1, 0], [3, 0]]
    assert np.flatnonzero(as_mask(nested, spaces_of("grid"))).tolist() == [24 + 3 * 2]


def test_a_mask_of_many_parts_stays_end_to_end():
    spaces = spaces_of("many_parts")
    mask = as_mask(np.arange(23) != 6 + 6 + 2, spaces)
    actions = np.array([[2, 2, 2, 2], [2, 2, 3, 2]])
    assert spaces.masked_out(actions, np.stack([mask, mask])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("actions", "mask", "message"),
    [
        ("discrete", [0] * 5, "all false$"),
        ("parts", [1, 0, 0, 0, 0, 0, 0], "all false for part 1"),
        ("discrete", [1, 1], "of 2 values, where it needs 5"),
        ("switches", [1, 1, 1], r"needs 6: one for each choice of each part, \[2, 2, 2\]"),
        ("parts", ([1] * 4, [1] * 3), r"masks of \[4, 3\] values, where the parts need \[3, 4\]"),
        ("discrete", [0, 1, 2, 3, 4], "with 2, where it needs 0 or 1"),
        ("discrete", [0, -np.inf, 0, 0, 0], "with -inf"),
        ("discrete", [1, np.nan, 0, 0, 0], "with nan"),
        ("discrete", "11111", "no array of numbers"),
        ("parts", [None] * 7, "no array of numbers"),
    ],
)
def test_what_is_no_mask_is_named(actions, mask, message):
    with pytest.raises(UnfitValueError, match=message):
        as_mask(mask, spaces_of(actions))


@pytest.mark.parametrize(
    ("where", "key"), [("info", "action_mask"), ("observation", "action_mask"), ("method", "action_masks")]
)
def test_a_mask_is_found_and_one_that_is_not_used_is_pointed_out(where, key, caplog):
    probe_spaces(settings_for(where=where), for_new_run=True)
    assert caplog.text.strip().endswith(f"give env.action_mask={key}")
    caplog.clear()

    probe_spaces(settings := settings_for(key, where=where), for_new_run=True)
    env = GymEnv(settings)
    for move in (lambda: env.reset(1), *[lambda: env.step(env.action_mask.argmax())] * 4):
        move()
        assert env.action_mask.tolist() == env.env._masks[0].tolist()
    assert not caplog.text


def test_an_environment_with_no_mask_gets_no_warning(caplog):
    probe_spaces(settings_for(where=None), for_new_run=True)
    assert not caplog.text


def test_taxis_mask_is_that_of_its_state():
    env = GymEnv(EnvSettings(id=TAXI, action_mask="action_mask"))
    state = env.reset(3).argmax()
    assert env.action_mask.tolist() == env.env.unwrapped.action_mask(state).astype(bool).tolist()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"env.id={TAXI}", "env.action_mask=action_msk"], "first reset.*Did you mean 'action_mask'"),
        ([f"env.id={TAXI}", "env.action_mask=prob"], "1 values, where it needs 6"),
        (["env.id=Pendulum-v1", "env.action_mask=m"], "continuous actions"),
        (["env.id=pong", "env.action_mask=m"], "env.action_mask"),
        ([f"env.id={TAXI}", "env.action_mask=action_mask", "env.action_repeat=2"], "needs action_repeat=1"),
    ],
)
def test_a_mask_that_cannot_work_is_refused_before_the_run(overrides, message):
    with pytest.raises(UsageError, match=message):
        probe_spaces(load_settings("apex-cartpole", overrides).env, for_new_run=True)


@pytest.mark.parametrize("last", ["zeros", "absent"])
def test_a_time_limit_with_no_action_left_ends_the_return(last, caplog):
    envs = make_envs(settings_for("action_mask", length=1, last=last), 1, training=True)
    envs.reset(SOLE_ENV, [1])
    outcome = envs.step(SOLE_ENV, envs.action_masks(SOLE_ENV).argmax(1))
    assert outcome.terminated[0] and outcome.truncated[0] and not outcome.failed[0]
    assert envs.action_masks(SOLE_ENV).all() and "That counts as terminated" in caplog.text


class Corridor(gymnasium.Env):
    """Its method knows no state after the last step, and its illegal action ends the process."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(50)

    def __init__(self, terminates=True):
        self.terminates = terminates

    def reset(self, **options):
        self.place = 0
        return 0, {}

    def step(self, action):
        if action != 7:
            os._exit(1)
        self.place += 1
        return self.place, 1.0, self.place == 2 and self.terminates, self.place == 2, {}

    def valid_action_mask(self):
        return [np.arange(50) == 7, np.arange(50) == 7][self.place]


@pytest.mark.parametrize("terminates", [True, False])
def test_an_episode_is_not_lost_to_a_method_that_fails_after_its_end(terminates, caplog):
    settings = EnvSettings(id=CORRIDOR, kwargs={"terminates": terminates}, action_mask="valid_action_mask")
    envs = make_envs(settings, 1, training=True)
    envs.reset(SOLE_ENV, [1])
    last = [envs.step(SOLE_ENV, np.array([7])) for _ in range(2)][-1]
    assert last.terminated[0] and last.reward[0] == 1 and not last.failed[0]
    assert ("IndexError" in caplog.text) == (not terminates)


def test_the_trial_before_a_run_takes_an_allowed_action(caplog):
    probe_spaces(EnvSettings(id=CORRIDOR), for_new_run=True)
    assert "env.action_mask=valid_action_mask" in caplog.text


def test_an_all_false_mask_within_an_episode_is_named(caplog):
    envs = make_envs(settings_for("action_mask", length=2, last="dead end"), 1, training=True)
    envs.reset(SOLE_ENV, [1])
    failed = [envs.step(SOLE_ENV, envs.action_masks(SOLE_ENV).argmax(1)).failed[0] for _ in range(2)]
    assert failed == [False, True] and "returned an action mask that is all false, in step 1" in caplog.text
