"""The commands that create, train and play."""

import shlex
from typing import Annotated

import typer

from rbi.cli import output, study
from rbi.cli.arguments import (
    Config,
    ConfigOrOwn,
    Data,
    From,
    Json,
    Overrides,
    Players,
    PythonPath,
    RunArgument,
    RunOption,
    StoredRunArgument,
    Threads,
    WarmStart,
    Weights,
    as_overrides,
    config_and_overrides,
    only_python_path,
)
from rbi.errors import UsageError


def train(
    run: RunOption,
    config: ConfigOrOwn = None,
    overrides: Overrides = None,
    players: Players = None,
    data: Data = None,
    warm_start: WarmStart = None,
    parent: From = None,
    serial: Annotated[
        bool, typer.Option("--serial", help="Take turns in one process: for debuggers, and runs that repeat.")
    ] = False,
    cores: Annotated[
        int | None, typer.Option(min=1, help="Cores to size the learner's threads for. Default: all usable.")
    ] = None,
) -> None:
    """Train on this machine. Resumes if RUN exists.

    Example: rbi train r2d2-cartpole --run runs/cartpole seed=1 stop.minutes=5
    """
    from rbi.cli.progress import TrainingDisplay, describe_evaluation
    from rbi.inspect.status import read_status
    from rbi.launch import local, prepare
    from rbi.store.progress import REACHED_STOP

    config, overrides = config_and_overrides(config, overrides)
    settings = prepare.settings_for(run, config, as_overrides(overrides, data, warm_start, players, parent))
    if serial:
        from rbi.launch.serial import train as train_serially

        status = read_status(train_serially(run, settings))
    else:
        with output.live_text() as show:
            status = read_status(local.train(run, settings, TrainingDisplay(show).tick, cores))
    effort = f"{status.env_steps:,} steps, {status.updates:,} updates and {status.minutes:.1f} minutes"
    if status.stop_reason is None:
        print(f"Interrupted after {effort}. The same command goes on from here.")
    else:
        ended = "Finished" if REACHED_STOP in status.stop_reason else "Stopped"
        print(f"{ended} after {effort}: {output.plain(status.stop_reason)}.")
    if status.best_evaluation:
        print(f"Best evaluation: {describe_evaluation(status.best_evaluation)}.")


def init(
    config: Config,
    run: RunOption,
    overrides: Overrides = None,
    players: Players = None,
    data: Data = None,
    warm_start: WarmStart = None,
    parent: From = None,
) -> None:
    """Create a run folder, and start nothing.

    Example: rbi init r2d2-atari --run runs/seaquest env.id=ALE/Seaquest-v5 --players 16
    """
    from rbi.launch import prepare
    from rbi.store.run import Run

    settings = prepare.settings_for(run, config, as_overrides(overrides, data, warm_start, players, parent))
    if Run.exists(run):
        stored = prepare.stored_settings(prepare.open_to_resume(run, settings))
        if stored != settings:
            raise UsageError(
                f"{run} is already a run. `rbi learn RUN KEY=VALUE` changes its stops and devices."
            )
        print(f"{run} is already this run.")
        return
    prepare.create_run(run, settings)
    folder = shlex.quote(str(run))
    print(f"Created {run}. Start one `rbi learn {folder}`, and `rbi play {folder}` for each player.")


def learn(
    run: RunArgument,
    overrides: Overrides = None,
    threads: Threads = None,
    data: Data = None,
    warm_start: WarmStart = None,
    player_cores: Annotated[
        int, typer.Option(min=0, help="Further cores, which it may use while the players wait for it.")
    ] = 0,
) -> None:
    """Run the learner job. It resumes from the newest checkpoint.

    For several GPUs or nodes, start it with torchrun: torchrun --nproc-per-node 2 -m rbi learn RUN

    Example: rbi learn runs/seaquest stop.minutes=600
    """
    from rbi.launch import jobs

    jobs.learn(run, as_overrides(overrides, data, warm_start), threads, player_cores)


