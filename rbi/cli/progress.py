"""What long commands show while they work, and when they end."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from rbi.cli.output import live_text, plain
from rbi.machine.interval import Interval
from rbi.store.evaluations import Evaluation
from rbi.store.progress import read_progress, shown_state
from rbi.store.run import Run
from rbi.store.shard import INFO_PREFIX

_REFRESH_SECONDS = 0.5


class TrainingDisplay:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._refresh = Interval(_REFRESH_SECONDS)

    def tick(self, run: Run) -> None:
        if self._refresh.has_passed():
            progress = read_progress(run)
            words = [shown_state(progress.state, progress.reason), plain(progress.reason)]
            state = "" if progress.is_stalled else ": ".join(filter(None, words))
            minutes, seconds = divmod(int(progress.seconds), 60)
            self._show(f"{minutes}:{seconds:02}  {state}\n{plain(progress.log_line)}")


@contextlib.contextmanager
def shard_progress(verb: str) -> Iterator[Callable[[tuple[int, int]], None]]:
    """Yield a function that shows how many shards of how many are done, once that has proved to be slow."""
    refresh = Interval(_REFRESH_SECONDS)
    with contextlib.ExitStack() as stack:
        display = functools.cache(lambda: stack.enter_context(live_text()))

        def show(done: tuple[int, int]) -> None:
            if refresh.has_passed():
                shards, total = done
                display()(f"{verb}: {shards:,} of {total:,} shards ({100 * shards // total}%)")

        yield show


def describe_evaluation(evaluation: Evaluation) -> str:
    sticky = f", sticky actions {evaluation.sticky_actions:g}" if evaluation.sticky_actions else ""
    chosen = "".join(f", {plain(name)} {value:g}" for name, value in evaluation.shown_choices.items())
    failed = f", after {evaluation.failed_games} failed games" * bool(evaluation.failed_games)
    info = "".join(f"{_describe_info(evaluation, key)}, " for key in evaluation.info)
    return (
        f"mean {evaluation.mean:.5g} over {len(evaluation.scores)} games (std {evaluation.std:.3g}, "
        f"min {evaluation.min:g}, max {evaluation.max:g}{sticky}), "
        f"{info}weights {evaluation.weights_version}{chosen}{failed}"
    )


def _describe_info(evaluation: Evaluation, key: str) -> str:
    games = evaluation.info_games.get(key, len(evaluation.scores))
    partial = f" (over the {games} that had it)" * (games < len(evaluation.scores))
    return f"{INFO_PREFIX}{plain(key)} {evaluation.info[key]:.5g}{partial}"
