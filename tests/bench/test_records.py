import json
import runpy

import pytest

from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("name", "table"), [("equal_time", "tables"), ("mujoco_race", "tables"), ("offline", "table")]
)
def test_the_manual_gives_the_stored_results(monkeypatch, name, table):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / f"benchmarks/{name}.py"))
    rows = json.loads(script["RESULTS"].read_text())

    assert rows
    assert (ROOT / "docs/results.md").read_text().split(script["MARK"])[1] == script[table](rows)
