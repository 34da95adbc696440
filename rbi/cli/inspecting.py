"""The commands that only read."""

from typing import Annotated

import typer

from rbi.cli import output
from rbi.cli.arguments import Json, Overrides, RunArgument


def status(run: RunArgument, json: Json = False) -> None:
    """Show where a run stands, and what each process is doing.

    Example: rbi status runs/pong
    """
    from rbi.cli.progress import describe_evaluation
    from rbi.inspect.status import mark_silent, read_status
    from rbi.store.run import Run

    now = read_status(opened := Run.open(run))
    mark_silent(opened, now)
    if json:
        output.print_json(now.model_dump())
        return
    learner = now.learner
    lines = [
        f"{now.agent} on {now.env}",
        f"{now.env_steps:,} steps, {now.episodes:,} episodes, {now.updates:,} updates, "
        f"weights {now.weights_version}, {now.minutes:.1f} minutes",
        f"learner: {learner.state}"
        + (f" ({learner.reason})" if learner.reason else "")
        + (f", process {learner.pid} on {learner.host}" if learner.host else ""),
    ]
    if "score" in now.metrics:
        lines.append(f"recent training score: {now.metrics['score']:.5g}")
    for name, evaluation in (("latest", now.latest_evaluation), ("best", now.best_evaluation)):
        if evaluation:
            lines.append(f"{name} evaluation: {describe_evaluation(evaluation)}")
    print(*map(output.plain, lines), sep="\n")
    if now.players:
        print()
        output.print_table(
            ["player", "index", "host", "steps", "weights", "state", "reason"],
            [(p.id, p.index, p.host, p.steps, p.weights_version, p.state, p.reason) for p in now.players],
        )


def episodes(
    run: RunArgument,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="List evaluation episodes instead.")
    ] = False,
    unfinished: Annotated[bool, typer.Option("--all", help="Also those in progress or abandoned.")] = False,
    json: Json = False,
) -> None:
    """List finished training episodes, with their unclipped scores.

    Example: rbi episodes runs/pong --json
    """
    from rbi.inspect.episodes import evaluation_episodes, training_episodes
    from rbi.store.run import Run

    stored = (evaluation_episodes if evaluation else training_episodes)(Run.open(run))
    listed = [episode for episode in stored if unfinished or episode.finished]
    if json:
        output.print_json([episode.model_dump() for episode in listed])
    else:
        output.print_table(
            ["id", "score", "length", "player", "weights", "epsilon", "ending"],
            [
                (e.id, e.score, e.length, e.player, e.weights_version, round(e.epsilon, 4), e.ending)
                for e in listed
            ],
        )


def verify(run: RunArgument, json: Json = False) -> None:
    """Check every stored file. Exits with 1 if one is damaged or missing.

    Example: rbi verify runs/pong
    """
    from rbi.inspect import verify as checks
    from rbi.store.run import Run

    with output.live_text() as show:
        report = checks.verify(
            Run.open(run), lambda count: None if count % 50 else show(f"{count:,} shards read")
        )
    if json:
        output.print_json(report.model_dump())
    else:
        for problem in report.problems:
            print(output.plain(problem))
        verdict = "OK" if report.ok else "DAMAGED"
        print(
            f"{verdict}: {report.shards:,} shards with {report.steps:,} training steps, "
            f"{report.snapshots} snapshots and {report.checkpoints} checkpoints are whole."
        )
    raise typer.Exit(0 if report.ok else 1)


def configs(
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="A preset or a YAML file.")] = None,
    overrides: Overrides = None,
) -> None:
    """List the presets, or print every setting of one as YAML, with its meaning.

    Example: rbi configs r2d2-pong > my-pong.yaml
    """
    from rbi.config.documentation import annotated_yaml, preset_summaries

    if config is None:
        output.print_table(["preset", "what"], list(preset_summaries().items()))
    else:
        from rbi.launch.prepare import load_settings

        print(annotated_yaml(load_settings(config, overrides or [])), end="")
