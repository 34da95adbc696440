"""The settings of networks and optimisers. They load without torch."""

from typing import Annotated, Any

from pydantic import Field, JsonValue, model_validator

from rbi.config import own_code
from rbi.config.section import Section
from rbi.config.validation import validate_section
from rbi.errors import UsageError, suggestion

ENCODER_ENTRY_POINTS = "rbi.encoders"

Width = Annotated[int, Field(ge=1, le=65_536)]


class TrunkSettings(Section):
    channels: tuple[Width, ...] = Field(
        (32, 64, 64),
        min_length=1,
        max_length=3,
        description="The trunk's convolutions, one to three. Small or float images use the first.",
    )
    mlp: tuple[Width, ...] = Field((256,), description="The trunk's layers, for vector observations.")
    features: int = Field(0, ge=0, le=65_536, description="A dense layer after the trunk. 0: none.")
    normalise: bool = Field(
        False, description="Subtract a mean image, normalise each trunk layer, and start the head near 0."
    )
    encoder: str | None = Field(
        None,
        min_length=1,
        description="Your own trunk, as module:Class or an entry point, in place of channels and mlp.",
    )
    encoder_settings: dict[str, JsonValue] = Field({}, description="Its own settings.")

    @model_validator(mode="before")
    @classmethod
    def _the_encoder_takes_its_settings(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(
            given := values.get("encoder_settings") or {}, dict
        ):
            return values
        if not (isinstance(name := values.get("encoder"), str) and name):
            if given:
                raise ValueError("network.encoder_settings needs a network.encoder")
            return values
        checked = validate_section(
            given, own_encoder(name)[1], "network.encoder_settings.", f"encoder {name}"
        )
        return {**values, "encoder_settings": checked.model_dump(mode="json")}


def own_encoder(name: str) -> tuple[type, type[Section]]:
    """Return its class, and the type of its settings."""
    key = "network.encoder"
    if not (path := own_code.import_path_of(name, ENCODER_ENTRY_POINTS)):
        hint = suggestion(name, own_code.entry_points(ENCODER_ENTRY_POINTS))
        raise UsageError(f"{key}: no installed package offers '{name}'.{hint} Name your own as module:Class.")
    found = own_code.import_named(path, key)
    from torch import nn

    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UsageError(f"{key}: '{path}' is no subclass of torch.nn.Module.")
    kind = own_code.settings_type_of(found, key) or Section
    if not (isinstance(kind, type) and issubclass(kind, Section)):
        raise UsageError(
            f"{key}: the type of {found.__name__}.settings is no subclass of rbi.extend.Section."
        )
    return found, kind


class NetworkSettings(TrunkSettings):
    head: int = Field(512, ge=0, le=65_536, description="Hidden units in each branch of the head. 0: none.")


class MlpSettings(TrunkSettings):
    """For an agent whose policy and critics are MLPs that read one state."""

    mlp: tuple[Width, ...] = Field((256, 256), min_length=1, description="The layers of each MLP.")
    features: int = Field(
        64, ge=1, le=65_536, description="What images, or an encoder's output, are reduced to."
    )


class OptimiserSettings(Section):
    """For an agent with several networks."""

    lr: float | None = Field(None, gt=0, description="null: the agent's lr.")
    gradient_clip: float | None = Field(None, gt=0, description="null: the agent's gradient_clip.")
    adam_eps: float | None = Field(None, gt=0, description="null: the agent's adam_eps.")


class RecurrentNetworkSettings(NetworkSettings):
    features: int = Field(512, ge=0, le=65_536, description="A dense layer after the trunk. 0: none.")
    lstm: int = Field(512, ge=0, le=65_536, description="Units of the recurrent core. 0: none.")
    previous_step: bool = Field(True, description="Also read the previous action and reward.")
    skip: bool = Field(False, description="The head reads the trunk's features beside the core's output.")
