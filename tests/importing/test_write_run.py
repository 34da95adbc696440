import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rbi import UsageError, write_run
from rbi.inspect.verify import verify
from rbi.store.run import Run
from tests.support.processes import ROOT

VECTORS = spaces.Box(-9, 9, (2,))


def episode(**changes):
    """Of three steps."""
    return {
        "observations": np.arange(8.0).reshape(4, 2),
        "actions": [1, 0, 1],
        "rewards": [0.5, 1, 2],
        "terminations": [False, False, True],
    } | changes


def write(folder, episodes, observations=VECTORS, actions=None, **overrides):
    given = {"observation_space": observations, "action_space": actions or spaces.Discrete(2)}
    return write_run(folder, episodes, **given, overrides=overrides)


def test_episodes_are_written_as_they_come_and_cut_into_shards(tmp_path):
    def episodes():
        for number in range(4):
            assert len(list(tmp_path.rglob("*.npz"))) == max(0, (3 * number - 1) // 2)
            assert not (tmp_path / "run").exists()
            yield episode(rewards=[number, 1, 2], seed=number)

    run = write(tmp_path / "run", episodes(), player={"shard_steps": 2})

    assert [(e.id, e.seed, e.score, e.ending) for e in run.episodes()] == [
        (number, number, number + 3, "terminated") for number in range(4)
    ]
    np.testing.assert_array_equal(run.episode(3).observations, episode()["observations"])
    (run.path / "trajectories/0/5.npz").unlink()
    assert "5.npz is missing" in verify(Run.open(run.path)).problems[0]


@pytest.mark.parametrize(
    "space, given, stored",
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1], [0, 1, 2]),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), [[5, 0], [5, 2], [6, 1]], [0, 2, 1 * 3 + 1]),
        (spaces.MultiBinary(2), [[0, 1], [1, 0], [1, 1]], [1, 2, 3]),
        (
            spaces.MultiDiscrete([40, 40], start=[1, 0]),
            [[1, 0], [40, 39], [2, 5]],
            [[0, 0], [39, 39], [1, 5]],
        ),
        (spaces.Box(2, 6, (1,)), [[2], [5], [6]], [[-1], [0.5], [1]]),
    ],
)
def test_actions_are_stored_as_agents_have_them_and_given_back(tmp_path, space, given, stored):
    found = write(tmp_path / "run", [episode(actions=given)], actions=space).episode(0)
    assert (found.actions.tolist(), found.env_actions.tolist()) == (stored, given)


def test_parts_and_infos_may_come_by_step_or_by_name(tmp_path):
    space = spaces.Dict(at=spaces.Tuple([spaces.Discrete(4), VECTORS]))
    vectors = episode()["observations"]
    by_name = episode(
        observations={"at": (np.arange(4), vectors)}, infos={"goal": {"far": [9, 3, np.nan, 1]}}
    )
    by_step = episode(
        observations=[{"at": pair} for pair in enumerate(vectors)],
        infos=[{"goal": {"far": 3}}, {}, {"goal": {"far": 1}}],
    )
    for found in write(tmp_path / "run", [by_name, by_step], space).episodes():
        np.testing.assert_equal(found.env_observations(), {"at": (np.arange(4), vectors)})
        np.testing.assert_equal(found.fields["info/goal.far"], [3, np.nan, 1])


def test_an_environment_gives_the_spaces_and_is_recorded(tmp_path):
    steps = episode(observations=np.zeros((4, 4)))
    env = gymnasium.make("CartPole-v1", sutton_barto_reward=True, render_mode="rgb_array")
    for name, given, kwargs in (("a", "CartPole-v1", {}), ("b", env, {"sutton_barto_reward": True})):
        recorded = write_run(tmp_path / name, [steps], given).config["env"]
        assert (recorded["id"], recorded["kwargs"]) == ("CartPole-v1", kwargs)
    with pytest.raises(UsageError, match="Give the episodes' env, or else"):
        write_run(tmp_path / "c", [steps])


