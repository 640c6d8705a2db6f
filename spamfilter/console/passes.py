"""Sign-in links and sessions. Whoever can write to the state directory can sign in.

A pass is an empty file that is named by a hash of its token, so the directory gives no token away.
"""

import hashlib
import secrets
import time
from contextlib import suppress
from pathlib import Path

from spamfilter.ledger.state import open_private

LINK, SESSION = "link", "session"
SECONDS = {LINK: 15 * 60, SESSION: 12 * 3600}


class Passes:
    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir

    def issue(self, kind: str) -> str:
        for file in self._directory.glob(f"console-{kind}-*"):
            if not _is_fresh(file, kind):
                file.unlink(missing_ok=True)
        token = secrets.token_urlsafe(32)
        open_private(self._file(kind, token)).close()
        return token

    def is_valid(self, kind: str, token: str) -> bool:
        return _is_fresh(self._file(kind, token), kind)

    def use_up(self, kind: str, token: str) -> bool:
        """Returns whether it was valid. Of two callers, only one can remove the file."""
        with suppress(FileNotFoundError):
            was_valid = self.is_valid(kind, token)
            self._file(kind, token).unlink()
            return was_valid
        return False

    def _file(self, kind: str, token: str) -> Path:
        digest = hashlib.sha256(token.encode(errors="replace")).hexdigest()
        return self._directory / f"console-{kind}-{digest}"


def _is_fresh(file: Path, kind: str) -> bool:
    try:
        return abs(time.time() - file.stat().st_mtime) < SECONDS[kind]
    except FileNotFoundError:
        return False
