"""Gymnasium's normalisers are carried, and other wrappers with state are named."""

import json
import warnings

import numpy as np
import pytest
import torch

import rbi
from rbi.agents.interface import build_agent
from rbi.envs.camera import make_camera
from rbi.envs.single import make_env
from rbi.launch.prepare import check_new_run, create_run, load_settings
from rbi.rl.rewards import clip_rewards
from rbi.spaces.wrapper_state import UNTOUCHED, Scaling
from tests.support.wrapped import LENGTH, PAY, Price, normalised_price

OWN = "tests.support.wrapped:"
OBSERVATION, REWARD = "gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"
STACK = {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}}
SMALL = ["gamma=0.5", "replay.min_steps=200", "player.envs=4", "eval.from_steps=1000000", "stop.score=null"]


def settings_of(env="Price", wrappers=(), *more, preset="apex-cartpole"):
    named = [OWN + each if isinstance(each, str) and ":" not in each else each for each in wrappers]
    return load_settings(preset, [f"env.id={OWN}{env}", f"env.wrappers={json.dumps(named)}", *more])


def said(caplog):
    return [record.message for record in caplog.records if record.name == "rbi.envs.wrapper_warnings"]


def first_steps(settings, state):
    """Observations and rewards under action 1."""
    env = make_env(settings.env, state)
    steps = [env.reset(seed=seed) and env.step(1) for seed in range(10)]
    return sorted({float(np.ravel(step[0])[0]) for step in steps}), sorted({step[1] for step in steps})


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        ("Price", [OBSERVATION, REWARD]),
        ("Price", ["normalised", STACK, "Tally"]),
        ("normalised_price", [OBSERVATION]),
        ("NormalisedPrice-v0", []),
        ("Holder", []),
    ],
)
def test_normalisers_and_their_clips_let_raw_values_through_wherever_they_stand(
    tmp_path, caplog, env, wrappers
):
    settings = settings_of(env, wrappers)
    state = check_new_run(tmp_path, settings).wrapper_state

    assert first_steps(settings, state) == ([80, 120], [0, PAY])
    assert make_env(settings.env, state).observation_space.high.min() >= 120
    assert [line.split()[5].strip(",:") for line in said(caplog)] == [
        "NormalizeObservation",
        "NormalizeReward",
    ]


def test_training_rewards_are_scaled_and_clipped_as_the_wrappers_would(tmp_path):
    settings = settings_of("normalised_price", [], "reward_clip=[-1,100]", "reward_scale=3")
    agent = build_agent(settings, check_new_run(tmp_path, settings))

    # Random play earns 0 or 1000, so the deviation is 500. The wrapper clips at 10, and the setting at -1.
    rewards = clip_rewards(np.array([-1000, 0, 1000, 1e6]), agent.settings)
    assert rewards == pytest.approx(3 * np.array([-1, 0, 2, 10]), rel=0.01)


def test_ddpg_divides_rewards_by_their_spread_only_once(tmp_path):
    settings = load_settings("ddpg-pendulum", [f"env.wrappers=[{REWARD}]"])
    agent = build_agent(settings, check_new_run(tmp_path, settings))
    rewards = np.float32([-8, 0])
    agent.absorb(agent.summarise({"reward": rewards}, np.ones(2, bool)))

    assert agent.settings.reward_scale < 0.1
    assert clip_rewards(rewards, agent.settings) / agent.rewards.spread.item() == pytest.approx([-2, 0])


