import json
import runpy

from tests.support.processes import ROOT


def test_the_manual_gives_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks/offline.py"))
    rows = json.loads(script["RESULTS"].read_text())

    assert rows
    assert (ROOT / "docs/results.md").read_text().split(script["MARK"])[1] == script["table"](rows)
