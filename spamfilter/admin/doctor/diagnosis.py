"""One line of what `doctor` says."""

from functools import partial
from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "warning", "failed"]
    subject: str
    text: str


ok = partial(Diagnosis, "ok")
warning = partial(Diagnosis, "warning")
failed = partial(Diagnosis, "failed")
