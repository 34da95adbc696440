"""TorchRL's memmap storage with its SliceSampler, holding each frame once. Arguments: FRAMES.npy STEPS."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from serving import serve
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, SliceSampler, TensorDictReplayBuffer

WINDOWS, LENGTH, EPISODE_STEPS, BATCHES_PER_ROUND = 64, 120, 500, 5


def main() -> None:
    torch.set_num_threads(1)
    source, steps = Path(sys.argv[1]), int(sys.argv[2])
    frames, folder = torch.from_numpy(np.load(source)), source.with_name("memmap")
    sampler = SliceSampler(slice_len=LENGTH, traj_key="episode", cache_values=True)
    storage = LazyMemmapStorage(steps, scratch_dir=folder)
    buffer = TensorDictReplayBuffer(storage=storage, sampler=sampler, batch_size=WINDOWS * LENGTH)
    for start in range(0, steps, len(frames)):
        rows = torch.arange(start, min(start + len(frames), steps))
        columns = {"action": (rows % 9).short(), "reward": torch.zeros(len(rows))}
        columns |= {"pixels": frames[: len(rows)], "episode": rows // EPISODE_STEPS}
        buffer.extend(TensorDict(columns, [len(rows)]))

    def one_round() -> int:
        return sum(len(buffer.sample()["pixels"]) == WINDOWS * LENGTH for _ in range(BATCHES_PER_ROUND))

    os.sync()  # Or the kernel would be writing it out while the clock runs.
    serve({"bytes_per_step": sum(path.stat().st_size for path in folder.rglob("*.*")) / steps}, one_round)


if __name__ == "__main__":
    main()
