"""`env.info_keys`, from the environment to everything that shows it."""

import csv
import io
import json
import shutil
import zipfile
from statistics import fmean

import minari
import numpy as np
import pytest
from torch.utils.data import DataLoader

from rbi import UsageError, open_run
from rbi.cli.episodes import _ranges
from rbi.config.bundled import DATA
from rbi.inspect.catalogue import Catalogue
from rbi.inspect.verify import verify
from rbi.launch import serial
from rbi.launch.prepare import load_settings
from rbi.store.metrics import read_metrics
from rbi.store.packing import pack_run
from rbi.store.run import Run
from rbi.store.shard_file import encode_shard, read_shard
from tests.support.informative import INFORMATIVE, ODD, last_values
from tests.support.stored import SMALL, read_evaluations, stored_run

KEYS = ["success", "distance", "rare", "episode.seed", ODD, "label"]
ENV = [f"env.id={INFORMATIVE}", *SMALL]
WITH_KEYS = [*ENV, f"env.info_keys={json.dumps(KEYS)}"]
BRIEF = ["stop.score=null", "eval.episodes=12", "replay.min_steps=200", "learner.log_updates=1"]


def train(path, *overrides):
    return serial.train(path, load_settings("apex-cartpole", [*BRIEF, *overrides]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("info") / "run", *WITH_KEYS, "stop.env_steps=700")


@pytest.fixture
def copy(run, tmp_path):
    return Run.open(shutil.copytree(run.path, tmp_path / "copy"))


def means(episodes):
    known = [last_values(each.seed, each.length) for each in episodes]
    return {key: fmean(each[key] for each in known if key in each) for key in set().union(*known)}


def test_each_step_and_each_episode_has_the_environments_values(run):
    episodes = open_run(run.path).episodes(kind="all")
    assert {"rare" in each.info for each in episodes} == {True, False}
    for episode in episodes:
        assert episode.info == last_values(episode.seed, episode.length)
        fields, gap = episode.fields, [np.nan] * (episode.length - 1)
        np.testing.assert_array_equal(fields["info/success"], [*gap, episode.seed % 3 == 0])
        np.testing.assert_array_equal(fields["info/rare"], [5 if episode.seed % 4 == 0 else np.nan, *gap])
        np.testing.assert_array_equal(fields["info/distance"], np.float32(np.arange(1, len(gap) + 2) / 10))
        assert np.isnan(fields["info/label"]).all() and fields[f"info/{ODD}"].dtype == np.float32


def test_the_metrics_are_means_over_the_games_that_have_the_key(run):
    stored, games = open_run(run.path), list(read_metrics(run, "player"))
    by_id = {each.id: each for each in stored.episodes()}
    for game in games:
        logged = {name.removeprefix("info/"): x for name, x in game.items() if name.startswith("info/")}
        assert logged == by_id[game["episode"]].info
    lines = [line for line in stored.metrics() if "loss" in line]
    assert lines[-1]["episodes"] > 32
    for line in lines:
        recent = [by_id[game["episode"]] for game in games[: line["episodes"]][-32:]]
        found = {name.removeprefix("info/"): x for name, x in line.items() if name.startswith("info/")}
        assert found == pytest.approx(means(recent)) and found["rare"] == 5

    evaluation = read_evaluations(run)[-1]
    played = stored.episodes(kind="evaluation", players=evaluation.folder)
    line = [line for line in stored.metrics() if "eval/mean" in line][-1]
    assert evaluation.info == pytest.approx(means(played))
    assert line["eval/info/success"] == evaluation.info["success"] and "eval/info/label" not in line
    assert (line["eval/games"], line["eval/failed_games"]) == (12, 0)


def test_eval_gives_each_mean_and_says_if_only_some_games_had_it(copy, command):
    arguments = ("eval", copy.path, "--episodes=30", "--seed=1")
    found = json.loads(command(*arguments, "--store", "--json"))
    played = open_run(copy.path).episodes(kind="evaluation", players=found["folder"])
    rare = sum(each.seed % 4 == 0 for each in played)
    assert found["info"] == pytest.approx(means(played))
    assert (found["info_games"]["success"], found["info_games"]["rare"]) == (30, rare)
    text = command(*arguments)
    assert f"info/success {found['info']['success']:.5g}, " in text
    assert f"info/rare 5 (over the {rare} that had it)" in text


def test_episodes_lists_filters_and_sorts_by_them(run, command):
    def ids(*options):
        return [row["id"] for row in json.loads(command("episodes", run.path, "--json", *options))]

    episodes = open_run(run.path).episodes()
    assert ids("--info", "success=true") == [e.id for e in episodes if e.seed % 3 == 0]
    assert ids("--info=success=0", "--info=distance=0.3:0.7", "--ending=truncated") == [
        e.id for e in episodes if e.seed % 3 and 3 <= e.length <= 7 and e.seed % 2
    ]
    assert ids("--info=rare=:9") == [e.id for e in episodes if e.seed % 4 == 0]
    assert ids("--info=rare=0") == ids("--info=label=:") == []
    assert ids("--info", f"{ODD}=-2") == ids("--sort", f"info/{ODD}") == ids("--sort=info/label") == ids()
    by_seed = sorted(episodes, key=lambda e: -e.seed)
    assert ids("--sort=info/episode.seed", "-r", "-n5") == [e.id for e in by_seed[:5]]

    rows = list(csv.DictReader(io.StringIO(command("episodes", run.path, "--csv"))))
    assert [row["info/rare"] for row in rows] == ["5.0" if e.seed % 4 == 0 else "" for e in episodes]
    assert list(rows[0])[-6:] == [f"info/{key}" for key in KEYS]
    assert command("episodes", run.path).split()[7] == "info/success"
    assert Catalogue(run).unseen_info_keys() == ["label"]


def test_show_has_the_last_values_and_each_steps(run, command):
    episode = open_run(run.path).episodes(info={"success": 1}, min_length=3)[0]
    shown = json.loads(command("show", run.path, episode.id, "--json"))
    assert (shown["info/success"], shown["info/label"]) == (1, None)
    assert [step["info/success"] for step in shown["steps"]] == [None] * (episode.length - 1) + [1]
    lines = command("show", run.path, episode.id).splitlines()
    assert "info/success 1" in lines[0] and "info/distance" in lines[3]


def test_a_wrong_query_is_named(run):
    stored = open_run(run.path)
    for query, message in [
        ({"info": {"sucess": 1}}, "Unknown info key 'sucess'. Did you mean 'success'"),
        ({"sort": "info/sucess"}, "Did you mean 'success'"),
        ({"sort": "success"}, "info/KEY"),
        ({"info": {"success": "yes"}}, "takes a number or"),
        ({"info": ["success"]}, "takes a dictionary"),
        ({"ending": "done"}, "Unknown ending 'done'"),
    ]:
        with pytest.raises(UsageError, match=message):
            stored.episodes(**query)
    with pytest.raises(UsageError, match=r"env\.info_keys is empty"):
        open_run("sample").episodes(sort="info/success")
    for option in ("success", "success=", "=1", "success=high", "success=nan", "success=1:2:3"):
        with pytest.raises(UsageError, match="--info takes KEY=VALUE"):
            _ranges([option])
    assert _ranges(["a=b=1:", "a=b=:3"]) == {"a=b": (1, 3)}


def test_a_packed_run_verifies_replays_exports_and_serves_as_data(run, copy, command, tmp_path, monkeypatch):
    pack_run(copy)
    episodes = open_run(copy.path).episodes()
    assert [each.info for each in episodes] == [each.info for each in open_run(run.path).episodes()]
    assert verify(copy).ok
    command("replay", copy.path, "best", "--verify")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    command("export", copy.path, "--minari", tmp_path / "sets")
    infos = minari.load_dataset("rbi/copy-v0")[0].infos
    np.testing.assert_array_equal(infos["distance"], [np.nan, *episodes[0].fields["info/distance"]])
    assert len(infos.keys() - {"life_lost"}) == len(KEYS)

    student = tmp_path / "student"
    command(
        "train",
        "apex-cartpole",
        "--serial",
        "--run",
        student,
        "--data",
        copy.path,
        *ENV,
        *BRIEF,
        "stop.updates=3",
    )
    assert any("loss" in line for line in open_run(student).metrics())


def test_the_keys_may_change_on_a_resume(copy):
    before = len(open_run(copy.path).episodes())
    train(copy.path, *ENV, "env.info_keys=[distance]", "stop.env_steps=1400")
    stored = open_run(copy.path)
    assert len(stored.episodes(info={"success": (None, None)})) == before < len(stored.episodes())
    lines = [line for line in stored.metrics() if "loss" in line and line["env_steps"] > 750]
    assert "info/success" in lines[0], "the checkpoint has the recent games"
    assert "info/success" not in lines[-1] and "info/distance" in lines[-1]

    windows = stored.windows(length=20)
    batch = next(iter(DataLoader(windows, batch_size=len(windows))))
    assert (~batch["info/success"].isnan()).sum() == before
    assert (batch["info/distance"].isnan() == ~batch["valid"]).all()


def test_a_shard_without_info_has_the_bytes_that_the_first_release_gave_it(tmp_path):
    path = next((DATA / "sample").rglob("*.npz"))
    shard = read_shard(path)
    stored, again = (zipfile.ZipFile(io.BytesIO(data)) for data in (path.read_bytes(), encode_shard(shard)))
    assert json.loads(again.read("meta.json"))["pieces"] == json.loads(stored.read("meta.json"))["pieces"]
    run = stored_run(tmp_path / "run", "apex-cartpole", *ENV, shards=1)
    assert b"info" not in (run.trajectories / "0/0.npz").read_bytes()


def test_a_shard_of_many_short_episodes_with_many_keys_can_be_read(tmp_path):
    run = stored_run(tmp_path / "run", "apex-cartpole", *WITH_KEYS, "env.kwargs.longest=1", shards=1)
    shard = read_shard(path := run.trajectories / "0/0.npz")
    keys = [f"{number:03}{'é' * 197}" for number in range(200)]
    shard.fields |= {f"info/{key}": shard.fields["info/distance"] for key in keys}
    shard.meta.fields = list(shard.fields)
    for piece in shard.meta.pieces:
        piece.info |= dict.fromkeys(keys, 0.1)
    path.write_bytes(encode_shard(shard))
    assert zipfile.ZipFile(path).getinfo("meta.json").file_size > 2 << 20
    assert len(open_run(run.path).episodes(info={keys[-1]: 0.1})) == 30
