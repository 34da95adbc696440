"""Cuts a finished Pong run down to data/sample, and takes the README's pictures of it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import rbi
from rbi.store import files, snapshots
from rbi.store.metrics import MetricsLog
from rbi.store.progress import lease_path, read_lease
from rbi.store.run import STOP_FILE, Run
from rbi.store.shard import gather_pieces
from rbi.store.shard_file import encode_shard, read_shard
from rbi.store.trajectories import delete_shards, stored_shards

SAMPLE = Path(__file__).with_name("sample")
IMAGES = Path(__file__).parents[1] / "docs/images"
RBI = [sys.executable, "-m", "rbi"]


def cut_down(source: Run) -> None:
    record, stored = read_lease(source), rbi.open_run(source.path)
    assert record and record.progress.best_evaluation
    best = record.progress.weights_version = record.progress.best_evaluation.weights_version
    shutil.rmtree(SAMPLE, ignore_errors=True)
    small = ["players/*.json", "evaluation/results/*.json", "counters/*/*"]
    for pattern in [
        "run.json",
        f"control/{STOP_FILE}",
        *small,
        str(snapshots.snapshot_path(source, best).relative_to(source.path)),
    ]:
        for path in source.path.glob(pattern):
            (copy := SAMPLE / path.relative_to(source.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    sample = Run.open(SAMPLE)
    sample.make_folders()
    MetricsLog(sample, f"learner-{record.lease}").append(
        {name: value for name, value in line.items() if "/" not in name.removeprefix("eval/")}
        for line in stored.metrics()
    )
    shards = list(stored_shards(source.trajectories))
    record.progress.cursors = delete_shards(sample, shards, record.lease)
    record.progress.shard_bytes = 0
    files.write_record(lease_path(sample, record.lease), record)
    files.claim(lease_path(sample, record.lease, ".claim"))

    sample.kept.mkdir()
    everything = [read_shard(shard.path(source.trajectories)) for shard in shards]
    for episode in (stored.episodes(sort="length", limit=1)[0], stored.episode("best")):
        whole = gather_pieces(everything, lambda piece: piece.episode == episode.id)  # noqa: B023
        files.publish(sample.kept / f"{episode.id}.npz", encode_shard(whole))
    subprocess.run([*RBI, "demo", SAMPLE, "--seed=1", "--out", SAMPLE], check=True)
    for lock in SAMPLE.glob("counters/*/lock"):
        lock.unlink()


def take_pictures() -> None:
    demo = rbi.open_run(SAMPLE).episode("best", kind="demo")
    step = int(demo.rewards.nonzero()[0][5]) - 14
    IMAGES.mkdir(exist_ok=True)
    film = [
        "--render",
        f"--steps={step - 120}:{step + 120}",
        "--fps=25",
        "--video",
        str(IMAGES / "replay.gif"),
    ]
    subprocess.run([*RBI, "replay", SAMPLE, str(demo.id), *film], check=True)
    with (
        subprocess.Popen([*RBI, "view", SAMPLE, "--port=0"], stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            assert server.stdout
            (url,) = re.findall(r"http://\S+", server.stdout.readline())
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.emulate_media(color_scheme="dark")
            page.set_viewport_size({"width": 1280, "height": 760})
            page.goto(f"{url}#/episodes/{demo.id}/{step}")
            page.wait_for_selector("#actions .chosen")
            page.wait_for_selector("#run-state")
            page.screenshot(path=IMAGES / "viewer.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    cut_down(Run.open(Path(sys.argv[1])))
    take_pictures()