@pytest.mark.parametrize("preset", ["ddpg-pendulum", "iql-pendulum"])
@pytest.mark.parametrize("gain", [100, 0.01])
def test_the_spread_is_that_of_the_rewards_as_scaled_and_then_clipped(tmp_path, preset, gain):
    spaces = check_new_run(tmp_path, load_settings("ddpg-pendulum", []))
    state = spaces.wrapper_state.model_copy(update={"reward_scaling": Scaling(gain=gain, low=-10, high=10)})
    settings = load_settings(preset, ["reward_clip=[-7, 7]"])
    agent = build_agent(settings, spaces.model_copy(update={"wrapper_state": state}))
    agent.absorb(agent.summarise({"reward": np.float32([1, -1, 50, -50]) / gain}, np.ones(4, bool)))

    assert agent.reward_unit.item() == pytest.approx(5)  # Of 1, -1, 7 and -7.


def test_an_outer_gain_scales_an_inner_clip():
    both = Scaling(gain=2, low=-1).then(Scaling(gain=3, low=-5, high=7))

    assert both == Scaling(gain=6, low=-3, high=7)


def test_clip_action_keeps_the_bounds_within_it(tmp_path):
    settings = load_settings("ddpg-pendulum", [f"env.wrappers=[{OWN}normalised]"])
    spaces = check_new_run(tmp_path, settings)

    assert (spaces.action_low, spaces.action_high) == ((-2,), (2,))
    assert spaces.wrapper_state.observation.bypassed


@pytest.mark.parametrize(("outer", "size"), [("squashed", np.tanh(1)), ("PaysForObservation", 1)])
def test_a_normaliser_that_another_wrapper_relies_on_is_frozen(tmp_path, outer, size):
    settings = settings_of("Price", [OBSERVATION, outer])
    observations, _ = first_steps(settings, check_new_run(tmp_path, settings).wrapper_state)

    assert observations == pytest.approx([-size, size], abs=0.1)  # The prices lie one deviation out.


def test_scores_that_cannot_be_raw_are_said_to_be_so(tmp_path, caplog):
    settings = settings_of("Price", [REWARD, "signed"])

    assert first_steps(settings, check_new_run(tmp_path, settings).wrapper_state)[1] == [0, 1]
    assert "scores are not in raw reward" in caplog.text


def test_a_normaliser_that_cannot_be_measured_keeps_running_and_is_named(tmp_path, caplog):
    spaces = check_new_run(tmp_path, settings_of("Price", ["Crashing", OBSERVATION]))

    assert spaces.wrapper_state == UNTOUCHED
    assert "does not keep the statistics of NormalizeObservation" in caplog.text
    assert "cannot tell whether Crashing keeps state" in caplog.text


def test_a_wrapper_that_only_watches_still_does_so_and_films_what_the_run_saw(tmp_path):
    settings = settings_of("Shown", [OBSERVATION, "ShowsObservation"])
    camera = make_camera(settings.env, check_new_run(tmp_path, settings))

    assert {camera.reset(seed).max() for seed in range(10)} == {80, 120}


@pytest.mark.parametrize(
    ("env", "wrappers", "names"),
    [
        ("Price", ["Tally", "RunningCentre", "Smoothed", "VisitBonus"], ("RunningCentre", "VisitBonus")),
        ("Price", ["Tally", "FadingHelp"], ("FadingHelp",)),
        ("Price", ["Curriculum", "Tally"], ("Curriculum",)),
        ("Price", ["running_peak"], ("TransformReward",)),
        ("Unrepeatable", ["RunningCentre"], ("RunningCentre",)),
        ("Unrepeatable", ["Tally", "Smoothed"], ()),
        ("Price", ["Noisy", "Smoothed", "Tally", STACK, "gymnasium.wrappers:RecordEpisodeStatistics"], ()),
    ],
)
def test_only_wrappers_that_act_on_earlier_episodes_are_named(tmp_path, caplog, env, wrappers, names):
    spaces = check_new_run(tmp_path, settings_of(env, wrappers))

    assert spaces.wrapper_state.not_carried == names
    assert [line.split()[2] for line in said(caplog)] == list(names)


