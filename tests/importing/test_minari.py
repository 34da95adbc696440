"""`rbi import`, on data sets that Minari itself or `rbi export` has written."""

import json
import signal

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from minari.data_collector import EpisodeBuffer

from rbi import UsageError, load_policy, open_run
from rbi.export.minari_dataset import write_minari
from rbi.importing.minari_source import read_minari
from rbi.importing.writer import write_episodes
from rbi.inspect.verify import verify
from rbi.launch.prepare import create_run, load_settings, settings_for
from rbi.rerun.simulation import Simulation
from rbi.store.run import Run
from tests.support.masked import MASKED
from tests.support.own import OWN
from tests.support.processes import rbi, rbi_json, wait_for
from tests.support.stored import FRAMES, SMALL, stored_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author.


@pytest.fixture(autouse=True)
def sets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    return tmp_path / "sets"


def collect(env):
    """Three episodes of random play, of which the last has a seed as large as Minari draws them."""
    env.action_space.seed(0)
    episodes = []
    for seed in (1, 2, 2**64 - 1):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *results, _ = env.step(action := env.action_space.sample())
            observations.append(observation)
            steps.append((action, *results))
        episodes.append(
            EpisodeBuffer(None, seed, None, observations, *map(np.array, zip(*steps, strict=True)))
        )
    return minari.create_dataset_from_buffers("my/set-v0", episodes, env, author="A. Person")


def imported(folder, name="my/set-v0", **overrides):
    write_episodes(folder, read_minari(name)[0], overrides, lambda written: None)
    return Run.open(folder)


def exported(run, root, name, env_terms=True):
    write_minari(run, open_run(run.path).episodes(), root, name, lambda done: None, env_terms)
    return minari.load_dataset(name)


def edit_metadata(folder, change):
    path = folder / "data/metadata.json"
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def respec(**changes):
    return lambda metadata: metadata.update(env_spec=json.dumps(json.loads(metadata["env_spec"]) | changes))


def test_a_collected_set_is_listed_shown_verified_and_learned_from(tmp_path, command):
    dataset = collect(gymnasium.make("Acrobot-v1", max_episode_steps=20))
    assert "3 episodes with 60 steps of Acrobot-v1" in command("import", "my/set-v0", "--run", "data")

    for theirs, ours in zip(dataset, open_run("data").episodes(), strict=True):
        np.testing.assert_array_equal(ours.env_observations(), theirs.observations)
        np.testing.assert_array_equal(ours.env_actions, theirs.actions)
        assert (ours.id, ours.score, ours.ending) == (theirs.id, theirs.rewards.sum(), "truncated")
    assert f"seed {2**64 - 1}" in command("show", "data", "2") and "OK: 1 shards with 60" in command(
        "verify", "data"
    )
    assert "come from my/set-v0" in command("status", "data")
    assert Run.open(tmp_path / "data").manifest.imported.about == {"author": "A. Person"}
    command("replay", "data", "2", "--verify")

    rbi("train", "apex-cartpole", "--run", "new", "--data", "data", "--serial", "stop.updates=3")
    assert rbi_json("status", "new")["latest_evaluation"]["mean"] == -20  # In the data's environment.
    for words, cause in (
        (["train", "--run", "data"], "has no agent"),
        (["demo", "data"], "imported episodes"),
    ):
        assert cause in rbi(*words, code=2).stderr


