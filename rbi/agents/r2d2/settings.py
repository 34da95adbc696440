"""R2D2's settings. The defaults are at the paper's scale."""

from typing import Any, ClassVar

from pydantic import Field

from rbi.agents.settings import SequenceSettings


class R2D2Settings(SequenceSettings):
    implementation: ClassVar[str] = "rbi.agents.r2d2.agent:R2D2"
    defaults: ClassVar[dict[str, Any]] = {
        "gamma": 0.997,
        "n_step": 5,
        "rescale": True,
        "huber": None,
        "exploration": {"random_warmup": 1000},
    }

    double: bool = Field(True, description="The online network picks the action that the target one values.")
