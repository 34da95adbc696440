"""Stacks and scales observations, on the device. Players and the learner share this one path."""

import torch
from torch import Tensor, nn

from rbi.agents import ranks
from rbi.config.spaces import Spaces

_SMALLEST_TILED = 36  # The smallest image that the three standard convolutions fit.

_CENTRED_GAIN = 4.0  # What moves is a small part of an image, so little is left after centring.


def tile_size(spaces: Spaces) -> int:
    """The side of the squares of pixels that become channels.

    A 2x2 convolution over 4x4 tiles is the usual 8x8 convolution with stride 4. But stacking then copies
    whole cache lines, not single pixels, and the convolution has enough channels to fill a vector unit.
    """
    return 4 if spaces.is_image and min(spaces.observation_shape[:2]) >= _SMALLEST_TILED else 1


class Inputs(nn.Module):
    offset: Tensor
    scale: Tensor

    def __init__(self, spaces: Spaces, centre_images: bool) -> None:
        """Images go to [0, 1], and bounded elements of a vector to [-1, 1]."""
        super().__init__()
        self._stack = spaces.frame_stack
        self._tile = tile_size(spaces)
        self._centred = centre_images and spaces.is_image
        bounds = [
            (-1.0, 1.0) if low is None or high is None or low >= high else (low, high)
            for low, high in zip(spaces.observation_low, spaces.observation_high, strict=True)
        ]
        lows, highs = torch.tensor(bounds).unbind(1)
        if self._centred:
            grey = self._tiled(torch.ones(spaces.observation_shape, dtype=torch.uint8)) * (lows + highs) / 2
            offset, scale = grey, _CENTRED_GAIN / (highs - lows)
        elif spaces.is_image:
            offset, scale = lows, 1 / (highs - lows)
        else:
            offset, scale = (lows + highs) / 2, 2 / (highs - lows)
        self.register_buffer("offset", offset.contiguous())
        self.register_buffer("scale", scale)

    def calibrate(self, observations: Tensor) -> None:
        """Take the mean image from observations [T, B, ...], which removes a static background."""
        if self._centred:
            total = self._tiled(observations).sum((0, 1), dtype=torch.float32)
            self.offset.copy_(ranks.average(total) / observations.shape[:2].numel())

    def forward(self, observations: Tensor) -> Tensor:
        """[frame_stack - 1 + T, B, ..., C] -> [T, B, ..., frame_stack * C], the oldest frame first."""
        stacked = self._stacked(self._tiled(observations)).to(torch.float32, copy=True)
        return stacked.sub_(self._per_channel(self.offset)).mul_(self._per_channel(self.scale))

    def _per_channel(self, values: Tensor) -> Tensor:
        return values if values.shape[-1] == 1 else values.tile(self._stack)

    def _stacked(self, frames: Tensor) -> Tensor:
        if self._tile > 1:
            frames = frames.view(torch.complex128)  # Sixteen bytes move as one.
        stacked = frames.unfold(0, self._stack, 1).transpose(-1, -2).contiguous().flatten(-2)
        return stacked.view(torch.uint8) if self._tile > 1 else stacked

    def _tiled(self, images: Tensor) -> Tensor:
        """[..., H, W, C] -> [..., H / 4, W / 4, 16 C]. Leftover edges go, as in a convolution."""
        if self._tile == 1:
            return images
        *lead, height, width, channels = images.shape
        rows, columns = height // self._tile, width // self._tile
        cropped = images[..., : rows * self._tile, : columns * self._tile, :].contiguous()
        # Four bytes move as one.
        words = cropped.view(-1).view(torch.int32).view(-1, self._tile, columns, channels)
        return words.transpose(1, 2).reshape(-1).view(torch.uint8).view(*lead, rows, columns, -1)
