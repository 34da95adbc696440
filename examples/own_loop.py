"""A training loop of your own over a stored run: it learns to copy the run's discrete actions.

python examples/own_loop.py runs/cartpole
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, random_split

import rbi


def clone_behaviour(path: str, epochs: int = 3, episodes: int = 100) -> float:
    """Returns the share of held-out actions that the copy gets right."""
    run = rbi.open_run(path)
    windows = run.windows(length=8, sort="score", descending=True, limit=episodes)
    training, held_out = random_split(windows, [0.8, 0.2])
    size, actions = run.spaces.observation_size, run.spaces.action_size
    policy = nn.Sequential(nn.BatchNorm1d(size), nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, actions))
    optimiser = torch.optim.Adam(policy.parameters(), lr=3e-3)

    def guess(batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        seen = batch["observation"][:, :-1][batch["valid"]]  # The last one only follows the last action.
        return policy(seen.flatten(1).float()), batch["action"][batch["valid"]]

    for _ in range(epochs):
        for batch in DataLoader(training, batch_size=16, shuffle=True, drop_last=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(*guess(batch)).backward()
            optimiser.step()

    policy.eval()
    right = [logits.argmax(1) == taken for logits, taken in map(guess, DataLoader(held_out, batch_size=64))]
    return torch.cat(right).float().mean().item()


if __name__ == "__main__":
    print(f"The copy takes the stored action in {clone_behaviour(sys.argv[1]):.0%} of held-out steps.")
