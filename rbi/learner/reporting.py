"""The learner's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from rbi.store.evaluations import Evaluation
from rbi.store.metrics import MetricsLog
from rbi.store.run import Run

_FRAME_SECONDS = 60


class Reporter:
    def __init__(self, run: Run, lease: int) -> None:
        self.latest: dict[str, float] = {}
        self._lines = MetricsLog(run, f"learner-{lease}")
        self._events = SummaryWriter(run.metrics, flush_secs=10, filename_suffix=f".{lease}")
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

    def note_loss(self, loss: float) -> None:
        self._losses.append(loss)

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
            | {f"{name}_mean": mean for name, mean in evaluation.variant_means.items()}
        )
        metrics = {f"eval/{name}": value for name, value in values.items()}
        self._write(evaluation.env_steps, evaluation.updates, {"seconds": seconds, **metrics})

    def report_frame(self, env_steps: int, frame: np.ndarray) -> None:
        if time.monotonic() - self._frame_at >= _FRAME_SECONDS:
            self._frame_at = time.monotonic()
            with contextlib.suppress(OSError):
                self._events.add_image("frame", frame, env_steps, dataformats="HWC")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._events.close()

    def _write(self, env_steps: int, updates: int, metrics: Mapping[str, float]) -> None:
        self._lines.append([{"env_steps": env_steps, "updates": updates, **metrics}])
        with contextlib.suppress(OSError):  # The JSON lines have warned of the disk.
            for name, value in metrics.items():
                self._events.add_scalar(name, value, env_steps)