@pytest.mark.parametrize(
    "preset, overrides",
    [
        ("apex-cartpole", FRAMES),
        ("apex-cartpole", ["env.id=FrozenLake-v1", "env.info_keys=[prob]", "env.kwargs.is_slippery=false"]),
        (
            "apex-cartpole",
            [f"env.id={OWN}:Sampled", "env.kwargs.observations=mixed", "network.channels=[2,2,2]"],
        ),
        ("apex-cartpole", [f"env.id={MASKED}", "env.kwargs.actions=parts", "env.action_mask=action_mask"]),
        ("apex-cartpole", [f"env.id={MASKED}", "env.kwargs.where=method", "env.action_mask=action_masks"]),
        ("apex-cartpole", ["env.action_repeat=2", "env.wrappers=gymnasium.wrappers.NormalizeObservation"]),
        ("ddpg-pendulum", ["env.max_frames=7", "env.kwargs.g=3"]),
        ("apex-pong", ["env.max_frames=60", "network.channels=[2,2,2]"]),
    ],
    ids=["frames", "states", "dict", "masked parts", "mask method", "repeats", "continuous", "atari"],
)
def test_an_export_and_an_import_give_the_run_back(tmp_path, sets, preset, overrides):
    first = stored_run(tmp_path / "first", preset, *SMALL, *overrides, shards=3)
    dataset = exported(first, sets, "my/set-v0")
    second = imported(tmp_path / "second", player={"shard_steps": 9})

    assert second.manifest.config["env"] == first.manifest.config["env"] and verify(second).ok
    unscaled = {"input_scaling", "networks_version"}
    assert second.spaces.model_dump(exclude=unscaled) == first.spaces.model_dump(exclude=unscaled)
    pairs = list(zip(open_run(first.path).episodes(), open_run(second.path).episodes(), strict=True))
    for was, now in pairs:
        assert (now.seed, now.ending) == (was.seed, was.ending)
        assert now.score == pytest.approx(was.score) and now.info == pytest.approx(was.info)
        np.testing.assert_array_equal(
            now.observations.packed(slice(None)), was.observations.packed(slice(None))
        )
        assert {"action", "reward", "terminated", "truncated", "life_lost"} <= now.fields.keys()
        assert ("action_mask" in now.fields) == ("action_mask" in was.fields)
        for name in now.fields.keys() - {"weights_version"}:
            np.testing.assert_array_equal(now.fields[name], was.fields[name], name)
    assert Simulation(second, pairs[0][1]).first_difference() is None

    env = dataset.recover_environment()  # By the spec alone.
    env.reset(seed=pairs[0][0].seed)
    results = [env.step(action) for action in dataset[0].actions]
    np.testing.assert_allclose([each[1] for each in results], dataset[0].rewards, rtol=1e-6)
    assert [any(each[2:4]) for each in results] == [False] * (len(results) - 1) + [True]


def test_an_import_and_an_export_give_the_set_back(tmp_path, sets):
    env = gymnasium.wrappers.TimeAwareObservation(gymnasium.make("Pendulum-v1", g=2, max_episode_steps=9))
    first = collect(gymnasium.wrappers.RecordEpisodeStatistics(env))
    second = exported(imported(tmp_path / "run"), sets, "again-v0")

    assert (second.observation_space, second.action_space) == (first.observation_space, first.action_space)
    for was, now in zip(first, second, strict=True):
        for name in ("actions", "terminations", "truncations"):
            assert data_equivalence(getattr(now, name), getattr(was, name), exact=True)
        for name in ("observations", "rewards"):
            np.testing.assert_array_equal(getattr(now, name), getattr(was, name).astype(np.float32))
    spec = second.env_spec
    assert (spec.entry_point, spec.kwargs, spec.max_episode_steps) == (env.spec.entry_point, {"g": 2}, 9)
    assert spec.additional_wrappers == env.spec.additional_wrappers


@pytest.mark.parametrize(
    "change, why",
    [
        (lambda metadata: metadata.pop("env_spec"), "names no environment"),
        (respec(id="Gone-v3", entry_point="not_installed.envs:Gone"), "No module named 'not_installed'"),
        (respec(id="Acrobot-v1"), "but Acrobot-v1 has (6,)"),
        (
            respec(id="mkdir", entry_point="os:mkdir", kwargs={"path": "made"}),
            "may not make rbi run os:mkdir",
        ),
    ],
    ids=["no spec", "not installed", "other spaces", "a function"],
)
def test_data_whose_environment_cannot_be_played_gives_a_run_with_none(
    tmp_path, sets, monkeypatch, caplog, change, why
):
    monkeypatch.chdir(tmp_path)
    collect(gymnasium.make("CartPole-v1"))
    edit_metadata(sets / "my/set-v0", change)
    data = [f"offline.runs={imported(tmp_path / 'data').path}"]
    settings = load_settings("apex-cartpole", data)

    assert (settings.env.id, settings.eval.cpu_share, settings.stop.score) == ("none", 0, None)
    assert why in caplog.text and "is not evaluated" in caplog.text and not (tmp_path / "made").exists()
    assert settings_for(create_run(tmp_path / "new", settings).path, "apex-cartpole", data) == settings
    assert load_settings("apex-cartpole", [*data, "env.id=CartPole-v0"]).env.id == "CartPole-v0"
    with pytest.raises(UsageError, match="no player can play"):
        load_settings("apex-cartpole", [*data, "offline.updates=0"])


