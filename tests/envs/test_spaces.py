"""Every kind of space, from the environment through the files to a loss."""

import gymnasium
import numpy as np
import pytest
import torch

import rbi
from rbi.config.settings import EnvSettings
from rbi.config.sources import read_overrides
from rbi.envs.gym import GymEnv
from rbi.envs.make import make_envs, probe_spaces
from rbi.errors import UsageError
from rbi.machine.shutdown import Shutdown
from rbi.nn.inputs import unpack
from rbi.player.loop import Player
from rbi.rerun.simulation import Simulation
from rbi.store.shard_file import read_shard
from tests.support.agents import tiny_rig
from tests.support.own import OBSERVATIONS, OWN, SHOWN
from tests.support.presets import CONTINUOUS_ONLY

ONE = np.array([0])
SUPPORTED = [name for name in OBSERVATIONS if name not in ("text", "sequence", "empty", "huge")]


def sampled_rig(folder, agent, observations, *more):
    kwargs = f"{{observations: {observations}, actions: {'box' if agent in CONTINUOUS_ONLY else 'discrete'}}}"
    small = ["network.channels=[2, 2, 8]", "batch_size=4", "store.strip_frames=3", "env.frame_stack=2"]
    return tiny_rig(folder, agent, f"env.id={OWN}:Sampled", f"env.kwargs={kwargs}", *small, *more, shards=2)


def expected_parts(space, value, name=""):
    """What a person would expect of each part: images as height, width and channels, and the rest flat."""
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for key in space.keys() if isinstance(value, dict) else range(len(space)):
            yield from expected_parts(space[key], value[key], f"{name}.{key}".lstrip("."))
    elif space is OBSERVATIONS["channels first"]:
        yield name, value.transpose(1, 2, 0)
    elif len(space.shape) == 3 or space.dtype == np.uint8:
        yield name, np.atleast_3d(value)
    else:
        yield name, gymnasium.spaces.flatten(space, value).astype(np.float32)


@pytest.mark.parametrize("name", SUPPORTED)
def test_observations_are_stored_without_loss_and_reach_the_batch(tmp_path, name):
    rig = sampled_rig(tmp_path, "apex", name)
    episodes = rbi.open_run(rig.run.path).episodes(unfinished=True)
    for episode in episodes:
        for stored, shown in zip(episode.observations, SHOWN[episode.seed], strict=True):
            for part, expected in expected_parts(OBSERVATIONS[name], shown):
                np.testing.assert_array_equal(stored[part] if part else stored, expected, strict=True)

    known = {row.tobytes() for episode in episodes for row in episode.observations.packed(slice(None))}
    assert {row.numpy().tobytes() for row in rig.batch().observations.flatten(0, 1)} <= known
    shard = read_shard(rig.run.trajectories / "0/0.npz")
    assert bool(shard.strips) == (name not in ("float image", "discrete", "vectors"))
    assert Simulation(rig.run, episodes[0]).first_difference() is None


@pytest.mark.parametrize(
    ("agent", "name"),
    [("r2d2", name) for name in SUPPORTED]
    + [(agent, "mixed") for agent in ("apex", "rainbow", "rbi", "rbi_rnn", "ppo", "agent57")]
    + [(agent, name) for agent in CONTINUOUS_ONLY for name in ("mixed", "colour", "vectors")],
)
def test_every_part_of_the_observation_counts_in_the_loss(tmp_path, agent, name):
    rig = sampled_rig(tmp_path, agent, name, *["length=4"] * (agent == "ppo"), "network.normalise=true")
    batch, spaces = rig.batch(), rig.run.spaces
    weights = {key: value.clone() for key, value in rig.agent.networks.state_dict().items()}

    def loss():
        torch.manual_seed(0)
        rig.agent.networks.load_state_dict(weights)
        return rig.agent.trainer().update(batch, 0, True).loss.item()

    losses = [loss()]
    for view in rig.replay.storage.layout.packing.views(batch.observations.numpy()):
        view[:] = view[:, ::-1].copy()
        losses.append(loss())
    assert len(set(losses)) == len(spaces.parts) + 1 and np.isfinite(losses).all()
    assert sum(parameter.numel() for parameter in rig.agent.networks.parameters()) < 1e6


