import dataclasses
import os
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rbi import open_run
from rbi.errors import UsageError
from rbi.inspect.verify import verify
from rbi.rerun.demo import home_for_demos, play_demos
from rbi.rerun.second_opinion import second_opinion
from rbi.rerun.simulation import Simulation
from rbi.rerun.snapshot_agent import agent_with
from rbi.store.snapshots import read_snapshot
from tests.support.presets import CONTINUOUS_ONLY, ONLINE
from tests.support.processes import folder_content, rbi, rbi_json
from tests.support.stored import FRAMES, SMALL, rewrite, stored_run

pytestmark = pytest.mark.xdist_group("replaying")

GAMES = ("Breakout", "Seaquest", "SpaceInvaders")
ATARI = [
    "env.sticky_actions=true",
    "player.envs=6",
    "player.shard_steps=600",
    "network.channels=[4, 4, 4]",
    "network.features=8",
]


@pytest.fixture(scope="module")
def games(tmp_path_factory, request):
    shards = 9 if request.config.getoption("long") else 2
    folder = tmp_path_factory.mktemp("games")
    cap = "env.training_max_frames=600"
    return {
        game: stored_run(folder / game, "apex-pong", f"env.id={game}", *ATARI, cap, shards=shards)
        for game in GAMES
    }


def test_sticky_episodes_of_three_games_re_simulate_exactly(games, request):
    episodes = [(run, episode) for run in games.values() for episode in open_run(run.path).episodes()]
    assert len(episodes) >= (100 if request.config.getoption("long") else 18)
    assert {episode.ending for _, episode in episodes} == {"terminated", "truncated"}
    assert [Simulation(run, episode).first_difference() for run, episode in episodes] == [None] * len(
        episodes
    )


