"""How the comparison at equal time counts games and scores."""

import runpy

import gymnasium
import numpy as np

from tests.support.processes import ROOT


class ThreeLives(gymnasium.Env):
    """Each of its 12 frames pays 5, and a life lasts four."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **options):
        self.frames = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.frames += 1
        return np.zeros(1, np.float32), 5.0, self.frames == 12, False, {}


class ClippedLives(gymnasium.Wrapper):
    """As the peers see a game: rewards are clipped, and each life is an episode."""

    over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (np.zeros(1, np.float32), {})

    def step(self, action):
        observation, _, self.over, truncated, info = self.env.step(action)
        return observation, 1.0, self.unwrapped.frames % 4 == 0, truncated, info


def test_a_peer_is_scored_on_whole_unclipped_games_and_its_evaluations_are_not_training():
    racing = runpy.run_path(str(ROOT / "benchmarks/peers/racing.py"))
    games = racing["WholeGames"]
    envs = [ClippedLives(games(ThreeLives())) for _ in range(2)]
    envs[0].reset()
    for _ in range(12):
        envs[0].step(0)

    assert racing["mean_score"](envs, lambda frames: np.zeros(len(frames))) == 60
    assert games.training_games == [(3, 60)]


def test_the_training_score_is_of_the_games_that_ended_in_the_last_quarter(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    outcome = runpy.run_path(str(ROOT / "benchmarks/equal_time.py"))["outcome"]
    games = [(10, 1000), (75, 1000), (76, 4), (100, 9)]

    assert outcome(15, 100, games, 7)["training"] == 6.5
    assert outcome(15, 200, games, 7)["training"] is None