MASKS = {"legal": [[1, 1], [1, 1], [0, 1], [0, 0]]}


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"observations": np.zeros((3, 2))}, "3 actions and 3 observations. It needs 4"),
        ({"observations": np.zeros((4, 3))}, r"at step 0 an observation of shape \(3,\)"),
        ({"observations": [[0, 0], [0, 0], [0, np.nan], [0, 0]]}, "at step 2 a NaN or infinite observation"),
        ({"actions": [1, 2, 1]}, r"the action 2 at step 1, outside Discrete\(2\)"),
        ({"actions": [1, 0, 0.5]}, "the action 0.5 at step 2"),
        ({"actions": [[1, 0]] * 3}, r"actions of shape \(2,\)"),
        ({"actions": ["up"] * 3}, "the actions .*, which are no array of numbers"),
        ({"actions": []}, "no step"),
        ({"actions": [1, 0, 0]}, "the action 0 at step 2, which its mask forbids"),
        (
            {"infos": {"legal": [[0, 1], [0, 0], [0, 1], [0, 1]]}},
            "at step 1 an action mask that is all false",
        ),
        ({"infos": {"legal": MASKS["legal"][:3]}}, "at step 0 no action mask"),
        ({"rewards": [0, np.inf, 0]}, "at step 1 a NaN or infinite reward"),
        ({"rewards": [0, 1]}, "3 actions, but 2 rewards"),
        ({"terminations": True}, "True for its terminations, where it needs an entry for each step"),
        ({"terminations": None}, "no 'terminations'"),
        ({"truncations": [True, False, False]}, "an ending at step 0, though it goes on until step 2"),
        ({"truncated": [False] * 3}, "the unknown key 'truncated'. Did you mean 'truncations'"),
        ({"seed": -1}, "the seed -1"),
        ({"seed": 1, "options": 5}, "the options 5"),
        ({"infos": {"legal": MASKS["legal"][:2]}}, "at step 0 no action mask"),
    ],
)
def test_a_bad_episode_is_named_and_leaves_nothing(tmp_path, changes, cause):
    episodes = [episode(infos=MASKS), episode(infos=MASKS) | changes]
    with pytest.raises(UsageError, match=f"Episode 1 of .* has {cause}"):
        write(tmp_path / "run", episodes, env={"action_mask": "legal"}, player={"shard_steps": 1})
    assert not list(tmp_path.iterdir())


def test_what_is_changed_or_left_out_is_noted(tmp_path, caplog):
    odd = episode(actions=[[0], [3], [-1]], terminations=[False] * 3, seed=2**64, infos={"pose": np.eye(4)})
    found = write(tmp_path / "a", [odd, odd], actions=spaces.Box(-2, 2, (1,))).episode(0)
    write(tmp_path / "b", [episode(infos=MASKS)])

    assert (found.env_actions.tolist(), found.ending, found.seed) == ([[0], [2], [-1]], "truncated", None)
    for note in (
        "are clipped",
        "counts as truncated",
        "no seed",
        "left out: 'pose'",
        "env.action_mask=legal",
    ):
        assert caplog.text.count(note) == 1


def test_only_a_new_or_empty_folder_becomes_a_run(tmp_path):
    (tmp_path / "run").mkdir()
    with pytest.raises(UsageError, match="has no episode"):
        write(tmp_path / "run", [])
    with pytest.raises(UsageError, match="and not lr"):
        write(tmp_path / "run", [episode()], lr=1)
    write(tmp_path / "run", [episode()])
    for folder, cause in ((tmp_path / "run", "is a run already"), (tmp_path, "is not empty")):
        with pytest.raises(UsageError, match=cause):
            write(folder, [episode()])


def test_the_manuals_example_gives_episodes_that_re_simulate(command):
    exec((ROOT / "docs/offline.md").read_text().split("```python")[1].partition("```")[0], {})
    assert "re-simulates exactly" in command("replay", "runs/by-hand", "best", "--verify")


def test_best_keeps_a_share_of_what_the_filters_leave(tmp_path, command):
    run = write(tmp_path / "run", [episode(rewards=[number % 15, 0, 0]) for number in range(30)])

    assert [e.id for e in run.episodes(best=0.1)] == [13, 14, 29]
    assert [e.id for e in run.episodes(best=0.25, max_score=4, sort="score", limit=2)] == [3, 4]
    assert len(command("episodes", "run", "--best=0.1", "--csv").splitlines()) == 1 + 3


def test_lost_lives_and_masks_of_unequal_parts_are_read_from_infos(tmp_path):
    masks = [([1, 0], [0, 1, 1])] * 4
    infos = {"lives": [3, 3, 2, 2], "life_lost": [False, False, True], "legal": masks}
    given = episode(actions=[[0, 1], [0, 2], [0, 1]], infos=infos)
    run = write(tmp_path / "run", [given], actions=spaces.MultiDiscrete([2, 3]), env={"action_mask": "legal"})

    assert run.episode(0).fields["life_lost"].tolist() == [False, True, True]
    assert run.episode(0).fields["action_mask"].tolist() == [[False, True, True, False, False, False]] * 3


def test_an_info_with_too_few_entries_is_named(tmp_path, caplog):
    run = write(tmp_path / "run", [episode(infos={"speed": [1, 2, 3]}), episode(infos={"speed": [1, 2]})])

    assert "episode 1 is the first with the info 'speed', but no entry for each step" in caplog.text
    assert np.isnan(run.episode(1).fields["info/speed"]).all()


def test_a_space_that_cannot_be_stored_points_to_the_arguments(tmp_path):
    with pytest.raises(UsageError, match=r"a bounded Box.*give rbi.write_run other spaces"):
        write(tmp_path / "run", [episode()], actions=spaces.Box(-np.inf, np.inf, (1,)))