def test_torch_and_numpy_agree_on_the_parts(tmp_path):
    rig = sampled_rig(tmp_path, "apex", "mixed")
    stored = rbi.open_run(rig.run.path)
    episode = stored.episodes()[0]
    parts = unpack(torch.from_numpy(episode.observations.packed(slice(0, 3))), rig.run.spaces)
    window = stored.windows(2)[0]["observation"]
    assert set(parts) == set(window) == {"front", "depth", "heat", "arm.0", "arm.1"}
    for name, part in parts.items():
        assert part.tolist() == window[name].tolist() == episode.observations[name][:3].tolist()
    frame = episode.observations.frames(0)
    assert frame.shape == (37, 7 + 39, 3)
    assert frame[:5, :7, 2].tolist() == episode.observations[0]["depth"][..., 0].tolist()


def envs_of(**settings):
    envs = make_envs(EnvSettings(id=f"{OWN}:Sampled", **settings), 1, training=True)
    envs.reset(ONE, [0])
    return envs


def test_discrete_actions_count_from_the_spaces_start():
    assert [envs_of().step(ONE, ONE + action).reward[0] for action in range(3)] == [5, 6, 7]
    assert probe_spaces(EnvSettings(id=f"{OWN}:Sampled")).action_names == ("5", "6", "7")


@pytest.mark.parametrize(("action", "total"), [([-1, -1], 0 - 4), ([1, 1], 10 - 2), ([0.5, 0], 7.5 - 3)])
def test_continuous_actions_map_onto_the_bounds(action, total):
    assert envs_of(kwargs={"actions": "box"}).step(ONE, np.array([action], np.float32)).reward[0] == total


def test_a_repeated_action_sums_its_rewards_and_stops_at_the_end():
    envs = envs_of(action_repeat=4)
    outcomes = [envs.step(ONE, ONE) for _ in range(2)]
    assert [(each.reward[0], each.terminated[0]) for each in outcomes] == [(20, False), (10, True)]


def test_wrappers_apply_from_the_inside_out():
    wrappers = [
        {"id": f"{OWN}:scaled", "kwargs": {"by": 3}},
        {"gymnasium.wrappers.ClipReward": {"max_reward": 12}},
        "gymnasium.wrappers:RecordEpisodeStatistics",
    ]
    assert envs_of(wrappers=wrappers).step(ONE, ONE).reward[0] == 12
    assert envs_of(wrappers=wrappers[::-1]).step(ONE, ONE).reward[0] == 15


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observations": "text"}, r"observation space Text\(1, 5"),
        ({"observations": "sequence"}, r"observation space Sequence\(.* under 'others'"),
        ({"observations": "empty"}, r"observation space Dict\(\)"),
        ({"observations": "huge"}, "1 to 65,536 values, not 10,000,000"),
        ({"actions": "unbounded"}, r"action space Box\(-inf, inf.*a bounded Box"),
        ({"actions": "several"}, "action space Tuple"),
    ],
)
def test_an_unsupported_space_is_named(kwargs, message):
    with pytest.raises(UsageError, match=message) as caught:
        probe_spaces(EnvSettings(id=f"{OWN}:Sampled", kwargs=kwargs))
    assert len(str(caught.value)) < 250


@pytest.mark.parametrize(
    ("shown", "message"),
    [
        (np.zeros((41, 37, 3), np.uint8), r"shape \(41, 37, 3\)"),
        (np.full((37, 41, 3), 0.5), "uint8 cannot hold"),
    ],
)
def test_an_image_that_would_be_stored_wrongly_is_refused(shown, message):
    translator = GymEnv(EnvSettings(id=f"{OWN}:Sampled", kwargs={"observations": "colour"})).translator
    with pytest.raises(ValueError, match=message):
        translator.observation(shown)


def test_arguments_arrive_as_their_takers_expect():
    resize = {"gymnasium.wrappers:ResizeObservation": {"shape": [8, 9]}}
    settings = EnvSettings(
        id=f"{OWN}:greedy_factory", kwargs={"options": {"observations": "colour"}}, wrappers=[resize]
    )
    assert [probe_spaces(settings).observation_shape for _ in range(2)] == [(8, 9, 3)] * 2
    assert read_overrides(["env.kwargs={arm.mass: 2}"]) == {"env": {"kwargs": {"arm.mass": 2}}}
    with pytest.raises(UsageError, match=r"the key 1 in env\.kwargs must be text"):
        read_overrides(["env.kwargs.rewards={1: 0.5}"])


def test_a_shard_of_large_images_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("rbi.player.recorder._MOST_RAW_BYTES", 5 * 200 * 300 * 3)
    rig = sampled_rig(tmp_path, "apex", "large")
    player = Player(rig.run, rig.settings, 0, 1, 1, shutdown := Shutdown())
    player.take_turn()
    assert player.client.published_steps == 6
    shutdown.request("done")
    player.run()
