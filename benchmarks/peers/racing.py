"""What the peers of benchmarks/race.py share: their arguments, game, evaluation and report."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

GAME = "RacedNoFrameskip-v4"
"""The game that the arguments name, once they are read."""
FRAME_SKIP = 4


def read_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name, kind in (
        ("minutes", float),
        ("seed", int),
        ("games", int),
        ("evaluations", int),
        ("out", Path),
    ):
        parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--game", required=True, help="as in MsPacman")
    parser.add_argument("--sticky", type=float, default=0.0)
    parser.add_argument("--score", type=float, default=math.inf, help="an evaluation that ends the race")
    parser.add_argument("--algorithm")
    parser.add_argument("--greedy", type=int, default=1, help="0: evaluations sample the policy")
    arguments = parser.parse_args()

    def make(**options: Any) -> WholeGames:
        name = f"{arguments.game}NoFrameskip-v4"
        return WholeGames(gymnasium.make(name, repeat_action_probability=arguments.sticky, **options))

    make.metadata = {"render_modes": ["rgb_array"]}  # type: ignore[attr-defined]
    gymnasium.register(GAME, entry_point=make, disable_env_checker=True)
    return arguments


class WholeGames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the true scores. The peers' wrappers clip rewards, and end an episode with each life."""

    training_frames = 0
    training_games: list[tuple[int, float]] = []  # noqa: RUF012
    """The steps of all training environments when each game ended, and its score."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.training = True
        self.scores: list[float] = []
        self._score = 0.0

    def reset(self, **options: Any) -> Any:
        self._score = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        result = _, reward, terminated, truncated, _ = self.env.step(action)
        self._score += float(reward)
        WholeGames.training_frames += self.training
        if terminated or truncated:
            self.scores.append(self._score)
            if self.training:
                self.training_games.append((self.training_frames // FRAME_SKIP, self._score))
        return result


def mean_score(envs: list[gymnasium.Env], act: Callable[[np.ndarray], np.ndarray]) -> float:
    """One whole game in each. ALE truncates it at 108,000 frames."""
    games = {env: _whole_games(env) for env in envs}
    for game in games.values():
        game.training = False
        game.scores.clear()
    playing = {env: env.reset()[0] for env in envs}
    while playing:
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], _, terminated, truncated, _ = env.step(int(action))
            if (terminated or truncated) and not games[env].scores:  # It has lost a life.
                playing[env] = env.reset()[0]
            if games[env].scores:
                del playing[env]
    return float(np.mean([game.scores[0] for game in games.values()]))


def _whole_games(env: Any) -> WholeGames:
    return env if isinstance(env, WholeGames) else _whole_games(env.env)


def report(out: Path, minutes: float, steps: int, mean: float) -> None:
    line = {"minutes": round(minutes, 2), "steps": steps, "mean": round(mean, 2)}
    with out.open("a") as file:
        print(json.dumps(line | {"training_games": WholeGames.training_games}), file=file)
