"""Signs the site's own mail with the keys of its From domain.

The libraries for that are slow to load, so they are imported only once there is a key.
"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from spamfilter.config import Config
from spamfilter.ledger.state import KEY_FOLDER
from spamfilter.logs import RetriedFault
from spamfilter.policy.direction import may_speak_for
from spamfilter.scan.scan import Scan

if TYPE_CHECKING:
    from spamfilter.auth.keys import Key

_LARGE_BYTES = 1 << 18  # from here on, hashing would hold up other mail


class Signer:
    def __init__(self, config: Config) -> None:
        self._folder = Path(config.state_dir, KEY_FOLDER)
        self._files: list[tuple[Path, int]] = []
        self._keys: dict[str, list[Key]] = {}
        self._fault = RetriedFault("a DKIM key cannot be read")
        self.refresh()

    def refresh(self) -> None:
        """Follows the key files. Call it every so often, in a thread."""
        try:
            files = [(file, file.stat().st_ctime_ns) for file in self._folder.glob("*.signing")]
        except OSError as error:
            return self._fault.note(error)
        if files != self._files:
            self._files, self._keys = files, self._read([file for file, _ in files])
        return None

    async def signatures(self, scan: Scan) -> list[str]:
        if not self._keys or len(domains := scan.authors.domains) != 1:
            return []
        if not may_speak_for(domains[0], scan.envelope, scan.config):
            return []
        from spamfilter.auth.signing import sign

        labels = domains[0].split(".")
        nearest_first = (self._keys.get(".".join(labels[at:])) for at in range(len(labels)))
        if not (keys := next(filter(None, nearest_first), None)):
            return []
        if len(scan.message.data) < _LARGE_BYTES:
            return sign(scan.message, keys)
        return await asyncio.to_thread(sign, scan.message, keys)

    def _read(self, files: list[Path]) -> dict[str, list["Key"]]:
        """By domain. One damaged file does not keep the others from signing."""
        from spamfilter.auth.keys import read_key_file

        keys: dict[str, list[Key]] = {}
        for file in files:
            try:
                if key := read_key_file(file):
                    keys.setdefault(key.domain, []).append(key)
            except Exception as error:
                self._fault.note(error)
        return keys
