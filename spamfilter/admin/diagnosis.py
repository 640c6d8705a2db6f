"""One line of what `doctor` says."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "warning", "failed"]
    subject: str
    text: str
