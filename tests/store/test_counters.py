import errno
from concurrent.futures import ProcessPoolExecutor

from filelock import FileLock

from rbi.store import counters
from rbi.store.counters import Counter


def draw_blocks(folder):
    return [Counter(folder, "episode").take() for _ in range(40)]


def test_processes_never_share_a_number(tmp_path):
    with ProcessPoolExecutor(4) as pool:
        numbers = [number for drawn in pool.map(draw_blocks, [tmp_path] * 4) for number in drawn]
    assert len(set(numbers)) == 160


def test_one_counter_counts_on_across_blocks(tmp_path):
    counter = Counter(tmp_path, "episode")
    assert [counter.take() for _ in range(2500)] == list(range(2500))


def test_a_stale_or_damaged_counter_file_repeats_nothing(tmp_path):
    numbers = []
    for stale in ("0", "0", "1", "junk", ""):
        numbers.append(Counter(tmp_path, "episode").take())
        (tmp_path / "episode/next").write_text(stale)
    assert len(set(numbers)) == 5


def test_a_lock_that_is_never_released_costs_only_a_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "LOCK_SECONDS", 0.05)
    first = Counter(tmp_path, "episode").take()
    with FileLock(tmp_path / "episode/lock"):
        assert Counter(tmp_path, "episode").take() != first


def test_a_filesystem_without_locks_repeats_nothing(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    assert len(set(draw_blocks(tmp_path))) == 40
