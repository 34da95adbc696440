"""The base of every group of settings."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

FREE_MAPPINGS = ("kwargs", "encoder_settings", "episodes")
"""Settings that are mappings with no fixed keys, such as `offline.episodes`."""


def _admits_bool(annotation: Any) -> bool:
    return (
        annotation in (bool, Any)
        or isinstance(annotation, bool)
        or any(map(_admits_bool, get_args(annotation)))
    )


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_people_write(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if value is None and isinstance(annotation, type) and issubclass(annotation, Section):
            return {}
        if isinstance(value, bool) and not _admits_bool(annotation):
            raise ValueError("cannot be true or false. If it is text, put it in quotes")
        return value
