"""What an Atari id or its arguments ask for is played, or named."""

import json
import shlex

import gymnasium
import pytest

from rbi.envs.build import build_env
from rbi.envs.make import probe_spaces, stickiness
from rbi.errors import UsageError
from rbi.launch import prepare
from rbi.launch.scoring import _settings_to_play
from rbi.notes import note_once


@pytest.fixture(autouse=True)
def no_note_is_given_yet():
    note_once.cache_clear()


def env_of(*overrides, preset="apex-pong"):
    return prepare.load_settings(preset, overrides).env


@pytest.mark.parametrize("name", ["Pong-v0", "PongNoFrameskip-v0", "Pong-v4", "PongNoFrameskip-v4"])
def test_an_old_id_has_the_sticky_actions_that_gymnasium_registers_and_its_frame_skip_is_named(name, caplog):
    registered = gymnasium.spec(name).kwargs
    env = env_of(f"env.id={name}")

    assert (env.id, env.sticky_actions) == ("ALE/Pong-v5", registered["repeat_action_probability"])
    assert ("steps of 1 frame," if registered["frameskip"] == 1 else "steps of 2 to 4 frames") in caplog.text
    assert f"env.id=ale_py:{name}" in caplog.text and "sticky" not in caplog.text


@pytest.mark.parametrize(
    ("overrides", "played", "note"),
    [
        (
            "env.id=Pong-v0 env.sticky_actions=0",
            0,
            "sticky actions of 0.25, but this has env.sticky_actions=0.",
        ),
        ("env.id=Pong-v4 env.sticky_actions=0.1", 0.1, "sticky actions of 0, but"),
        ("env.id=ALE/Breakout-v5", 0, "sticky actions of 0.25, but"),
        ("env.id=SpaceInvadersDeterministic-v4", 0, "steps of 3 frames"),
        ("env.id=ALE/Breakout-v5 env.sticky_actions=0", 0, ""),
        ("env.id=pongdeterministic-v0", 0.25, ""),
        ("env.id=pong", 0, ""),
        ("", 0, ""),
    ],
)
def test_a_note_names_the_rules_that_are_not_played(overrides, played, note, caplog):
    assert env_of(*overrides.split(), "stop.score=null").sticky_actions == played
    assert note in caplog.text and len(caplog.records) == bool(note)


def test_an_evaluation_on_a_sticky_id_is_sticky_and_only_an_old_run_resumes_without(tmp_path, caplog):
    command = (tmp_path, "apex-pong", ["env.id=Pong-v0"])
    run = prepare.create_run(tmp_path, prepare.load_settings("apex-pong"))
    assert _settings_to_play(run, ["env.id=Pong-v0"])[1] == {"env.sticky_actions": 0.25}
    with pytest.raises(UsageError, match=r"env\.sticky_actions: the run has 0\.0, you gave 0\.25"):
        prepare.open_to_resume(tmp_path, prepare.settings_for(*command))

    manifest = json.loads(run.manifest_file.read_text())
    del manifest["defaults_version"]
    run.manifest_file.write_text(json.dumps(manifest))

    prepare.open_to_resume(tmp_path, settings := prepare.settings_for(*command))
    assert settings.env.sticky_actions == 0 and "env.sticky_actions=0." in caplog.text


@pytest.mark.parametrize(
    ("name", "sticky", "skip"),
    [
        ("Pong-ram-v4", 0, (2, 5)),
        ("ale_py:Pong-ram-v0", 0.25, (2, 5)),
        ("Pong-ramNoFrameskip-v4", 0, 1),
        ("Pong-ramDeterministic-v0", 0.25, 4),
        ("ALE/Tetris-ram-v5", 0.25, 4),
    ],
)
def test_a_retired_ram_id_gives_the_settings_that_play_that_game(name, sticky, skip):
    with pytest.raises(UsageError, match="RAM") as refusal:
        probe_spaces(env_of(f"env.id={name}", preset="apex-cartpole"))
    advice = [word for word in shlex.split(str(refusal.value).partition("give")[2]) if "=" in word]

    game = build_env(env := env_of(*advice, preset="apex-cartpole")).unwrapped

    assert game.observation_space.shape == (128,) and game._frameskip == skip
    assert game.ale.getFloat("repeat_action_probability") == stickiness(env) == sticky


def test_a_preset_with_its_own_frame_size_names_the_ram_game_too():
    with pytest.raises(UsageError, match=r"env\.id=ale_py:Pong-v4 env\.kwargs\.obs_type=ram"):
        probe_spaces(env_of("env.id=Pong-ram-v4", preset="pong"))


def test_ales_arguments_are_refused_with_the_way_to_have_them_and_honoured_there():
    kwargs = "env.kwargs={mode: 4, difficulty: 1, full_action_space: true, repeat_action_probability: 0.5}"
    with pytest.raises(UsageError, match=r"set env\.sticky_actions.*env\.id=ale_py:ALE/Breakout-v5"):
        probe_spaces(env_of("env.id=breakout", kwargs))
    with pytest.raises(UsageError, match=r"Set env\.kwargs\.repeat_action_probability"):
        probe_spaces(env_of("env.id=ale_py:ALE/Breakout-v5", "env.sticky_actions=0.5"))

    game = build_env(env_of("env.id=ale_py:ALE/Breakout-v5", kwargs)).unwrapped

    state = game.ale.cloneState()
    assert (state.getCurrentMode(), state.getDifficulty(), game.action_space.n) == (4, 1, 18)
    assert game.ale.getFloat("repeat_action_probability") == 0.5
