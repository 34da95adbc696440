"""The commands that take a run's results elsewhere: to a browser, or to other tools."""

import contextlib
import functools
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rbi.cli import output
from rbi.cli.arguments import Kind, PythonPath, StoredRunArgument, Weights, only_python_path
from rbi.cli.episodes import open_catalogue
from rbi.config.home import expand_home
from rbi.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

    from rbi.export.wandb_run import WandbExport
    from rbi.inspect.catalogue import Catalogue
    from rbi.inspect.episode import Episode
    from rbi.store.run import Run


def view(
    run: StoredRunArgument = Path("sample"),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8000, or any that is free.")
    ] = None,
    host: Annotated[
        str,
        typer.Option(
            help="The address to listen on. Without --require-token, whoever reaches it can read the run."
        ),
    ] = "127.0.0.1",
    require_token: Annotated[
        bool,
        typer.Option(
            "--require-token", help="Answer only to the printed address. Use it on a shared machine."
        ),
    ] = False,
    render: Annotated[
        bool,
        typer.Option(
            "--render", help="Re-simulate episodes of vectors for their pictures. It runs the run's code."
        ),
    ] = False,
    overrides: PythonPath = None,
) -> None:
    """Serve a web page with a run's curves, players and episodes, or with a study's runs. It only reads.

    Example: rbi view runs/pong
    """
    from rbi.store.study import Study
    from rbi.viewer.films import Films
    from rbi.viewer.server import make_server

    if only_python_path(overrides) and not render:
        raise UsageError("python_path goes with --render. Without it, rbi view runs none of the run's code.")
    films = Films(overrides or ()) if render else None
    shown = Study.open(run) if Study.exists(run) else open_catalogue(run)
    server = make_server(shown, host, port, require_token=require_token, films=films)
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving {run} at {server.url} until Ctrl-C.")
        print(
            "From another machine: "
            f"ssh -N -L {server.server_port}:localhost:{server.server_port} {socket.gethostname()}"
        )
        print(f"There, open {server.url_with_token('localhost')}")
        if not require_token:
            print(
                "That token is not checked, so other users of this machine can read it too. "
                "--require-token keeps them out."
            )
        sys.stdout.flush()
        server.serve_forever()


def export(
    run: StoredRunArgument,
    overrides: PythonPath = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE.pt2", help="Write the policy, for torch.export.load.")
    ] = None,
    weights: Weights = "best",
    minari: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write episodes as a Minari data set in DIR.")
    ] = None,
    dataset_id: Annotated[
        str | None, typer.Option("--id", help="Its id. Default: rbi/<run's name>-v0.")
    ] = None,
    kind: Kind = "training",
    min_score: Annotated[float | None, typer.Option(help="Only episodes that scored this much.")] = None,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also unfinished and partial ones, as if truncated.")
    ] = False,
    wandb: Annotated[
        str | None,
        typer.Option(metavar="PROJECT", help="Send a run's or a study's new results to Weights & Biases."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="With --wandb: keep sending, until the training has ended.")
    ] = False,
    env_spaces: Annotated[
        bool,
        typer.Option(
            "--env-spaces", help="With --minari: the environment's own spaces, not those that --policy takes."
        ),
    ] = False,
    build_env: Annotated[
        bool,
        typer.Option("--build-env", help="As --env-spaces, and may ask an old run's environment for them."),
    ] = False,
) -> None:
    """Export the policy for torch alone, episodes for Minari, or results for Weights & Biases.

    Example: rbi export runs/pong --policy pong.pt2 --minari datasets
    """
    overrides = only_python_path(overrides)
    if not (policy or minari or wandb is not None):
        raise UsageError("Say what to export: --policy FILE.pt2, --minari DIR or --wandb PROJECT.")
    if follow and wandb is None:
        raise UsageError("--follow goes with --wandb.")
    if wandb is not None:
        _check_wandb(wandb)
    if policy and policy.suffix != ".pt2":
        raise UsageError(f"{policy} must end in .pt2, which is what torch.export.load expects.")
    if not policy and weights != "best":
        raise UsageError("--weights chooses the policy to export, so it needs --policy.")
    if not minari and (dataset_id or kind != "training" or min_score is not None or unfinished):
        raise UsageError(
            "--id, --kind, --min-score and --unfinished are about episodes, so they need --minari."
        )
    if not minari and (env_spaces or build_env):
        raise UsageError("--env-spaces and --build-env are about episodes, so they need --minari.")
    # Episodes are chosen and checked first, so that a mistake there does not come after a written policy.
    export_episodes = minari and _episode_export(
        _catalogue(run, overrides, build_env),
        expand_home(minari),
        dataset_id,
        kind,
        min_score,
        unfinished,
        env_spaces or build_env,
    )
    if policy:
        _export_policy(run, weights, overrides, expand_home(policy))
    if export_episodes:
        export_episodes()
    if wandb:
        _export_to_wandb(run, wandb, follow, overrides)


