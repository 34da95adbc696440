"""Runs with masks and with actions of several parts, through the commands and `rbi.load_policy`."""

import json

import numpy as np
import pytest

import rbi
from rbi.launch.offline import check_sources
from rbi.launch.prepare import load_settings
from rbi.rerun.second_opinion import second_opinion
from tests.support.masked import MASKED
from tests.support.stored import SMALL, stored_run

KEYS = {"info": "action_mask", "observation": "action_mask", "method": "action_masks"}
CASES = [
    ("apex", "discrete", "info"),
    ("rbi_rnn", "grid", "observation"),
    ("ppo", "switches", "method"),
    ("ppo", "many_parts", "info"),
]


def task(actions="discrete", where="info"):
    kwargs = f"env.kwargs={{actions: {actions}, where: {where}}}"
    return [f"env.id={MASKED}", kwargs, f"env.action_mask={KEYS[where]}", "env.info_keys=[illegal]", *SMALL]


@pytest.mark.parametrize(("agent", "actions", "where"), CASES)
def test_stored_episodes_are_shown_and_played_again(tmp_path, command, agent, actions, where):
    run = stored_run(tmp_path / "run", f"{agent}-cartpole", *task(actions, where), shards=1).path
    command("demo", run, "--weights=2", "--episodes=3")
    stored = rbi.open_run(run)
    episodes = [*stored.episodes(), *stored.episodes(kind="demo")]
    assert episodes[-1].kind == "demo" and not any(each.fields["info/illegal"].any() for each in episodes)

    episode = stored.episode(0)
    steps = json.loads(command("show", run, 0, "--json"))["steps"]
    assert [step["action"] for step in steps] == episode.env_actions.tolist()
    assert [step["action_mask"] for step in steps] == episode.fields["action_mask"].tolist()
    assert " allowed " in command("show", run, 0)
    assert "re-simulates exactly" in command("replay", run, 0, "--verify")
    assert "of 6 steps" in command("replay", run, 0, "--weights=2")
    opinions = second_opinion(rbi.load_policy(run, 2)._agent, episode, lambda row: None)
    preferred = np.array([opinion.preferred for opinion in opinions])
    assert not episode.spaces.masked_out(preferred, episode.fields["action_mask"]).any()
    assert "OK" in command("verify", run)


def test_a_window_has_the_mask_of_each_of_its_observations(tmp_path):
    run = rbi.open_run(
        stored_run(tmp_path / "run", "apex-cartpole", *task(where="observation"), shards=1).path
    )
    for window in run.windows(4):
        assert window["action_mask"].tolist() == window["observation"]["action_mask"].bool().tolist()


def test_show_names_the_allowed_actions_in_the_environments_numbers(tmp_path, command):
    run = stored_run(tmp_path / "run", "apex-cartpole", *task(), shards=1).path
    masks = rbi.open_run(run).episode(0).fields["action_mask"]
    shown = [line.split()[3] for line in command("show", run, 0).splitlines()[4:]]
    assert shown == [",".join(str(k - 2) for k in range(5) if mask[k]) for mask in masks]


@pytest.mark.parametrize(("agent", "actions", "where"), CASES)
def test_a_loaded_policy_needs_the_mask_and_obeys_it(tmp_path, agent, actions, where):
    run = stored_run(tmp_path / "run", f"{agent}-cartpole", *task(actions, where), shards=1).path
    policy = rbi.load_policy(run, "latest")
    env = policy.make_env()
    for seed in range(5):
        observation, info = env.reset(seed=seed)
        policy.reset()
        for _ in range(6):
            mask = env.unwrapped.action_masks() if where == "method" else info.get("action_mask")
            observation, _, _, _, info = env.step(policy(observation, 0, action_mask=mask))
            assert not info["illegal"]
    if where != "observation":
        with pytest.raises(rbi.UsageError, match=r"needs that mask: policy\(observation, action_mask="):
            policy(observation)
    with pytest.raises(rbi.UsageError, match="cannot take an action mask of 1 values"):
        policy(observation, action_mask=[1])


def test_masks_are_needed_of_stored_data_and_not_dropped_in_silence(tmp_path, caplog):
    unmasked = "env.action_mask=null"
    masked = stored_run(tmp_path / "masked", "apex-cartpole", *task(), shards=1)
    plain = stored_run(tmp_path / "plain", "apex-cartpole", *task(), unmasked, shards=1)

    def check(source, *overrides):
        settings = load_settings("apex-cartpole", [*task(), f"offline.runs=[{source.path}]", *overrides])
        check_sources(tmp_path / "new", settings, source.spaces)

    with pytest.raises(rbi.UsageError, match="plain has no action masks"):
        check(plain)
    check(masked, unmasked)
    assert "masked has action masks, which this run does not use" in caplog.text
