"""What `rbi train` shows while it works, and when it ends."""

import logging
import sys
import time
from collections.abc import Callable

from rbi.cli.output import plain
from rbi.store.evaluations import Evaluation
from rbi.store.progress import Progress, read_progress
from rbi.store.run import Run

log = logging.getLogger(__name__)

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 15


class TrainingDisplay:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._on_terminal = sys.stderr.isatty()
        self._shown_at = time.monotonic()

    def tick(self, run: Run) -> None:
        if time.monotonic() - self._shown_at < (_TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS):
            return
        self._shown_at = time.monotonic()
        progress = read_progress(run)
        if self._on_terminal:
            state = ": ".join(filter(None, [progress.state, plain(progress.reason)]))
            minutes, seconds = divmod(int(progress.seconds), 60)
            self._show(f"{minutes}:{seconds:02}  {state}\n{progress_line(progress)}")
        else:
            log.info("%s", progress_line(progress))


def progress_line(progress: Progress) -> str:
    parts = [f"steps {progress.env_steps:,}", f"updates {progress.updates:,}"]
    formats = {"score": "score {:.4g}", "loss": "loss {:.3g}", "steps_per_second": "{:,.0f} steps/s"}
    parts += [
        text.format(progress.metrics[name]) for name, text in formats.items() if name in progress.metrics
    ]
    if progress.latest_evaluation:
        parts.append(f"eval {progress.latest_evaluation.mean:.4g}")
    return "  ".join(parts)


def describe_evaluation(evaluation: Evaluation) -> str:
    sticky = f", sticky actions {evaluation.sticky_actions:g}" if evaluation.sticky_actions else ""
    chosen = "".join(f", {plain(name)} {value:g}" for name, value in evaluation.choices.items())
    failed = f", after {evaluation.failed_games} failed games" * bool(evaluation.failed_games)
    return (
        f"mean {evaluation.mean:.5g} over {len(evaluation.scores)} games (std {evaluation.std:.3g}, "
        f"min {evaluation.min:g}, max {evaluation.max:g}{sticky}), "
        f"weights {evaluation.weights_version}{chosen}{failed}"
    )
