"""Regular expressions in rules. Hyperscan tries many in one pass, in time linear in the text.

It is the engine of rspamd's maps, and unlike RE2 it has wheels for musl.
"""

import re
import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any


class Regexes:
    """Raises `ValueError` for one that the engine does not take. Letter case is ignored."""

    def __init__(self, expressions: tuple[str, ...]) -> None:
        import hyperscan  # slow to load, and most sites have no such rule

        # The engine ignores the case of ASCII letters only, so the others are lowered.
        lowered = (re.sub(r"[^\0-\x7f]+", lambda run: run[0].lower(), each) for each in expressions)
        flags = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_UTF8
        flags |= hyperscan.HS_FLAG_SINGLEMATCH | hyperscan.HS_FLAG_ALLOWEMPTY
        self._database: Any = hyperscan.Database()
        self._lock = threading.Lock()  # a database has the working memory for one search
        try:
            self._database.compile([each.encode() for each in lowered], flags=flags)
        except hyperscan.error as error:
            raise ValueError(error) from None

    def match(self, texts: Iterable[str]) -> bool:
        found: list[object] = []
        with self._lock:
            for text in texts:
                data = text.lower().encode(errors="replace")
                self._database.scan(data, lambda *match: found.append(match))
        return bool(found)


compiled = lru_cache(maxsize=4096)(Regexes)


def regex_fault(expression: str) -> str:
    try:
        compiled((expression,))
    except ValueError as error:
        return str(error).rstrip(".")
    return ""
