"""Trunks turn inputs [N, ...] into features [N, size]. Which one is built follows from the observations."""

import contextlib
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rbi.config.own_code import describe
from rbi.errors import UsageError
from rbi.nn.inputs import input_shape, tile_size
from rbi.nn.settings import TrunkSettings, own_encoder
from rbi.spaces.description import Part, Spaces

# The first is 8x8 with stride 4 in pixels: see `tile_size`. A small image gets one 3x3 convolution instead.
_KERNELS_AND_STRIDES = ((2, 1), (4, 2), (3, 1))
_MOST_POSITIONS = 256  # A larger image is halved until it has no more, or the dense layer would be huge.


class Trunk(nn.Module):
    size: int

    def _dense_layers(self, size: int, widths: Iterable[int], normalise: bool) -> nn.Sequential:
        layers = nn.Sequential()
        for units in filter(None, widths):
            layers.append(nn.Linear(size, units))
            layers.extend([nn.LayerNorm(units)] if normalise else [])
            layers.append(nn.ReLU(inplace=True))
            size = units
        self.size = size
        return layers


def make_trunk(spaces: Spaces, settings: TrunkSettings) -> Trunk:
    if settings.encoder:
        return _OwnTrunk(spaces, settings)
    if spaces.observation_parts and spaces.has_images:
        return _JoinedTrunk(spaces, settings)
    if spaces.has_images:
        return ImageTrunk(spaces.parts[0], spaces.frame_stack, settings)
    return _VectorTrunk(spaces.observation_size * spaces.frame_stack, settings)


def make_encoder(spaces: Spaces, settings: TrunkSettings) -> Trunk:
    """What turns inputs into a state that several MLPs read. A vector is its own state."""
    if settings.encoder or spaces.has_images:
        return make_trunk(spaces, settings)
    return make_mlp(spaces.observation_size * spaces.frame_stack, TrunkSettings(mlp=()))


def make_mlp(size: int, settings: TrunkSettings) -> Trunk:
    """The layers of `settings.mlp`, on [N, size]."""
    return _VectorTrunk(size, settings.model_copy(update={"features": 0}))


class _VectorTrunk(Trunk):
    def __init__(self, size: int, settings: TrunkSettings) -> None:
        super().__init__()
        self.dense = self._dense_layers(size, [*settings.mlp, settings.features], settings.normalise)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.dense(inputs)


class ImageTrunk(Trunk):
    in_bfloat16 = False

    def __init__(self, part: Part, frame_stack: int, settings: TrunkSettings) -> None:
        super().__init__()
        height, width, depth = input_shape(part, frame_stack, tiled=True)
        shapes = _KERNELS_AND_STRIDES if tile_size(part) > 1 else ((3, 1),)
        plan = list(zip(settings.channels, shapes, strict=False))
        layers = nn.Sequential()
        while plan or height * width > _MOST_POSITIONS:
            channels, (side, stride) = plan.pop(0) if plan else (depth, (3, 2))
            kernel = (min(side, height), min(side, width))
            layers.append(nn.Conv2d(depth, channels, kernel, stride))
            layers.extend([nn.GroupNorm(1, channels)] if settings.normalise else [])
            layers.append(nn.ReLU(inplace=True))
            height, width, depth = (
                (height - kernel[0]) // stride + 1,
                (width - kernel[1]) // stride + 1,
                channels,
            )
        self.convolutions = layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dense = self._dense_layers(height * width * depth, [settings.features], settings.normalise)

    def forward(self, inputs: Tensor) -> Tensor:
        with (
            torch.autocast(inputs.device.type, torch.bfloat16)
            if self.in_bfloat16
            else contextlib.nullcontext()
        ):
            features = self.dense(self.convolutions(inputs.movedim(-1, 1)).movedim(1, -1).flatten(1))
        return features.float()  # Values that differ by a thousandth decide actions, so the rest is finer.


def set_precision(networks: nn.Module, precision: str, *, training: bool = False) -> str:
    """Returns the precision that the image trunks now compute in. Weights stay float32 either way.

    On a CPU, `auto` is bfloat16 only for `training`: the learner and its players. So weights get their
    scores in the precision of their export, whichever node plays the games.
    """
    trunks = [module for module in networks.modules() if isinstance(module, ImageTrunk)]
    device = next(networks.parameters()).device
    if precision != "auto":
        in_bfloat16 = precision == "bfloat16"
    elif device.type == "cpu":
        in_bfloat16 = training and cpu_has_bfloat16()
    else:
        in_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    for trunk in trunks:
        trunk.in_bfloat16 = in_bfloat16
    return "bfloat16" if trunks and in_bfloat16 else "float32"


def cpu_has_bfloat16() -> bool:
    """Those with AMX have AVX512-BF16 too. The kernels for both are oneDNN's."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


class _JoinedTrunk(Trunk):
    """Convolutions for each image and one MLP for all vectors, side by side."""

    def __init__(self, spaces: Spaces, settings: TrunkSettings) -> None:
        super().__init__()
        bare = settings.model_copy(update={"features": 0})
        stack = spaces.frame_stack
        images = [part for part in spaces.parts if part.is_image]
        branches: list[Trunk] = [ImageTrunk(part, stack, bare) for part in images]
        self._shapes = [input_shape(part, stack, tiled=True) for part in images]
        if numbers := stack * sum(part.size for part in spaces.parts if not part.is_image):
            branches.insert(0, _VectorTrunk(numbers, bare))
            self._shapes.insert(0, (numbers,))
        self.branches = nn.ModuleList(branches)
        self.dense = self._dense_layers(
            sum(b.size for b in branches), [settings.features], settings.normalise
        )

    def forward(self, inputs: Tensor) -> Tensor:
        parts = zip(self.branches, _split(inputs, self._shapes), strict=True)
        return self.dense(torch.cat([branch(part) for branch, part in parts], -1))


class _OwnTrunk(Trunk):
    def __init__(self, spaces: Spaces, settings: TrunkSettings) -> None:
        super().__init__()
        self._shapes = {
            part.name: input_shape(part, spaces.frame_stack, tiled=False) for part in spaces.parts
        }
        self._named = bool(spaces.observation_parts)
        kind, settings_type = own_encoder(str(settings.encoder))
        try:
            self.encoder = kind(spaces, settings_type.model_validate(settings.encoder_settings))
            with torch.no_grad():
                self.encoder.eval()
                shape = tuple(self._encode(torch.zeros(2, sum(map(math.prod, self._shapes.values())))).shape)
                self.encoder.train()
        except Exception as error:  # The encoder's own code may raise anything.
            raise UsageError(f"network.encoder: '{settings.encoder}' fails: {describe(error)}") from None
        if len(shape) != 2 or shape[0] != 2:
            raise UsageError(
                f"network.encoder: '{settings.encoder}' must give [N, features], "
                f"but gave {list(shape)} for N=2."
            )
        self.dense = self._dense_layers(shape[1], [settings.features], settings.normalise)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.dense(self._encode(inputs.flatten(1)))

    def _encode(self, flat: Tensor) -> Tensor:
        parts = [part.movedim(-1, 1).contiguous() for part in _split(flat, list(self._shapes.values()))]
        return self.encoder(dict(zip(self._shapes, parts, strict=True)) if self._named else parts[0])


def _split(flat: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes], -1)
    return [part.unflatten(-1, shape).contiguous() for part, shape in zip(parts, shapes, strict=True)]
