"""The commands that play stored episodes back, or play new ones to look at."""

import collections
import itertools
import shlex
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rbi.cli import output
from rbi.cli.arguments import (
    EpisodeArgument,
    Json,
    Kind,
    PythonPath,
    StoredRunArgument,
    Weights,
    only_python_path,
)
from rbi.cli.episodes import Steps, chosen_rows, open_catalogue
from rbi.config.home import expand_home

if TYPE_CHECKING:
    import numpy as np

    from rbi.inspect.episode import Episode
    from rbi.rerun.second_opinion import Opinion
    from rbi.rerun.simulation import Simulation
    from rbi.store.run import Run

_SHOWN_DIFFERENCES = 10


def replay(
    run: StoredRunArgument,
    name: EpisodeArgument,
    overrides: PythonPath = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an .mp4 or a .gif.")] = None,
    png: Annotated[Path | None, typer.Option(metavar="DIR", help="Write one PNG for each frame.")] = None,
    render: Annotated[
        bool, typer.Option("--render", help="Re-simulate for the pictures: Atari in full colour and size.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Re-simulate, and exit with 1 on a difference.")
    ] = False,
    weights: Annotated[
        str | None, typer.Option(help="Show where this snapshot would differ: best, latest, or a version.")
    ] = None,
    steps: Steps = None,
    fps: Annotated[float | None, typer.Option(min=0.1, max=1000, help="Default: real time.")] = None,
    scale: Annotated[
        int | None, typer.Option(min=1, max=64, help="Enlarge each pixel this many times.")
    ] = None,
    kind: Kind = "training",
    json: Json = False,
) -> None:
    """Film an episode, verify it, or ask other weights about it.

    With no option, it writes episode-ID.mp4.

    Example: rbi replay runs/pong best --render --video best.mp4
    """
    overrides = only_python_path(overrides)
    catalogue = open_catalogue(run)
    episode = catalogue.find(name, kind)
    opened = catalogue.run
    output.note(episode.caveat)
    rows = chosen_rows(episode, steps, len(episode.observations))
    if not (video or png) and (render or not (verify or weights)):
        video = Path(f"episode-{episode.id}.mp4")
    report: dict[str, Any] = {"episode": episode.id}
    lines: list[str] = []
    renders = bool(video or png) and (render or not opened.spaces.png)
    simulation = _simulation(opened, episode, overrides, note=not weights) if verify or renders else None
    if simulation and verify:
        _verify(simulation, episode, report, lines)
        if not report["verified"] and opened.manifest.imported and opened.spaces.continuous:
            lines.append("An import rounds actions to float32 within [-1, 1], which may be the cause.")
    if weights:
        _compare(opened, episode, weights, overrides, rows, report, lines)
    if (video or png) and (report.get("verified", True) or not renders):
        _film(opened, episode, rows, simulation if renders else None, video, png, fps, scale)
        report["written"] = [str(path) for path in (video, png) if path]
        lines += [
            f"Wrote {len(rows):,} frames of episode {episode.id} to {path}." for path in report["written"]
        ]
    if json:
        output.print_json(report)
    else:
        print(*map(output.plain, lines), sep="\n")
    raise typer.Exit(0 if report.get("verified", True) else 1)


def _simulation(run: "Run", episode: "Episode", overrides: list[str], note: bool) -> "Simulation":
    """Without `note`, loading the weights will name the files that have changed."""
    from rbi.provenance import note_changes
    from rbi.rerun.simulation import Simulation

    simulation = Simulation(run, episode, overrides)
    if note:
        note_changes(run, only_env=True)
    return simulation


def _verify(simulation: "Simulation", episode: "Episode", report: dict[str, Any], lines: list[str]) -> None:
    with output.counting("re-simulating: step {}") as count:
        difference = simulation.first_difference(count)
    report |= {"verified": difference is None, "difference": difference and difference._asdict()}
    if difference:
        lines.append(f"Episode {episode.id} does not re-simulate: {difference}.")
    else:
        lines.append(f"Episode {episode.id} re-simulates exactly: all {episode.length:,} steps match.")


