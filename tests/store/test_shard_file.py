import io
import json
import re
import zipfile

import numpy as np
import pytest

from rbi.errors import DamagedFileError
from rbi.store.shard_file import decode_shard, encode_shard
from tests.support.envs import PLAYED, observation_of
from tests.support.processes import ROOT
from tests.support.rig import Rig
from tests.support.scripted import scripted_settings


@pytest.fixture
def path(tmp_path):
    return Rig(tmp_path, scripted_settings("env.kwargs.shape=[6, 7, 1]")).player.publish(2)


@pytest.mark.parametrize("shape", [(5,), (6, 7, 1), (3, 4, 3)])
def test_the_reader_in_the_format_page_reads_what_was_played(tmp_path, shape):
    rig = Rig(tmp_path, scripted_settings(f"env.kwargs.shape={list(shape)}", "store.strip_frames=3"))
    rig.play(6, then_abandon=True)
    reader = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.DOTALL)[1], reader)

    episodes = reader["read_episodes"](rig.run.trajectories / "0")

    assert sum(len(episode["action"]) - 1 for episode in episodes.values()) == 120
    for episode in episodes.values():
        played = PLAYED[episode["seed"]]
        assert episode["action"][:-1].tolist() == [step.action for step in played]
        assert episode["reward"][:-1].tolist() == [step.reward for step in played]
        frames = [observation_of(episode["seed"], step, shape) for step in range(len(played) + 1)]
        np.testing.assert_array_equal(episode["observation"], frames)


def test_no_flipped_byte_gives_other_content(path):
    data, refused = path.read_bytes(), 0
    for at in range(len(data)):
        try:
            shard = decode_shard(data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :], path)
        except DamagedFileError:
            refused += 1
        else:
            assert encode_shard(shard) == data, at
    assert refused > len(data) / 2


def with_member(path, name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return buffer.getvalue()


def test_an_array_that_claims_terabytes_is_refused(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(DamagedFileError, match=r"reward\.npy does not hold"):
        decode_shard(with_member(path, "reward.npy", header.getvalue()), path)


def test_a_pickled_array_is_refused(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], object))
    with pytest.raises(DamagedFileError, match=r"reward\.npy"):
        decode_shard(with_member(path, "reward.npy", pickled.getvalue()), path)


def test_pieces_that_disagree_with_the_arrays_are_refused(path):
    meta = json.loads(np.load(path)["meta.json"])
    meta["pieces"][0]["rows"] += 1
    with pytest.raises(DamagedFileError, match="rows, not"):
        decode_shard(with_member(path, "meta.json", json.dumps(meta)), path)
