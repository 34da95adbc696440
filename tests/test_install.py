import shutil
import subprocess
import sys

from rbi.config.sources import preset_paths
from tests.support.processes import ROOT


def test_an_installed_copy_has_the_command_and_its_presets(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", target, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    listing = subprocess.check_output(
        [target / "bin/rbi", "configs"], cwd=tmp_path, env={"PYTHONPATH": str(target)}, text=True
    )

    assert [line.split()[0] for line in listing.splitlines()[1:]] == list(preset_paths())
    assert {path.stem for path in target.glob("rbi/presets/*.yaml")} == set(preset_paths())
    assert (target / "rbi/viewer/static/app.js").is_file() and (
        target / "rbi/data/atari_scores.csv"
    ).is_file()
    subprocess.run(
        [target / "bin/rbi", "verify", "sample"], cwd=tmp_path, env={"PYTHONPATH": str(target)}, check=True
    )
