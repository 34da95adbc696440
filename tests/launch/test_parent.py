"""`--from`, and `rbi eval` on a variant of the environment."""

import json
import shutil

import numpy as np
import pytest

from rbi import open_run
from rbi.agents import AGENTS
from rbi.agents.interface import build_agent
from rbi.envs.make import probe_spaces
from rbi.errors import UsageError
from rbi.inspect.verify import verify
from rbi.launch import scoring, serial
from rbi.launch.prepare import create_run, load_settings, stored_settings
from rbi.machine.shutdown import Shutdown
from rbi.nn.state import export_state, import_state
from rbi.player.loop import Player
from rbi.store import snapshots
from rbi.store.progress import read_progress
from rbi.store.run import Run
from tests.support.agents import scramble
from tests.support.learning import learner_on
from tests.support.presets import small_preset
from tests.support.processes import QUICK, TORCHRUN, folder_content

BRIEF = [*QUICK, "stop.updates=4", "learner.snapshot_updates=2"]


def with_weights(path, preset="apex-cartpole", *overrides):
    """A run whose snapshots 1 and 2 are unlike each other, and unlike any that a seed gives."""
    run = create_run(path, settings := load_settings(preset, overrides))
    networks = build_agent(settings, run.spaces).networks
    for version in (1, 2):
        scramble(networks, seed=version)
        snapshot = snapshots.Snapshot(version, 1, 100 * version, 1000 * version, export_state(networks))
        snapshots.write_snapshot(run, snapshot)
    return run


def weights_of(run, version):
    return snapshots.read_snapshot(run, version).weights


