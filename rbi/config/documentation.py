"""Describes presets and settings, from the files and the types themselves."""

import json

from rbi.config.section import Section
from rbi.config.sources import preset_paths

_COMMENT_COLUMN = 34


def preset_summaries() -> dict[str, str]:
    """A preset's first line is a comment that says what it is for."""
    return {name: path.read_text().partition("\n")[0].lstrip("# ") for name, path in preset_paths().items()}


def annotated_yaml(settings: Section, indent: str = "") -> str:
    """Every setting with its value and its meaning, as a config file that gives the same settings."""
    values, sections = [], []
    dumped = settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(section := getattr(settings, name), Section):
            sections.append(f"\n{indent}{name}:\n{annotated_yaml(section, indent + '  ')}")
        else:
            line = f"{indent}{name}: {json.dumps(dumped[name])}"
            meaning = " ".join((field.description or "").split())
            values.append(f"{line:{_COMMENT_COLUMN}}  # {meaning}\n" if meaning else f"{line}\n")
    return "".join(values + sections)