def play(
    run: RunArgument,
    overrides: PythonPath = None,
    index: Annotated[
        int | None, typer.Option(min=0, help="This player's place. Default: Slurm's, or 0.")
    ] = None,
    of: Annotated[
        int | None, typer.Option(min=1, help="Players in all. Default: Slurm's, or the run's.")
    ] = None,
    threads: Threads = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Start this many, from --index on, and restart any that dies.")
    ] = None,
) -> None:
    """Run one player job. It may start before the learner.

    Example: rbi play runs/seaquest --index 3 --of 16
    """
    from rbi.launch import jobs

    if count is None:
        jobs.play(run, index, of, threads, only_python_path(overrides))
    else:
        jobs.play_many(run, index, count, of, threads, only_python_path(overrides))


def stop(run: RunArgument) -> None:
    """Have every job save and end, or leave Slurm's queue. RUN may be a study.

    Example: rbi stop runs/seaquest
    """
    from rbi.slurm.queue import cancel_waiting
    from rbi.store.run import STOPPED_BY_USER, Run
    from rbi.store.study import Study

    if Study.exists(run):
        study.stop_all(run)
        return
    opened = Run.open(run)
    opened.request_stop(STOPPED_BY_USER)
    if cancelled := cancel_waiting(opened):
        print(f"Cancelled {cancelled} queued Slurm job{'s' * (cancelled > 1)}.")
    print(f"Asked the jobs of {run} to save and end. `rbi status` shows when they have.")


def evaluate(
    run: StoredRunArgument,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="env.* keys to play a variant, or python_path."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, help="Games to play. Default: eval.episodes.")
    ] = None,
    weights: Weights = "best",
    seed: Annotated[
        int | None, typer.Option(min=0, help="Makes the games repeatable. Default: fresh.")
    ] = None,
    store: Annotated[bool, typer.Option("--store", help="Keep the episodes in the run folder.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Be a live run's evaluator job, in place of the learner's own.")
    ] = False,
    json: Json = False,
    threads: Annotated[int | None, typer.Option(min=1, help="With --follow: torch's threads.")] = None,
) -> None:
    """Score stored weights on whole games, with no exploration. KEY=VALUE varies the environment.

    Example: rbi eval runs/pong --episodes 20 env.sticky_actions=0.25
    """
    from rbi.cli.progress import describe_evaluation
    from rbi.launch import jobs, scoring

    if follow:
        if episodes or seed is not None or store or json or weights != "best":
            raise UsageError("--follow takes no other option: the run's eval.* settings say what it plays.")
        jobs.follow_with_evaluations(run, threads, only_python_path(overrides))
        return
    if threads:
        raise UsageError("--threads goes with --follow.")
    with output.live_text() as show:
        evaluation, variant = scoring.evaluate(
            run,
            weights,
            episodes,
            seed,
            store,
            lambda games, steps: show(f"{games} games done, {steps:,} steps"),
            overrides or [],
        )
    if json:
        output.print_json({**evaluation.model_dump(), "env_variant": variant})
    else:
        if variant:
            print(
                output.plain(
                    f"Played a variant of the run's environment: {scoring.describe_variant(variant)}"
                )
            )
        print(f"{describe_evaluation(evaluation)}, mean length {evaluation.mean_length:.0f}")
        for name, mean in evaluation.variant_means.items():
            print(f"acting by its {name}: mean {mean:.5g}")


def bench(
    only: Annotated[
        list[str] | None,
        typer.Argument(
            help="sampling, player, resets, learner, gpu, disk, memory, folder, writers, episodes, "
            "ingestion, weights."
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small sizes: shows that it works, not how fast.")
    ] = False,
    json: Json = False,
) -> None:
    """Measure speed, disk and memory, each beside its baseline.

    Example: rbi bench sampling disk
    """
    from rbi.bench.suite import run_benchmarks

    results = run_benchmarks(only or [], quick)
    if json:
        output.print_json([result.as_json() for result in results])
    else:
        output.print_table(
            ["what", "rbi", "baseline", "ratio", "target", "met"], [r.as_row() for r in results]
        )
