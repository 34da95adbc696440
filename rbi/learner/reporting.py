"""The learner's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

import numpy as np

from rbi.learner.events import EventLog
from rbi.store.evaluations import Evaluation
from rbi.store.metrics import MetricsLog
from rbi.store.run import Run

_FRAME_SECONDS = 60
_RATE_SECONDS = 60


class Rates:
    """Steps and updates per second over the last minute, waiting included."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int, int]] = deque()

    def measure(self, env_steps: int, updates: int) -> tuple[float, float]:
        now = time.monotonic()
        self._marks.append((now, env_steps, updates))
        while len(self._marks) > 2 and now - self._marks[1][0] >= _RATE_SECONDS:
            self._marks.popleft()
        then, steps_then, updates_then = self._marks[0]
        seconds = max(now - then, 1)
        return (env_steps - steps_then) / seconds, (updates - updates_then) / seconds


class Reporter:
    def __init__(self, run: Run, lease: int) -> None:
        self.latest: dict[str, float] = {}
        self._lines = MetricsLog(run, f"learner-{lease}")
        self._events = EventLog(run, lease)
        self._spent: dict[str, float] = defaultdict(float)
        self._losses: list[float] = []
        self._since: tuple[float, int, int] | None = None
        self._frame_at = -math.inf

    @contextlib.contextmanager
    def timing(self, share: str) -> Iterator[None]:
        """Count the time spent inside towards the metric of this name."""
        began = time.monotonic()
        yield
        self._spent[share] += time.monotonic() - began

    def note_update(self, losses: list[float], load_seconds: float) -> None:
        self._spent["sample_share"] += load_seconds
        self._losses += losses

    def report(self, env_steps: int, updates: int, values: Mapping[str, float]) -> None:
        """Write the values, with the mean loss and the rates since the last report."""
        now = time.monotonic()
        metrics = {"loss": float(np.mean(self._losses)), **values}
        if self._since:
            seconds = now - self._since[0]
            metrics["steps_per_second"] = (env_steps - self._since[1]) / seconds
            metrics["updates_per_second"] = (updates - self._since[2]) / seconds
            metrics |= {share: self._spent[share] / seconds for share in ("wait_share", "sample_share")}
        self._since = (now, env_steps, updates)
        self._spent.clear()
        self._losses.clear()
        metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.latest = {name: value for name, value in metrics.items() if "/" not in name}
        self._write(env_steps, updates, metrics)

    def report_evaluation(self, evaluation: Evaluation, seconds: float) -> None:
        values = (
            evaluation.model_dump(include={"mean", "std", "min", "max", "mean_length"})
            | evaluation.diagnostics
            | evaluation.shown_choices
            | {f"{name}_mean": mean for name, mean in evaluation.variant_means.items()}
        )
        metrics = {f"eval/{name}": value for name, value in values.items()}
        self._write(evaluation.env_steps, evaluation.updates, {"seconds": seconds, **metrics})

    def report_frame(self, env_steps: int, frame: np.ndarray) -> None:
        if time.monotonic() - self._frame_at >= _FRAME_SECONDS:
            self._frame_at = time.monotonic()
            self._events.add_frame(env_steps, frame)

    def _write(self, env_steps: int, updates: int, metrics: Mapping[str, float]) -> None:
        self._lines.append([{"env_steps": env_steps, "updates": updates, **metrics}])
        self._events.add_scalars(env_steps or updates, metrics)  # Offline, there are no steps.
