"""Runs every test, and leaves nothing behind."""

import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rbi.doctor import machine, sharing
from rbi.doctor.finding import Finding
from rbi.doctor.mounts import Mount, judge_mount, mount_of
from rbi.doctor.peer import Peer
from rbi.errors import UsageError


def examine(path: Path, peer_command: str | None) -> list[Finding]:
    """A folder that does not exist yet is judged by the nearest one above it that does."""
    folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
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
        machine.memory(),
        machine.affinity(),
    ]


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
