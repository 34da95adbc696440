import dataclasses

import numpy as np
import pytest

from rbi.store.shard_file import encode_shard, read_shard
from tests.support.envs import PLAYED
from tests.support.rig import Rig
from tests.support.scripted import scripted_settings
from tests.support.windows import window_starts

ONE_EPISODE = ["env.kwargs.shortest=200", "env.kwargs.longest=200", "player.envs=1", "env.frame_stack=1"]


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"IDAT") + 10] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-30])


def rewritten(change):
    def rewrite(path):
        shard = read_shard(path)
        path.write_bytes(encode_shard(dataclasses.replace(shard, **change(shard))))

    return rewrite


DAMAGE = {
    "a flipped bit": flip_a_byte,
    "cut short": cut_short,
    "unreadable": lambda path: (path.unlink(), path.mkdir()),
    "empty": lambda path: path.write_bytes(b""),
    "another shard's content": lambda path: path.write_bytes(path.with_name("0.npz").read_bytes()),
    "a NaN": rewritten(lambda s: {"fields": s.fields | {"reward": s.fields["reward"] * np.float32("nan")}}),
    "an unknown action": rewritten(lambda s: {"fields": s.fields | {"action": s.fields["action"] + 3}}),
    "pixels that do not inflate": rewritten(
        lambda s: {"strips": [png[:45] + bytes(len(png) - 61) + png[-16:] for png in s.strips]}
    ),
}


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named_and_never_trained_on(tmp_path, damage, compressed, caplog):
    PLAYED.clear()
    rig = Rig(
        tmp_path,
        scripted_settings(
            *ONE_EPISODE, "env.kwargs.shape=[6, 7, 1]", "batch_size=64", f"replay.compressed={compressed}"
        ),
    )
    path = rig.player.publish(2)  # Steps 20 to 39.
    DAMAGE[damage](path)
    rig.play(2)

    steps = set()
    for _ in range(20):
        batch = rig.batch()
        steps |= {start for _, start in window_starts(rig, batch)}
        assert not any(20 <= step < 40 for step in batch.observations[:, :, 0, 4, 0].flatten().tolist())
    assert str(path) in caplog.text and "skipped" in caplog.text
    assert steps >= {*range(0, 15, 2), *range(44, 75, 2)}
