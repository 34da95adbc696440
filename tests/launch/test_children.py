import pytest

from rbi.errors import RunError
from rbi.launch.children import Child


def kill_and_restart(child, work_done):
    child.kill()
    child.join()
    child.keep_alive(work_done)


def test_a_child_is_restarted_only_while_the_run_gets_somewhere():
    child = Child("learner", ["configs"])
    for updates in range(1, 9):
        kill_and_restart(child, updates)
    with pytest.raises(RunError, match=r"killed 5 times.*memory"):
        for _ in range(4):
            kill_and_restart(child, 8)


def test_work_that_each_restart_takes_back_does_not_count_again():
    child = Child("learner", ["configs"])
    with pytest.raises(RunError, match="killed 5 times"):
        for updates in (1060, 1030, 1050, 1020, 1040):
            kill_and_restart(child, updates)
