"""Fortunato et al., "Noisy Networks for Exploration", with factorised noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class NoisyLinear(nn.Linear):
    """`weight` and `bias` are the means. There is no noise until `redraw_noise` is called."""

    input_noise: Tensor
    output_noise: Tensor

    def __init__(self, inputs: int, outputs: int, scale: float) -> None:
        super().__init__(inputs, outputs)  # Uniform in +-1 / sqrt(inputs), as the paper has it.
        self.weight_scale = nn.Parameter(torch.full_like(self.weight, scale / inputs**0.5))
        self.bias_scale = nn.Parameter(torch.full_like(self.bias, scale / inputs**0.5))
        self.register_buffer("input_noise", torch.zeros(inputs), persistent=False)
        self.register_buffer("output_noise", torch.zeros(outputs), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        # The same as adding scale * outer(output_noise, input_noise) to the weight, without that matrix.
        noise = functional.linear(features * self.input_noise, self.weight_scale, self.bias_scale)
        return torch.addcmul(super().forward(features), noise, self.output_noise)


def redraw_noise(network: nn.Module, generator: torch.Generator | None = None) -> None:
    for layer in network.modules():
        if isinstance(layer, NoisyLinear):
            for noise in (layer.input_noise, layer.output_noise):
                normal = torch.randn(len(noise), generator=generator, device=noise.device)
                torch.copysign(normal.abs().sqrt(), normal, out=noise)
