"""Answers in the format of `scontrol show`, for sites that the lab's Slurm is not."""

import pytest

from rbi.doctor import needs, site, slurm
from rbi.doctor.finding import Finding
from rbi.doctor.request import Request
from rbi.launch.footprint import Memory
from rbi.launch.prepare import load_settings
from rbi.slurm.commands import SlurmError
from rbi.slurm.scripts import Scripts

GB = 10**9
MEMORY = Memory(player=1 * GB, learner=3 * GB, cpu_learner=5 * GB, player_core=GB // 10)


def job_memory(folder, *overrides, **partition):
    settings = load_settings("r2d2-cartpole", ["players=8", *overrides])
    requests = [
        Request(script, partition, {"DefMemPerCPU": "500"})
        for script in Scripts(folder, settings).whole_run()
    ]
    return {each.script.role: needs.job_memory(settings, MEMORY, each) for each in requests}


@pytest.mark.parametrize(
    ("role", "overrides", "found", "advice"),
    [
        ("player", [], "1.0 GB, and gets 524.3 MB", "Set slurm.player.memory=2G."),
        ("player", ["slurm.players_per_job=4", "slurm.player.memory=1G"], "4.0 GB, and gets 4.3 GB", ""),
        (
            "player",
            ["slurm.players_per_job=4", "slurm.player.options=[--mem=2G]"],
            "4.0 GB, and gets 2.1 GB",
            "Set slurm.player.memory=2G, and take --mem out of the options.",
        ),
        ("player", ["slurm.options=[--mem-per-cpu=1G]"], "1.0 GB, and gets 1.1 GB", ""),
        ("player", ["slurm.player.cpus=4"], "1.3 GB, and gets 2.1 GB", ""),
        ("player", ["slurm.player.memory=0"], "1.0 GB, and may use all of its node's", ""),
        ("learner", ["slurm.learner.memory=4G"], "6.0 GB, and gets 4.3 GB", "Set slurm.learner.memory=12G."),
        ("learner", ["slurm.learner.memory=4G", "slurm.learner.gpus=1"], "4.0 GB, and gets 4.3 GB", ""),
        (
            "single",
            ["slurm.single_job=true", "slurm.players_per_job=4"],  # 5 + 1 + 4 GB, and 2 + 1 + 4 CPUs.
            "10.0 GB, and gets 3.7 GB",
            "Set slurm.learner.memory=12G slurm.player.memory=2G.",
        ),
    ],
)
def test_a_jobs_memory_is_held_against_that_of_all_its_processes(tmp_path, role, overrides, found, advice):
    finding = job_memory(tmp_path, *overrides)[role]
    assert finding.found.endswith(f"takes about {found}") and finding.advice == advice
    assert finding.verdict == ("warning" if advice else "ok")


def test_a_partitions_default_memory_comes_before_the_clusters(tmp_path):
    assert "gets 2.1 GB" in job_memory(tmp_path, DefMemPerCPU="2000")["player"].found
    assert "gets 524.3 MB" in job_memory(tmp_path, DefMemPerNode="UNLIMITED")["player"].found


@pytest.mark.parametrize(
    ("config", "partition", "expected"),
    [
        (
            "MaxJobCount = 9",
            "",
            ("problem", "MaxJobCount is 9 queued jobs for all users, and the run needs 10"),
        ),
        ("MaxArraySize = 7", "", ("problem", "MaxArraySize is 7, and the run needs 8")),
        ("MaxArraySize = 0", "", ("problem", "MaxArraySize is 0, and the run needs 8")),
        ("PreemptType = preempt/partition_prio", "PreemptMode=GANG,SUSPEND", ("warning", "=GANG,SUSPEND")),
        ("PreemptType = preempt/qos", "PreemptMode=CANCEL", ("warning", "which a QOS may override")),
        ("AccountingStorageEnforce = associations,limits", "", ("warning", "yours cannot be read: denied")),
        ("MaxJobCount = 10\nMaxArraySize = 8\nMaxBatchRequeue = 5", "PreemptMode=CANCEL", None),
    ],
)
def test_a_sites_rules_are_judged(tmp_path, monkeypatch, config, partition, expected):
    def ask(program, *arguments, script=""):
        if program == "sacctmgr":
            raise SlurmError("denied")
        answers = {
            "config": f"KillWait = 30 sec\n{config}",
            "partition": f"PartitionName=p Default=YES {partition}",
        }
        return answers.get(arguments[-1], "")

    monkeypatch.setattr(site, "ask", ask)
    scripts = Scripts(tmp_path, load_settings("r2d2-cartpole", ["players=8"])).whole_run()
    findings = slurm.examine(scripts, lambda request: Finding("job memory", "ok", ""))
    complaints = [finding for finding in findings if finding.verdict != "ok"]
    if expected is None:
        assert complaints == []
    else:
        (finding,) = complaints
        assert finding.verdict == expected[0] and finding.found.endswith(expected[1])