def test_an_altered_action_or_reward_is_found_at_its_step(games, tmp_path):
    run = type(games["Breakout"]).open(shutil.copytree(games["Breakout"].path, tmp_path / "copy"))
    assert "re-simulates exactly" in rbi("replay", run.path, 0, "--verify").stdout
    rewrite(run, 0, 20, "action", lambda action: 2 if action == 3 else 3)  # Right for left.
    rewrite(run, 1, 33, "reward", lambda reward: reward + 1)

    report = rbi_json("replay", run.path, 0, "--verify", code=1)

    assert (report["verified"], report["difference"]["step"]) == (False, 20)
    assert "step 33 differs: reward was stored as" in rbi("replay", run.path, 1, "--verify", code=1).stdout
    film = tmp_path / "wrong.mp4"
    assert "step 20 differs" in rbi("replay", run.path, 0, "--render", "--video", film, code=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def frames_of(video):
    capture, frames = cv2.VideoCapture(str(video)), []
    while (read := capture.read())[0]:
        frames.append(read[1][..., ::-1])
    return np.array(frames)


def test_pngs_and_gifs_hold_the_stored_frames_exactly_and_an_mp4_nearly(games, tmp_path):
    run = games["Seaquest"]
    stored = open_run(run.path).episode("best").observations[:][..., 0]
    rbi(
        "replay",
        run.path,
        "best",
        "--png",
        tmp_path / "frames",
        "--video",
        tmp_path / "a $b.gif",
        "--scale=1",
    )
    rbi("replay", run.path, "best", "--scale=2", cwd=tmp_path)

    np.testing.assert_array_equal(
        [Image.open(path) for path in sorted((tmp_path / "frames").iterdir())], stored
    )
    np.testing.assert_array_equal(
        [frame.convert("L") for frame in ImageSequence.Iterator(Image.open(tmp_path / "a $b.gif"))], stored
    )
    (video,) = tmp_path.glob("episode-*.mp4")
    assert np.abs(frames_of(video)[:, ::2, ::2, 0].astype(int) - stored).mean() < 2


def test_a_re_simulation_shows_the_same_game_in_full_colour(games, tmp_path):
    run = games["SpaceInvaders"]
    rbi("replay", run.path, "best", "--render", "--png", tmp_path, "--steps=60:90")
    screens = np.array([Image.open(path) for path in sorted(tmp_path.iterdir())])
    shrunk = np.array(
        [
            cv2.resize(cv2.cvtColor(s, cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)
            for s in screens
        ]
    )

    assert screens.shape == (30, 210, 160, 3) and (screens[..., 0] != screens[..., 2]).any()
    stored = open_run(run.path).episode("best").observations
    errors = [
        np.abs(shrunk.astype(int) - stored[start : start + 30][..., 0]).mean() for start in (59, 60, 61)
    ]
    assert errors[1] < min(errors[0], errors[2]) / 2


def test_vector_observations_are_rendered_with_no_display(tmp_path):
    run = stored_run(tmp_path / "run", "apex-cartpole", *SMALL)
    rbi("replay", run.path, "best", "--video", tmp_path / "best.mp4")
    frames = frames_of(tmp_path / "best.mp4")
    assert (
        frames.shape == (len(open_run(run.path).episode("best")) + 1, 400, 600, 3)
        and (frames[0] != frames[-1]).any()
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--video=a.avi"], "must end in .mp4 or .gif"),
        (["--steps=900:"], "none in 900:"),
        (["--steps=a"], "FROM:TO"),
        (["--video=/proc/a.gif"], "Cannot write /proc/a.gif"),
        (["--weights=9"], "a stored version: 1, 2"),
        (["--render"], "cannot render"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, options, cause):
    run = stored_run(tmp_path / "run", "apex-cartpole", *FRAMES, *SMALL, shards=2)
    assert cause in rbi("replay", run.path, 0, *options, code=2, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_an_episode_with_no_seed_of_its_own_cannot_be_checked(tmp_path):
    run = stored_run(tmp_path / "run", "apex-cartpole", *SMALL, "env.seed_each_episode=false")
    assert "cannot be checked" in rbi("replay", run.path, "latest", "--verify", code=2).stderr


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("agent", ["r2d2", "rbi_rnn", "apex"])
def test_the_weights_that_played_agree_with_the_record_and_others_do_not(tmp_path, agent, precision):
    overrides = [*FRAMES, *SMALL, "env.kwargs.shortest=15", f"player.precision={precision}"]
    if precision == "bfloat16":
        overrides.append("player.envs=1")  # Another batch size may get a kernel that rounds otherwise.
    run = stored_run(tmp_path / "run", f"{agent}-cartpole", *overrides)
    episode = open_run(run.path).episode("best")
    same, other = (second_opinion(agent_with(run, read_snapshot(run, v)), episode, print) for v in (1, 2))

    assert [o.value for o in same] == pytest.approx(episode.fields["value"], rel=1e-3, abs=1e-3)
    assert [o.preferred for o in same] == episode.fields.get("policy", episode.fields["advantage"]).argmax(
        1
    ).tolist()
    assert [o.value for o in other] != pytest.approx(episode.fields["value"], rel=0.1)


def test_the_command_counts_the_steps_where_other_weights_choose_otherwise(tmp_path):
    run = stored_run(tmp_path / "run", "apex-cartpole", *SMALL)
    steps = rbi_json("replay", run.path, "best", "--weights=2")["steps"]
    others = sum(step["preferred"] != step["action"] for step in steps)
    assert (
        f"another action in {others} of {len(steps)} steps"
        in rbi("replay", run.path, "best", "--weights=2").stdout
    )


def test_a_demo_with_continuous_actions_re_simulates(tmp_path):
    run = stored_run(tmp_path / "run", "ddpg-pendulum", *SMALL, shards=1)
    snapshot = read_snapshot(run, 2)
    (ending,) = play_demos(run, agent_with(run, snapshot), snapshot, 1, 0, print)
    episode = open_run(run.path).episode(ending.episode)
    assert episode.actions.shape == (200, 1) and Simulation(run, episode).first_difference() is None


@pytest.mark.parametrize("agent", [agent for agent in ONLINE if agent not in CONTINUOUS_ONLY])
def test_a_demo_stores_each_decision_in_full_and_re_simulates(tmp_path, agent):
    run = stored_run(tmp_path / "run", f"{agent}-cartpole", *SMALL, shards=1)
    snapshot = read_snapshot(run, 2)
    (ending,) = play_demos(run, agent_with(run, snapshot), snapshot, 1, 0, print)
    episode = open_run(run.path).episode(ending.episode)
    fields, steps = episode.fields, np.arange(len(episode))

    assert (episode.kind, episode.weights_version) == ("demo", 2) and open_run(run.path).episodes(
        min_weights=2
    ) == []
    assert Simulation(run, episode).first_difference() is None and verify(run).ok
    np.testing.assert_allclose(
        fields["acting_policy"][steps, episode.actions], fields["behaviour_prob"], rtol=1e-5
    )
    assert fields["value"].shape == steps.shape and ("behaviour_policy" in fields) == agent.startswith("rbi")
    if agent != "ppo":
        np.testing.assert_allclose((fields["policy"] * fields["q_values"]).sum(1), fields["value"], atol=1e-4)
        np.testing.assert_allclose(
            fields["q_values"] - fields["value"][:, None], fields["advantage"], atol=1e-4
        )
        np.testing.assert_array_equal(fields["q_values"][steps, episode.actions], fields["q"])


@pytest.mark.long
def test_a_demo_can_go_to_a_folder_of_its_own_and_repeats_with_a_seed(tmp_path):
    run = stored_run(tmp_path / "run", "rbi-cartpole", *SMALL, shards=1)
    before = folder_content(run.path)
    first, again = (
        rbi_json("demo", run.path, "--seed=3", "--out", tmp_path / "out")["episodes"][0] for _ in range(2)
    )

    assert folder_content(run.path) == before and first["id"] != again["id"]
    one, other = (open_run(tmp_path / "out").episode(game["id"]) for game in (first, again))
    np.testing.assert_array_equal(one.observations, other.observations)
    twin = stored_run(tmp_path / "twin", "rbi-cartpole", *SMALL, players=0)
    assert "is another run" in rbi("demo", run.path, "--out", twin.path, code=2).stderr
    other = dataclasses.replace(read_snapshot(run, 1), version=2)
    with pytest.raises(UsageError, match="demos of other weights with the version 2"):
        home_for_demos(run, agent_with(run, other), other, tmp_path / "out")


def test_the_demo_of_a_read_only_run_goes_beside_the_user(tmp_path, monkeypatch):
    run = stored_run(tmp_path / "theirs/run", "apex-cartpole", *SMALL, shards=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root may write anywhere.
    snapshot = read_snapshot(run, 1)
    assert (
        home_for_demos(run, agent_with(run, snapshot), snapshot, None).path.resolve() == tmp_path / "run-demo"
    )