def _catalogue(run: Path, overrides: list[str], build_env: bool) -> "Catalogue":
    from rbi.inspect.declared import ask_environment

    catalogue = open_catalogue(run)
    if build_env:
        ask_environment(catalogue.run, overrides)
    return catalogue


def _episode_export(
    catalogue: "Catalogue",
    root: Path,
    dataset_id: str | None,
    kind: str,
    min_score: float | None,
    unfinished: bool,
    env_spaces: bool,
) -> Callable[[], None]:
    from rbi.export.minari_dataset import check_destination, default_id, stored_form_if_other, write_minari
    from rbi.inspect.catalogue import Query

    run = catalogue.run
    found = catalogue.episodes(Query(kind, unfinished, min_score))
    chosen = [episode for episode in found if (episode.whole or unfinished) and len(episode.observations) > 1]
    if not chosen:
        raise UsageError(
            f"{run.path} has no such episode to export. `rbi episodes --unfinished` lists what it has."
        )
    name = dataset_id or default_id(run)
    check_destination(root, name)

    def write() -> None:
        if left_out := len(found) - len(chosen):
            output.note(f"{left_out} episodes are left out, because only a part of them is stored.")
        with output.counting(f"exporting: {{}} of {len(chosen):,} episodes") as count:
            write_minari(run, chosen, root, name, count, env_terms=env_spaces)
        if not env_spaces and (form := stored_form_if_other(run.spaces)):
            output.note(
                f"its spaces are as rbi stores them, {form}. "
                "--env-spaces gives the environment's own, which recover_environment() has."
            )
        if (repeat := run.manifest.config["env"].get("action_repeat", 1)) > 1:
            output.note(f"each of its actions was taken {repeat} times in a row (env.action_repeat).")
        steps = sum(len(episode.observations) - 1 for episode in chosen)
        print(
            f"Wrote {len(chosen):,} episodes with {steps:,} steps. "
            f"With MINARI_DATASETS_PATH={shlex.quote(str(root))},"
        )
        print(f'minari.load_dataset("{name}") loads them.')

    return write


def _export_policy(path: Path, weights: str, overrides: list[str], file: Path) -> None:
    from rbi.launch.snapshot_choice import choose_snapshot
    from rbi.machine.compute import prepare_for_compute
    from rbi.store.run import Run

    snapshot = choose_snapshot(run := Run.open(path), weights)
    prepare_for_compute(1)
    from rbi.export.policy import write_policy
    from rbi.rerun.snapshot_agent import agent_with

    write_policy(agent_with(run, snapshot, overrides), snapshot.version, file)
    print(f"Wrote the policy of weights {snapshot.version} to {file}.")


def _check_wandb(project: str) -> None:
    from rbi.export.wandb_run import import_wandb

    if project.count("/") > 1 or not all(project.split("/")):
        raise UsageError(f"--wandb takes PROJECT or ENTITY/PROJECT, not '{project}'.")
    import_wandb()


def _export_to_wandb(path: Path, project: str, follow: bool, overrides: list[str]) -> None:
    from rbi.export.wandb_export import export_to_wandb

    for number in (signal.SIGTERM, signal.SIGHUP):  # So that these save the place too.
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    try:
        export_to_wandb(path, project, follow, functools.partial(_film, overrides), _print_sent)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.")
        raise typer.Exit(130) from None


def _film(overrides: list[str], run: "Run", episode: "Episode") -> tuple[Iterator["np.ndarray"], float]:
    from rbi.export.video import noting_black
    from rbi.spaces.description import real_time_fps

    if run.spaces.png:
        frames = map(episode.observations.pictures, range(len(episode.observations)))
        fps = real_time_fps(run.manifest.config["env"]["id"])
        return noting_black(frames, episode.id, rendered=False), fps
    from rbi.provenance import note_changes
    from rbi.rerun.simulation import Simulation

    simulation = Simulation(run, episode, overrides)
    note_changes(run, only_env=True)
    pictures, fps = simulation.film()
    return noting_black(pictures, episode.id, rendered=True), fps


def _print_sent(export: "WandbExport") -> None:
    lines, videos = export.sent_lines, export.sent_videos
    sent = f"{lines:,} new line{'s' * (lines != 1)} and {videos} video{'s' * (videos != 1)}"
    print(output.plain(f"{export.run.path}: sent {sent} to {export.where}"), flush=True)
    if export.offline and export.had_lines:
        output.note(f"Earlier lines are in earlier folders. To write all again, delete {export.place_file}")
