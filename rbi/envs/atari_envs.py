"""A group of Atari games, with the frames that agents see."""

from collections.abc import Sequence

import numpy as np

from rbi.config.settings import EnvSettings
from rbi.envs.atari import INFO_READERS
from rbi.envs.atari_game import AtariGame
from rbi.envs.interface import NO_INFO, Envs, Outcome


class AtariEnvs(Envs):
    def __init__(self, rom: str, settings: EnvSettings, count: int) -> None:
        self._games = [AtariGame(rom, settings) for _ in range(count)]
        (height, width), (above, below) = settings.frame_size, settings.crop
        self._width_and_height = (width, above + height + below)
        self._rows = slice(above, above + height)
        self._lives = np.zeros(count, np.int64)
        self._info_readers = [INFO_READERS[key] for key in settings.info_keys]

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        games = [self._games[index] for index in which.tolist()]
        for game, seed in zip(games, seeds, strict=True):
            game.reset(seed)
        self._lives[which] = [game.emulator.lives() for game in games]
        return self._frames(games)

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        games = [self._games[index] for index in which.tolist()]
        rewards, over = zip(*map(AtariGame.step, games, actions.tolist()), strict=True)
        lives = np.array([game.emulator.lives() for game in games])
        life_lost = lives < self._lives[which]
        self._lives[which] = lives
        info = NO_INFO
        if self._info_readers:
            info = np.array([[read(game.emulator) for read in self._info_readers] for game in games], float)
        truncated, failed = np.zeros((2, len(games)), bool)  # `Capped` truncates.
        frames = self._frames(games)
        return Outcome(frames, np.array(rewards, float), np.array(over), truncated, life_lost, failed, info)

    def note_episode(self, env: int, number: int) -> None:
        pass

    def note_finished(self, which: np.ndarray) -> None:
        pass

    def close(self) -> None:
        pass

    def _frames(self, games: Sequence[AtariGame]) -> np.ndarray:
        import cv2  # Only where a game is played, since it is slow to import.

        frames = [
            cv2.resize(game.screen, self._width_and_height, interpolation=cv2.INTER_AREA) for game in games
        ]
        return np.stack([frame[self._rows, :, None] for frame in frames])
