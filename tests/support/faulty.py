"""The real jobs, in processes whose calls on the run folder fail when the test says so."""

import errno
import os
import random
import sys

from rbi.cli import main

HEALTHY, FULL, FLAKY, DOWN = range(4)
_AUDITED = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir", "os.utime"}
_FLAKY_SHARE = 0.2


def run_command(arguments, folder, disk, log, seed):
    """`disk` is a shared value: one of the four states above."""
    os.setpgid(0, 0)  # In a test run that is orphaned, a stopped process would bring SIGHUP on its group.
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    rng = random.Random(seed)

    def perhaps_fail(takes_space=False):
        if disk.value == DOWN or (disk.value == FLAKY and rng.random() < _FLAKY_SHARE):
            code = rng.choice([errno.EIO, errno.EIO, errno.ESTALE])
        elif disk.value == FULL and takes_space:
            code = errno.ENOSPC
        else:
            return
        raise OSError(code, os.strerror(code))

    def audit(event, details):
        if event in _AUDITED and str(details[0]).startswith(folder):
            perhaps_fail(takes_space=event == "open" and bool(details[2] & os.O_EXCL))

    def failing_after(function):
        """The server may have done it, though the client hears of an error."""

        def call(target, *more, **options):
            result = function(target, *more, **options)
            if isinstance(target, int) or str(target).startswith(folder):
                perhaps_fail()
            return result

        return call

    sys.addaudithook(audit)
    os.stat, os.lstat, os.fsync, os.replace = map(failing_after, (os.stat, os.lstat, os.fsync, os.replace))
    sys.argv = ["rbi", *arguments]
    main()
