"""What to tell someone whose run has nothing to show yet."""

import os
import shlex

from rbi.inspect.survey import Survey
from rbi.store.run import Run

EMPTY_STUDY = "It has no run. `rbi sweep CONFIG --study DIR` adds some."


def empty_run_hint(run: Run, now: Survey) -> str | None:
    if now.updates:
        return None
    path = shlex.quote(os.fsencode(run.path).decode(errors="replace"))
    if imported := run.manifest.imported:
        return (
            f"Its episodes come from {imported.source}, and it has no agent. "
            f"`rbi train CONFIG --run NEW --data {path}` learns from them."
        )
    has_player = any(player.alive for player in now.players)
    if now.idle:
        lacking = "It has not trained yet" if now.env_steps else "Nothing has been played yet"
        mend = "Once the cause of its failure is mended, " * (now.state == "failed")
        return (
            f"{lacking}, and no job is running. {mend}`rbi train --run {path}` starts the run here, "
            f"and `rbi submit --run {path}` on Slurm."
        )
    if now.state == "queued":
        return "It has not trained yet: its learner waits in Slurm's queue."
    if now.state != "running":
        return f"It has not trained yet, since it has no learner. `rbi learn {path}` starts one."
    if now.env_steps:
        return None
    offline = run.manifest.config.get("offline", {}).get("runs")
    if now.learner.state == "waiting" and not (has_player or now.slurm_jobs or offline):
        return f"Nothing has been played yet, since it has no player. `rbi play {path}` starts one."
    return "Its jobs have started, and have stored nothing yet."