def test_a_run_with_no_environment_trains_acts_and_is_evaluated_in_one_that_is_named(tmp_path, sets, command):
    collect(gymnasium.make("CartPole-v1"))
    edit_metadata(sets / "my/set-v0", lambda metadata: metadata.pop("env_spec"))
    assert "cannot be re-simulated" in rbi("import", sets / "my/set-v0", "--run", "data").stderr
    rbi("train", "apex-cartpole", "--run", "new", "--data", "data", "stop.updates=3")

    assert load_policy("new")(np.zeros(4)) in (0, 1)
    assert "over 2 games" in command("eval", "new", "--episodes=2", "env.id=CartPole-v1")
    for words in (["eval", "new"], ["replay", "data", "best", "--verify"]):
        assert "has no environment" in rbi(*words, code=2).stderr


def test_a_set_that_is_absent_or_damaged_is_named_and_leaves_nothing(tmp_path, sets):
    import h5py

    collect(gymnasium.make("CartPole-v1"))
    with h5py.File(sets / "my/set-v0/data/main_data.hdf5", "a") as file:
        del file["episode_2/rewards"]
    for name, cause in (
        ("my/set-v1", "no Minari data set in .* Did you mean 'my/set-v0'"),
        (str(sets), "It holds .*my/set-v0"),
        ("my/set-v0", "cannot read episode 2 of my/set-v0"),
    ):
        with pytest.raises(UsageError, match=cause):
            imported(tmp_path / "run", name)
    edit_metadata(sets / "my/set-v0", lambda metadata: metadata.pop("action_space"))
    edit_metadata(sets / "my/set-v0", respec(entry_point="os:mkdir", kwargs={"path": str(tmp_path / "made")}))
    with pytest.raises(UsageError, match="Minari would run os:mkdir"):
        imported(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["sets"]


def test_an_import_that_is_told_to_end_leaves_nothing(tmp_path, jobs):
    steps = 200_000
    flags = np.arange(steps) == steps - 1
    episode = EpisodeBuffer(
        observations=np.zeros((steps + 1, 4)),
        actions=np.zeros(steps, int),
        rewards=np.zeros(steps),
        terminations=flags,
        truncations=flags,
    )
    minari.create_dataset_from_buffers("long-v0", [episode] * 3, "CartPole-v1")
    job = jobs.start("import", "long-v0", "--run", tmp_path / "runs/long")
    wait_for(lambda: list(tmp_path.glob("runs/.long.*/players/*.json")))
    job.send_signal(signal.SIGTERM)
    assert job.wait() and not list((tmp_path / "runs").iterdir())


def test_a_presets_winning_score_is_not_for_the_datas_environment(tmp_path, caplog):
    collect(gymnasium.make("Acrobot-v1", max_episode_steps=5))
    data = [f"offline.runs={imported(tmp_path / 'data').path}"]
    settings = load_settings("apex-cartpole", data)

    assert (settings.env.id, settings.stop.score) == ("Acrobot-v1", None)
    assert "Acrobot-v1 gets stop.score=null" in caplog.text
    assert settings_for(create_run(tmp_path / "new", settings).path, "apex-cartpole", data) == settings
    assert load_settings("apex-cartpole", [*data, "stop.score=-90"]).stop.score == -90


def test_what_learns_from_a_set_is_scored_in_its_evaluation_environment(tmp_path, sets):
    collect(gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=5))
    spec = gymnasium.make("Pendulum-v1", max_episode_steps=7).spec.to_json()
    edit_metadata(sets / "my/set-v0", lambda metadata: metadata.update(eval_env_spec=spec))
    run = imported(tmp_path / "data")
    again = exported(run, sets, "my/again-v0")

    assert run.manifest.config["env"]["kwargs"] == {"g": 2, "max_episode_steps": 5}
    assert again.recover_environment(eval_env=True).spec.max_episode_steps == 7
    for data in (run, imported(tmp_path / "again", "my/again-v0")):
        settings = load_settings("sac-pendulum", [f"offline.runs={data.path}"])
        assert settings.env.kwargs == {"max_episode_steps": 7}
        assert settings.stop.score is not None
