"""Several critics Q(s, a) of a continuous action, which compute as one."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi.nn.settings import MlpSettings
from rbi.nn.trunks import make_encoder
from rbi.spaces.description import Spaces


class Critics(nn.Module):
    """Independent MLPs, whose weights are stacked so that a layer of them all is one matrix product."""

    def __init__(self, spaces: Spaces, settings: MlpSettings, count: int = 2) -> None:
        super().__init__()
        self.encoder = make_encoder(spaces, settings)
        """From inputs to the state that they all read."""
        sizes = [self.encoder.size + spaces.action_size, *settings.mlp, 1]
        self.layers = nn.ModuleList(_StackedLinear(count, *pair) for pair in itertools.pairwise(sizes))
        self._count = count
        self._normalise = settings.normalise

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[N, encoder.size] and [N, A] -> [count, N]."""
        values = torch.cat([state, action], -1).expand(self._count, -1, -1)
        *hidden, last = self.layers
        for layer in hidden:
            values = layer(values)
            values = (_normalised(values) if self._normalise else values).relu_()
        return last(values).squeeze(-1)


def _normalised(values: Tensor) -> Tensor:
    """LayerNorm with no parameters. Torch's CPU kernel is slower if it is given none."""
    width = values.shape[-1:]
    return functional.layer_norm(values, width, values.new_ones(width), values.new_zeros(width))


class _StackedLinear(nn.Module):
    """[count, N, size] -> [count, N, outputs]. Each starts as an `nn.Linear` does."""

    def __init__(self, count: int, size: int, outputs: int) -> None:
        super().__init__()
        bound = size**-0.5
        self.weight = nn.Parameter(torch.empty(count, size, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, outputs).uniform_(-bound, bound))

    def forward(self, values: Tensor) -> Tensor:
        return self.bias.baddbmm(values, self.weight)
