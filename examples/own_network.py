"""A network of your own, under any agent: residual blocks for vector observations.

rbi train r2d2-cartpole --run runs/own-network network.encoder=examples.own_network:Residual \\
    network.encoder_settings.blocks=1
"""

from pydantic import Field
from torch import Tensor, nn

from rbi import extend


class ResidualSettings(extend.Section):
    width: int = Field(64, ge=1, description="Units in each layer.")
    blocks: int = Field(2, ge=0, description="Residual blocks.")


class Residual(nn.Module):
    settings: ResidualSettings  # This annotation says what network.encoder_settings may hold.

    def __init__(self, spaces: extend.Spaces, settings: ResidualSettings) -> None:
        super().__init__()
        width = settings.width
        self.first = nn.Linear(spaces.observation_size * spaces.frame_stack, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(settings.blocks)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.first(inputs)
        for block in self.blocks:
            features = features + block(features)
        return features
