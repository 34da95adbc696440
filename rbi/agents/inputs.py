"""Stacks and scales observations, on the device. Players and the learner share this one path."""

import torch
from torch import Tensor, nn

from rbi.config.spaces import Spaces

_CENTRED_GAIN = 4.0  # What moves is a small part of an image, so little is left after centring.


class Inputs(nn.Module):
    offset: Tensor
    scale: Tensor

    def __init__(self, spaces: Spaces, centre_images: bool) -> None:
        """Images go to [0, 1], and bounded elements of a vector to [-1, 1]."""
        super().__init__()
        self._stack = spaces.frame_stack
        self._is_image = spaces.is_image
        self._centred = centre_images and spaces.is_image
        bounds = [
            (-1.0, 1.0) if low is None or high is None or low >= high else (low, high)
            for low, high in zip(spaces.observation_low, spaces.observation_high, strict=True)
        ]
        lows, highs = torch.tensor(bounds).unbind(1)
        if self._centred:
            offset, scale = (
                ((lows + highs) / 2).repeat(spaces.observation_shape),
                _CENTRED_GAIN / (highs - lows),
            )
        elif spaces.is_image:
            offset, scale = lows, 1 / (highs - lows)
        else:
            offset, scale = (lows + highs) / 2, 2 / (highs - lows)
        self.register_buffer("offset", offset.contiguous())
        self.register_buffer("scale", scale)

    def calibrate(self, observations: Tensor) -> None:
        """Take the mean image from observations [T, B, ...], which removes a static background."""
        if self._centred:
            self.offset.copy_(observations.sum((0, 1), dtype=torch.float32) / observations.shape[:2].numel())

    def forward(self, observations: Tensor) -> Tensor:
        """[frame_stack - 1 + T, B, ...] -> [T, B, frame_stack * size] or [T, B, frame_stack * C, H, W]."""
        scaled = (observations.float() - self.offset).mul_(self.scale)
        if self._is_image:
            scaled = scaled.movedim(-1, 2)
        steps = len(scaled) - self._stack + 1
        return torch.cat([scaled[age : age + steps] for age in range(self._stack)], dim=2)
