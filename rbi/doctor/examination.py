"""Runs every test, and leaves nothing behind."""

import functools
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from rbi.doctor import machine, needs, sharing, slurm
from rbi.doctor.finding import Finding
from rbi.doctor.mounts import judge_mount
from rbi.doctor.peer import Peer
from rbi.envs.make import probe_spaces
from rbi.errors import RunError, UsageError
from rbi.launch import prepare, submit
from rbi.launch.footprint import Estimate
from rbi.machine.mounts import Mount, mount_of
from rbi.store.run import Run

DEFAULT_CONFIG = "r2d2-atari"


def examine(
    path: Path, peer_command: str | None, config: str | None = None, overrides: Sequence[str] = ()
) -> list[Finding]:
    """A folder that does not exist yet is judged by the nearest one above it that does."""
    folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    if config or overrides:
        about_run = list(_judge_run(path, folder, config, overrides))
    else:
        about_run = list(_judge_likely_run(path, folder))
    mount = mount_of(folder)
    findings = [*judge_mount(mount, on_cluster=shutil.which("sbatch") is not None and not peer_command)]
    try:
        with (
            tempfile.TemporaryDirectory(
                prefix=".rbi-doctor-", dir=folder, ignore_cleanup_errors=True
            ) as scratch,
            Peer(peer_command) as peer,
        ):
            for finding in _try_sharing(Path(scratch), peer, mount):
                findings.append(finding)  # One by one, so that an error keeps those before it.
            findings.append(sharing.try_writing(Path(scratch)))
    except OSError as error:
        advice = "Choose a folder that you can write to, and that has room."
        findings.append(Finding("writing", "problem", f"cannot write in {folder}: {error.strerror}", advice))
    return [
        *findings,
        machine.free_space(folder),
        machine.shared_memory(),
        machine.affinity(),
        *about_run,
    ]


def _judge_likely_run(path: Path, folder: Path) -> Iterator[Finding]:
    """The user may mean to run something else, or elsewhere, so nothing here counts as a problem."""
    name = "this run's settings" if Run.exists(path) else DEFAULT_CONFIG
    advice = "Give your own, as in: rbi doctor PATH CONFIG --players N."
    yield Finding("config", "ok", f"what follows is for {name}", advice)
    try:
        for finding in _judge_run(path, folder, None, ()):
            yield finding._replace(verdict="warning") if finding.verdict == "problem" else finding
    except (UsageError, RunError) as error:
        yield Finding("config", "warning", f"the run cannot be checked here: {error}")


def _judge_run(path: Path, folder: Path, config: str | None, overrides: Sequence[str]) -> Iterator[Finding]:
    is_run = Run.exists(path)
    settings = prepare.settings_for(path, config or (None if is_run else DEFAULT_CONFIG), overrides)
    spaces = (
        Run.open(path).spaces
        if is_run
        else probe_spaces(settings.env, prepare.inherited_spaces(settings), for_new_run=True)
    )
    settings.check_spaces(spaces)
    estimate = Estimate(settings, spaces)
    memory = estimate.memory()
    yield needs.disk(folder, estimate.footprint())
    yield needs.local_memory(settings, memory)
    if shutil.which("sbatch") is None:
        yield Finding("Slurm", "ok", "there is no sbatch here, so it is not checked. `rbi train` needs none")
        return
    scripts = submit.dry_run(path if is_run else path / "rbi-doctor", settings)
    yield from slurm.examine(scripts, functools.partial(needs.job_memory, settings, memory))


def _try_sharing(scratch: Path, peer: Peer, mount: Mount) -> Iterator[Finding]:
    host = peer.ask("host")
    if not peer.ask("sees_folder", scratch):
        advice = "Use a filesystem that every node mounts at the same path."
        yield Finding("peer", "problem", f"{host} does not see {scratch.parent}", advice)
        return
    if host != socket.gethostname():
        yield Finding("peer", "ok", f"a process on {host}")
    elif mount.shared:
        advice = "Test between two hosts with --peer srun, or --peer 'ssh NODE'."
        yield Finding("peer", "warning", "a process on this host, which shares our caches and locks", advice)
    else:
        yield Finding("peer", "ok", "a process on this host")
    yield sharing.try_locks(scratch, peer)
    yield sharing.try_claims(scratch, peer)
    yield from sharing.try_visibility(scratch, peer)
