import time

import pytest

from rbi.launch.prepare import create_run
from rbi.store import files
from rbi.store.discovery import Discovery
from rbi.store.heartbeat import HeartbeatWriter
from tests.support.rig import HandPlayer
from tests.support.scripted import scripted_settings


@pytest.fixture
def player(tmp_path):
    settings = scripted_settings()
    run = create_run(tmp_path / "run", settings)
    return run, HandPlayer(run, settings)


def found(discovery):
    return [shard.number for shard, _ in discovery.poll()]


def test_a_poll_probes_one_name_however_many_shards_there_are(player, monkeypatch):
    run, player = player
    player.publish(30)
    discovery = Discovery(run, 1e6, {})
    assert found(discovery) == list(range(30))
    probes = []
    monkeypatch.setattr(files, "read_if_present", lambda path: probes.append(path.name))
    assert (found(discovery), probes) == ([], ["30.npz"])


def test_an_ended_player_departs_after_its_last_shard_and_is_not_polled_again(player):
    run, player = player
    player.publish(2)
    HeartbeatWriter(run, player.writer, 0, 60).close("done")
    discovery = Discovery(run, 60, {})
    assert (found(discovery), discovery.take_departed()) == ([0, 1], [0])
    player.publish()
    assert found(discovery) == []


def test_a_silent_player_is_lost_and_its_shards_are_read_if_it_returns(player):
    run, player = player
    discovery = Discovery(run, 0.05, {})
    found(discovery)
    time.sleep(0.06)
    assert (found(discovery), discovery.players("lost"), discovery.take_departed()) == ([], [0], [0])
    player.publish()
    time.sleep(0.06)
    assert found(discovery) == [0]


def test_a_deleted_shard_does_not_hide_the_later_ones(player, caplog):
    run, player = player
    player.publish(2).unlink()
    player.publish()
    heartbeat = HeartbeatWriter(run, player.writer, 0, 60)
    heartbeat.update(shards=3)
    heartbeat.close("done")
    assert found(Discovery(run, 60, {})) == [0, 2]
    assert "1.npz is missing" in caplog.text
