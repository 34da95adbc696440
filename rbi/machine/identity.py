"""Names a process, so that others on its host can tell at once that it has died."""

import os
import socket
from pathlib import Path

import psutil
from pydantic import BaseModel

SUPERVISED = "RBI_SUPERVISED"


class ProcessIdentity(BaseModel):
    host: str
    pid: int
    pid_space: str
    """Processes with equal values see the same process ids. A host name alone does not prove it."""
    job: str | None = None
    """Its Slurm job."""

    @classmethod
    def current(cls) -> "ProcessIdentity":
        return cls(host=socket.gethostname(), pid=os.getpid(), pid_space=_pid_space(), job=slurm_job())

    def is_local(self) -> bool:
        return (self.host, self.pid_space) == (socket.gethostname(), _pid_space())

    def known_dead(self) -> bool:
        """False means alive, or on another host."""
        if not self.is_local():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess) and not _is_another_users(self.pid)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}" + (f" (Slurm job {self.job})" if self.job else "")


def is_supervised() -> bool:
    """Whether another rbi process started this one, and relays its output."""
    return SUPERVISED in os.environ


def slurm_job() -> str | None:
    """This job's id. One task of an array has the array's own id too, which would mean all of them."""
    if {"SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"} <= os.environ.keys():
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def _is_another_users(pid: int) -> bool:
    """A site may hide those from /proc."""
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return False


def _pid_space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return str(psutil.boot_time())
