from rbi.machine import resources
from rbi.machine.resources import cgroup_headroom


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_limit_on_an_ancestor_cgroup_counts_and_page_cache_does_not(tmp_path):
    stat = "anon 400\ninactive_file 200\nactive_file 100\n"
    write(tmp_path, {"self": "0::/job/step\n", "job/step/memory.max": "max"})
    write(tmp_path, {"job/memory.max": "1000", "job/memory.current": "700", "job/memory.stat": stat})
    assert cgroup_headroom(tmp_path / "self", tmp_path) == [1000 - 400]


def test_a_version_1_cgroup_limit_counts(tmp_path):
    write(tmp_path, {"self": "5:cpu:/\n4:memory:/job\n"})
    stat = "total_inactive_file 50\ntotal_active_file 0\n"
    limits = {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "700", "memory.stat": stat}
    write(tmp_path / "memory/job", limits)
    assert cgroup_headroom(tmp_path / "self", tmp_path) == [350]


def test_a_job_keeps_to_what_it_asked_slurm_for_even_if_nothing_binds_it(monkeypatch):
    for name, value in {"CPUS_PER_TASK": 1, "CPUS_ON_NODE": 2, "MEM_PER_CPU": 2000}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resources.usable_cores() == 1
    assert resources.available_memory() < 4000 << 20


def test_a_cpu_quota_counts_in_both_versions_of_cgroups(tmp_path):
    write(
        tmp_path,
        {"self": "3:cpu,cpuacct:/job\n0::/job\n", "cpu.max": "max 100000", "job/cpu.max": "150000 100000"},
    )
    write(tmp_path / "cpu", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"})
    write(tmp_path / "cpu/job", {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"})
    assert resources.cgroup_cores(tmp_path / "self", tmp_path) == [3, 2]
