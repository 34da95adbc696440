"""What one test found."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    topic: str
    verdict: Literal["ok", "warning", "problem"]
    """With a warning a run works, but worse than it could. With a problem it may fail."""
    found: str
    advice: str = ""