def assert_same(found, expected, atol=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_learner_its_targets_and_the_players_begin_with_the_weights_of_a_parent_that_has_gone(
    tmp_path, agent
):
    preset = small_preset(agent)
    parent = with_weights(tmp_path / "parent", preset)
    expected = weights_of(parent, 1)
    settings = load_settings(preset, [f"start_from={parent.path}:1", "seed=5", "player.envs=2"])
    run = create_run(tmp_path / "child", settings)
    shutil.rmtree(parent.path)

    player = Player(run, settings, 0, 1, 1, Shutdown())
    with player.playing():
        assert_same(export_state(player._agent.networks), expected)
    with learner_on(run, settings) as learner:
        rank = learner.training.rank
        assert_same(rank.weights(), expected)
        assert (learner.training.updates, learner.training.env_steps) == (0, 0)
        known = {array.tobytes() for array in expected.values()}
        targets = [each for name, each in rank.trainer.named_parameters() if name.startswith("target")]
        assert (targets or agent in ("ppo", "bc")) and all(
            each.detach().numpy().tobytes() in known for each in targets
        )


def test_the_first_update_keeps_the_parents_mean_image(tmp_path):
    images = ["env.id=MinAtar/Breakout-v1", "network.normalise=true", "batch_size=4", *BRIEF]
    parent = serial.train(tmp_path / "parent", load_settings("apex-cartpole", images))
    child, other = (
        serial.train(tmp_path / name, load_settings("apex-cartpole", [*images, "seed=1", *more]))
        for name, more in {"child": [f"start_from={parent.path}"], "other": []}.items()
    )
    inherited, kept, own = (weights_of(run, 2)["inputs.offset"] for run in (parent, child, other))
    assert np.array_equal(kept, inherited) and not np.array_equal(own, inherited)


def test_the_command_names_the_parent_takes_its_data_and_resumes(tmp_path, command):
    command("train", "apex-cartpole", "--serial", "--run", "a", *BRIEF)
    parent = Run.open(tmp_path / "a")
    before = folder_content(parent.path)
    train = ["train", "apex-cartpole", "--serial", "--run", "b", "--from", "a:1", "--warm-start", *BRIEF]
    command(*train, "lr=1e-9")

    run = Run.open(tmp_path / "b")
    stored = json.loads(run.manifest_file.read_text())
    named = {"path": str(parent.path), "id": parent.manifest.id, "weights_version": 1, "updates": 2}
    assert named.items() <= stored["parent"].items()
    assert stored["config"]["offline"] == {"runs": [str(parent.path)], "updates": 0, "episodes": {}}
    assert_same(weights_of(run, 2), weights_of(parent, 1), atol=1e-6)
    command(*train, "lr=1e-9", "stop.updates=6")
    assert read_progress(run).updates == 6 and verify(run).ok
    assert folder_content(parent.path) == before
    with pytest.raises(UsageError, match=r"start_from: the run has .*a:1.*you gave .*a:2"):
        stored_settings(run, ["start_from=a:2"])


@pytest.mark.parametrize("spelling", ["a:b", "./a:b:best", "a:b:latest", "a:b/:2"])
def test_the_same_init_finds_its_run_after_the_parent_has_gone(tmp_path, command, spelling):
    with_weights(tmp_path / "a:b")
    init = ["init", "apex-cartpole", "--run", "child", "--from", spelling, "env.id=CartPole-v0"]
    command(*init)
    shutil.rmtree(tmp_path / "a:b")
    assert "already this run" in command(*init)
    assert Run.open(tmp_path / "child").manifest.parent.weights_version == 2


@pytest.mark.parametrize(
    ("start", "overrides", "message"),
    [
        ("parent", ["network.mlp=[7]"], r"layers differ:\n  q\.\S+weight: \[\d+, 4\] stored, \[7, 4\] here"),
        ("parent", ["env.id=Acrobot-v1"], r"(?s)layers differ.*action_size: 2 stored, 3 here"),
        ("parent:9", [], "takes best, latest or a stored version: 1, 2"),
        ("parent:last", [], "not 'last'"),
        ("absent", [], "absent is not a run"),
        ("empty", [], "has no weights yet"),
    ],
)
def test_a_parent_that_does_not_fit_is_refused_before_the_folder_is_made(tmp_path, start, overrides, message):
    with_weights(tmp_path / "parent")
    create_run(tmp_path / "empty", load_settings("apex-cartpole"))
    settings = load_settings("apex-cartpole", [f"start_from={tmp_path / start}", *overrides])
    with pytest.raises(UsageError, match=message):
        create_run(tmp_path / "child", settings)
    assert not (tmp_path / "child").exists()


def test_a_run_that_has_lost_its_first_weights_does_not_start_from_the_seeds(tmp_path):
    settings = load_settings("apex-cartpole", [f"start_from={with_weights(tmp_path / 'parent').path}"])
    run = create_run(tmp_path / "child", settings)
    snapshots.snapshot_path(run, 0).unlink()
    assert not verify(run).ok
    with pytest.raises(UsageError, match="It held weights 2 of"):
        Player(run, settings, 0, 1, 1, Shutdown())
    with pytest.raises(UsageError, match="It held weights 2 of"), learner_on(run, settings):
        pass


@pytest.mark.long
def test_every_rank_begins_with_the_parents_weights(tmp_path, jobs):
    parent = with_weights(tmp_path / "parent")
    settings = load_settings("apex-cartpole", [*BRIEF, f"start_from={parent.path}", "lr=1e-9"])
    run = create_run(tmp_path / "child", settings)
    player = jobs.start("play", run.path)
    jobs.start("rbi", "learn", run.path, command=TORCHRUN).finish()
    player.finish()
    assert_same(weights_of(run, 2), weights_of(parent, 2), atol=1e-6)


def test_eval_plays_a_variant_says_so_and_changes_nothing(tmp_path, command):
    run = with_weights(tmp_path / "run", "ddpg-pendulum")
    before = folder_content(run.path)

    def played(*words):
        return json.loads(command("eval", "run", "--episodes=2", "--seed=0", "--json", *words))

    own, same = played(), played("env.id=Pendulum-v1")
    assert own["scores"] == same["scores"] and own["env_variant"] == same["env_variant"] == {}
    moon = played("env.kwargs.g=1.6")
    assert moon["env_variant"] == {"env.kwargs.g": 1.6} and moon["scores"] != own["scores"]
    text = command("eval", "run", "env.max_frames=7", "eval.episodes=1")
    assert "a variant of the run's environment: env.max_frames=7\n" in text and "mean length 7" in text
    assert folder_content(run.path) == before and open_run(run.path).episodes(kind="all") == []


def test_eval_plays_another_environment_and_names_arguments_that_are_dropped(tmp_path, command):
    with_weights(tmp_path / "run", "apex-cartpole", "env.kwargs.sutton_barto_reward=true")
    words = ["eval", "run", "--episodes=2", "--json", "env.id=CartPole-v0"]
    assert json.loads(command(*words))["mean"] == -1
    played = json.loads(command(*words, "env.kwargs=null"))
    assert played["env_variant"] == {"env.id": "CartPole-v0", "env.kwargs": {}}
    assert played["mean"] == played["mean_length"]


@pytest.mark.parametrize(
    ("override", "store", "message"),
    [
        ("env.id=Acrobot-v1", False, r"observation_shape: the run has \(4,\), the variant \(6,\)"),
        ("env.frame_stack=2", False, "frame_stack: the run has 1, the variant 2"),
        ("env.max_frames=7", True, r"--store would keep games of a variant \(env.max_frames=7\)"),
        ("seed=1", False, "cannot change seed.*--seed"),
        ("env.max_frame=7", False, "Did you mean 'env.max_frames'"),
    ],
)
def test_eval_refuses(tmp_path, override, store, message):
    run = with_weights(tmp_path / "run")
    with pytest.raises(UsageError, match=message):
        scoring.evaluate(run.path, "best", 1, 0, store, print, [override])


@pytest.mark.parametrize(("limit", "warnings"), [(7, 0), (14, 1)])
def test_a_parent_whose_values_have_other_units_is_named(tmp_path, caplog, limit, warnings):
    parent = with_weights(tmp_path / "parent", "apex-cartpole", "histogram={bins: 5, v_max: 7}")
    words = [f"start_from={parent.path}", f"histogram={{bins: 5, v_max: {limit}}}"]
    create_run(tmp_path / "child", load_settings("apex-cartpole", words))

    assert caplog.text.count("learned its values with") == warnings
    assert ("histogram.v_max=7.0, so here, with 14.0," in caplog.text) == bool(warnings)


@pytest.mark.parametrize(
    ("preset", "fixed", "read", "value"),
    [
        ("sac-pendulum", ["temperature=0.5", "target_entropy=null"], lambda agent: agent.alpha(), 0.5),
        ("iql-pendulum", ["normalise_rewards=false"], lambda agent: agent.reward_unit, 1),
        ("ddpg-pendulum", ["normalise_rewards=false"], lambda agent: agent.reward_unit, 1),
    ],
)
def test_what_the_settings_fix_is_not_taken_from_a_parents_weights(preset, fixed, read, value):
    parent, child = (load_settings(preset, overrides) for overrides in ([], fixed))
    spaces = probe_spaces(parent.env)
    weights = {name: array + 3 for name, array in export_state(build_agent(parent, spaces).networks).items()}
    agents = [build_agent(settings, spaces) for settings in (parent, child)]
    for agent in agents:
        import_state(agent.networks, weights)

    assert read(agents[0]).item() > 2
    assert read(agents[1]).item() == value