def test_a_run_that_takes_data_takes_its_scaling_too(tmp_path):
    words = [f"env.id={OWN}Unrepeatable", f"env.wrappers=[{OBSERVATION}, {OWN}squashed]", *SMALL]
    source = create_run(tmp_path / "source", load_settings("apex-cartpole", words))
    rbi.train(run=source.path, overrides={"stop.env_steps": 100}, serial=True, verbose=False)

    settings = load_settings("apex-cartpole", [*words, f"offline.runs=[{source.path}]", "stop.updates=1"])
    assert check_new_run(tmp_path / "new", settings).wrapper_state == source.spaces.wrapper_state


def test_a_run_from_before_they_were_carried_keeps_its_running_normalisers(tmp_path, command, caplog):
    run = create_run(tmp_path / "run", settings_of("Price", [OBSERVATION], *SMALL))
    manifest = json.loads(run.manifest_file.read_text())
    del manifest["spaces"]["wrapper_state"]
    run.manifest_file.write_text(json.dumps(manifest))

    stored = rbi.train(run=run.path, overrides={"stop.env_steps": 100}, serial=True, verbose=False)

    assert "does not keep the statistics of NormalizeObservation" in caplog.text
    assert all(abs(episode.observations[0][0]) < 10 for episode in stored.episodes())


def score_of(policy, env, seed):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    score = 0
    for _ in range(LENGTH):
        observation, reward, *_ = env.step(policy(observation))
        score += reward
    return score


@pytest.mark.parametrize(
    "how",
    [
        pytest.param(["--serial"], id="serial"),
        pytest.param(["--serial", "input_scaling=bounds"], id="fixed-statistics"),
        pytest.param(["--players", "2"], id="players", marks=pytest.mark.long),
    ],
)
def test_a_normalised_run_resumes_and_is_right_in_every_use(tmp_path, command, how):
    train = ["train", "apex-cartpole", "--run", "run", f"env.id={OWN}normalised_price", *SMALL, *how]
    command(*train, "stop.updates=100")
    command(*train, "stop.updates=200")
    run = rbi.open_run(tmp_path / "run")
    first_seen = {float(episode.observations[0][0]) for episode in run.episodes()}
    is_fixed = "input_scaling=bounds" in how
    assert sorted(first_seen) == pytest.approx([-1, 1] if is_fixed else [80, 120], abs=0.1)

    evaluation = json.loads(command("eval", "run", "--weights", "latest", "--seed", 0, "--json"))
    assert evaluation["mean"] == pytest.approx(LENGTH * PAY, rel=0.05)

    *_, last = episodes = list(run.episodes())
    assert {episode.score for episode in episodes} <= {PAY * paid for paid in range(LENGTH + 1)}
    paid = next(episode for episode in episodes if episode.rewards[-1])
    assert paid.returns[-1] == pytest.approx(2, rel=0.01)  # In deviations of the reward.
    command("replay", "run", last.id, "--verify")

    policy = rbi.load_policy(run, "latest", seed=0)
    idle = normalised_price()  # It has statistics of its own, but the policy sees none of its observations.
    idle.reset()
    idle.step(0)
    with warnings.catch_warnings(action="error"):
        for env in (policy.make_env(), Price()):
            assert [score_of(policy, env, seed) for seed in range(4)] == [LENGTH * PAY] * 4
    with pytest.warns(UserWarning, match="NormalizeObservation with statistics of its own"):
        score_of(rbi.load_policy(run, "latest"), normalised_price(), 0)

    command("export", "run", "--policy", "policy.pt2", "--weights", "latest")
    exported = torch.export.load(tmp_path / "policy.pt2").module()
    prices = torch.tensor([[[80.0]], [[120.0]]])
    probabilities, _ = exported(prices, torch.tensor([-1, -1]), torch.zeros(2), torch.zeros(2, 0))
    assert probabilities.argmax(1).tolist() == [0, 1]

    command("demo", "run", "--weights", "latest", "--out", "demo")
    assert rbi.open_run(tmp_path / "demo").config["reward_scale"] == 1