def _compare(
    run: "Run",
    episode: "Episode",
    weights: str,
    overrides: list[str],
    rows: range,
    report: dict[str, Any],
    lines: list[str],
) -> None:
    from rbi.launch.scoring import choose_snapshot
    from rbi.machine.compute import prepare_for_compute

    snapshot = choose_snapshot(run, weights)
    prepare_for_compute(1)
    from rbi.rerun.second_opinion import second_opinion
    from rbi.rerun.snapshot_agent import agent_with

    agent = agent_with(run, snapshot, overrides)
    with output.counting("asking the network: step {}") as count:
        opinions = second_opinion(agent, episode, count)[rows.start : rows.stop]
    steps = [_in_env_terms(opinion, run) for opinion in opinions]
    report |= {"weights_version": snapshot.version, "steps": steps}
    others = [opinion for opinion in opinions if opinion.differs]
    first = f", first at step {others[0].step}" if others else ""
    lines.append(
        f"Weights {snapshot.version} prefer another action "
        f"in {len(others):,} of {len(opinions):,} steps{first}."
    )
    means = {
        label: statistics.fmean(values)
        for label, field in (
            ("their value", "value"),
            ("stored value", "stored_value"),
            ("actual return", "actual_return"),
        )
        if (values := [value for opinion in opinions if (value := getattr(opinion, field)) is not None])
    }
    lines.append("Means: " + ", ".join(f"{label} {mean:.4g}" for label, mean in means.items()) + ".")
    gaps = [o for o in opinions if o.stored_value is not None and o.value is not None]
    for title, chosen in (
        ("The choices that they like least:", sorted(others, key=lambda o: o.advantage or -o.distance)),
        (
            "Where the values differ most:",
            sorted(gaps, key=lambda o: -abs((o.value or 0) - (o.stored_value or 0))),
        ),
    ):
        if shown := sorted(chosen[:_SHOWN_DIFFERENCES]):
            named = [
                (o.step, run.spaces.action_name(o.action), run.spaces.action_name(o.preferred), *o[3:])
                for o in shown
            ]
            header = ["step", "taken", "preferred", "stored value", "their value", "return", "advantage"]
            lines += ["", title, *output.table(header, named)]


def _in_env_terms(opinion: "Opinion", run: "Run") -> dict[str, Any]:
    import numpy as np

    from rbi.inspect.steps import exact_numbers

    stored = np.array([opinion.action, opinion.preferred])
    action, preferred = exact_numbers(run.spaces.env_actions(stored, shaped=True))
    return opinion._asdict() | {"action": action, "preferred": preferred}


def _film(
    run: "Run",
    episode: "Episode",
    rows: range,
    simulation: "Simulation | None",
    video: Path | None,
    png: Path | None,
    fps: float | None,
    scale: int | None,
) -> None:
    from rbi.export.video import noting_black, saved_as_pngs, video_writer
    from rbi.spaces.description import real_time_fps

    write = video_writer(expand_home(video)) if video else None
    frames: Iterator[np.ndarray]
    if simulation:
        frames, real_time = simulation.film()
        frames = itertools.islice(frames, rows.start, rows.stop)
    else:
        frames = map(episode.observations.pictures, rows)
        real_time = real_time_fps(run.manifest.config["env"]["id"])
    frames = noting_black(frames, episode.id, rendered=simulation is not None)
    if png:
        actions = (
            run.spaces.action_name(episode.actions[row].tolist()) if row < len(episode) else "end"
            for row in rows
        )
        names = (
            f"{episode.id}_{episode.first_step + row:06}_{action}_{episode.scores[row]:+g}"
            for row, action in zip(rows, actions, strict=True)
        )
        frames = saved_as_pngs(frames, expand_home(png), names, scale or 1)
    with output.counting("writing: frame {}") as count:
        counted = (count(done) or frame for done, frame in enumerate(frames))
        if write:
            write(counted, fps or real_time, scale)
        else:
            collections.deque(counted, maxlen=0)


def demo(
    run: StoredRunArgument,
    overrides: PythonPath = None,
    weights: Weights = "best",
    episodes: Annotated[int, typer.Option(min=1, help="Games to play.")] = 1,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Makes the games repeatable. Default: fresh.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Store them in a folder of their own, as for a read-only run."),
    ] = None,
    json: Json = False,
) -> None:
    """Play a game, and store each step's values and policies.

    Example: rbi demo runs/pong --weights latest
    """
    from rbi.launch import prepare
    from rbi.launch.scoring import choose_snapshot
    from rbi.machine.compute import prepare_for_compute
    from rbi.store.run import Run

    overrides = only_python_path(overrides)
    opened = Run.open(run)
    snapshot = choose_snapshot(opened, weights)
    prepare.check_environment(opened, prepare.stored_settings(opened, overrides).env)
    prepare_for_compute(1)
    from rbi.rerun.demo import home_for_demos, play_demos
    from rbi.rerun.snapshot_agent import agent_with

    agent = agent_with(opened, snapshot, overrides)
    home = home_for_demos(opened, agent, snapshot, out and expand_home(out))
    with output.counting("playing: step {}") as count:
        played = play_demos(home, agent, snapshot, episodes, seed, count)
    games = [
        {"id": p.episode, "score": p.score, "length": p.first_step + p.steps, "ending": p.ending}
        for p in played
    ]
    if json:
        output.print_json({"run": str(home.path), "weights_version": snapshot.version, "episodes": games})
        return
    for game in games:
        print(f"Episode {game['id']}: score {game['score']:g} in {game['length']:,} steps, {game['ending']}.")
    folder = shlex.quote(str(home.path))
    print(
        f"Played with weights {snapshot.version}. "
        f"See it with `rbi view {folder}` or `rbi replay {folder} {games[-1]['id']}`."
    )
