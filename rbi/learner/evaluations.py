"""Decides which snapshots the evaluator plays, and remembers the best."""

import time

from rbi.config.settings import EvalSettings
from rbi.store.evaluations import Evaluation, read_evaluation
from rbi.store.progress import Progress
from rbi.store.run import Run


class EvaluationPlan:
    def __init__(self, run: Run, settings: EvalSettings, inherited: Progress) -> None:
        self.latest = inherited.latest_evaluation
        self.best = inherited.best_evaluation
        self.requested: int | None = None
        self._run, self._settings = run, settings
        self._last_requested = 0
        self._requested_at = time.monotonic()
        self._interval = settings.every_seconds

    @property
    def kept(self) -> list[Evaluation]:
        return [evaluation for evaluation in (self.latest, self.best) if evaluation]

    @property
    def pinned_versions(self) -> set[int]:
        return {self.best.weights_version if self.best else 0, self.requested or 0}

    def request_if_due(self, version: int) -> None:
        if self.requested is None and time.monotonic() - self._requested_at >= self._interval:
            self.request(version)

    def request(self, version: int) -> None:
        if self._settings.cpu_share > 0 and version > self._last_requested:
            self.requested = self._last_requested = version
            self._requested_at = time.monotonic()

    def collect(self) -> Evaluation | None:
        """Return the answer to the request, once it is there."""
        evaluation = None if self.requested is None else read_evaluation(self._run, self.requested)
        if evaluation:
            self.requested, self.latest = None, evaluation
            if self.best is None or evaluation.mean >= self.best.mean:
                self.best = evaluation
            self._interval = max(
                self._settings.every_seconds, evaluation.cpu_seconds / self._settings.cpu_share
            )
        return evaluation
