"""One IMAP account. Folders are opened read-only, so no flag changes."""

import time
from bisect import bisect_right
from functools import partial
from typing import Any

from imapclient.datetime_util import parse_to_datetime
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.config.settings import ImapAccount
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import Folder, FolderRoles, Role, folders_to_watch
from spamfilter.feedback.sources.base import MailboxSource
from spamfilter.feedback.sources.imap import gmail
from spamfilter.feedback.sources.imap.connection import (
    FAULTS,
    IdleWatch,
    connect,
    disconnect,
    read_secret,
)
from spamfilter.feedback.sources.imap.contents import PAGE, Contents, uid_of
from spamfilter.feedback.sources.quick_moves import QuickMoves
from spamfilter.feedback.sources.reconcile import Listing, reconcile
from spamfilter.feedback.sync_state import FolderVersion

POLL_SECONDS = 3.0
QUIET_POLL_SECONDS = 30.0  # with IDLE, once nothing has changed for `_QUIET_SECONDS`
RETRY_SECONDS = 5.0
REFUSED_LOGIN_SECONDS = 300.0  # quick retries of a wrong password get an account locked
_QUIET_SECONDS = 60
# Without CONDSTORE a change of flags shows only in a full listing, which a large folder gets less
# often: once a pass up to this many messages.
_LISTED_PER_PASS = 1000


class Imap(MailboxSource):
    kind = "imap"

    def __init__(self, config: Config, account: ImapAccount) -> None:
        self.unreadable: dict[str, str] = {}
        self._config = config
        self._account = account
        self._roles = FolderRoles(config)
        self._name = f"imap://{account.user}@{account.host}:{account.port}"
        self._client: Any = None
        self._idle = IdleWatch(self._connect)
        self._passes = 0
        self._last_change = time.monotonic()
        self._refused, self._retry_time = "", 0.0  # a refused secret, and when to retry it
        self._watched: dict[str, Folder] = {}
        self._all_mail = ""  # the name of that folder, on Gmail
        self._contents: dict[str, Contents] = {}  # of the folders that the sync state matches

    def poll(self, collector: Collector) -> float:
        self._passes += 1
        try:
            if time.monotonic() < self._retry_time and read_secret(self._account) == self._refused:
                return RETRY_SECONDS
            self._client = self._client or self._connect()
            self.unreadable = self._read_folders(collector)
        except FAULTS as error:
            self._disconnect()
            self.unreadable = {self._name: str(error)}
            return RETRY_SECONDS
        return POLL_SECONDS

    def wait(self, seconds: float) -> None:
        busy = (name for name, f in self._watched.items() if f.role in (Role.INBOX, Role.JUNK))
        is_quiet = time.monotonic() > self._last_change + _QUIET_SECONDS
        time.sleep(seconds)
        if is_quiet and self._client and self._has("IDLE") and self._idle.start(busy):
            self._idle.wait(QUIET_POLL_SECONDS - seconds)

    def probe(self) -> list[str]:
        try:
            self._client = self._connect()
            if not any(folder.role is Role.JUNK for folder in self._folders().values()):
                return [f"{self._name}: has no Junk folder"]
        except FAULTS as error:
            return [f"{self._name}: {error}"]
        finally:
            self._disconnect()
        return []

    def fetch(self, folder: str, key: str) -> bytes:
        if not folder.startswith(f"{self._name}/"):
            return b""
        try:
            self._client = self._connect()
            self._client.select_folder(folder.removeprefix(f"{self._name}/"), readonly=True)
            return self._body(key) or b""
        except FAULTS:
            return b""
        finally:
            self._disconnect()

    def _body(self, key: str) -> bytes | None:
        uid = uid_of(key)
        body: bytes | None = self._client.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]")
        return body

    def _has(self, capability: str) -> bool:
        return bool(self._client.has_capability(capability))

    def _connect(self) -> Any:
        secret = read_secret(self._account)
        try:
            return connect(self._account, secret)
        except LoginError:
            self._refused, self._retry_time = secret, time.monotonic() + REFUSED_LOGIN_SECONDS
            raise

    def _disconnect(self) -> None:
        disconnect(self._client)
        self._client = None
        self._idle.close()

    def _folders(self) -> dict[str, Folder]:
        folders = {}
        for attributes, _, name in self._client.list_folders():
            uses = {attribute.decode(errors="replace").lower() for attribute in attributes}
            if gmail.ALL_MAIL in uses and self._has(gmail.CAPABILITY):
                folders[name], self._all_mail = Folder(Role.ORDINARY), name
            elif not uses & {"\\noselect", "\\nonexistent"}:
                folders[name] = self._roles.of(name, uses)
        return folders_to_watch(folders)

    def _read_folders(self, collector: Collector) -> dict[str, str]:
        folders = self._folders()
        for name in self._watched.keys() - folders.keys():
            collector.after_commit(collector.sync_state.drop_folder, f"{self._name}/{name}")
            self._contents.pop(name, None)
        self._watched = folders
        moves = QuickMoves(collector, self._name)
        unreadable: dict[str, str] = {}
        moves.follow(lambda: unreadable.update(self._read_changed(collector, moves)))
        return unreadable

    def _read_changed(self, collector: Collector, moves: QuickMoves) -> dict[str, str]:
        due, unreadable = collector.sync_state.folders_due(time.time()), {}
        for name in self._watched:
            folder_id = f"{self._name}/{name}"
            try:
                version, last = self._version(name), collector.sync_state.version(folder_id)
                # State from an older version lacks UIDNEXT in the identity, and must be refreshed.
                is_current = last and version == last.contents and " " in last.identity
                if folder_id in due or not is_current:
                    self._read_folder(collector, name, version, moves)
            except IMAPClientAbortError:
                raise
            except IMAPClientError as error:
                unreadable[folder_id] = str(error)
        return unreadable

    def _version(self, name: str) -> str:
        items = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", "UNSEEN"]
        if self._has("CONDSTORE"):
            return str(self._client.folder_status(name, [*items, "HIGHESTMODSEQ"]))
        status = self._client.folder_status(name, items)
        return f"{status} {self._passes // (1 + status[b'MESSAGES'] // _LISTED_PER_PASS)}"

    def _new_contents(self, name: str, validity: int) -> Contents:
        by_labels = partial(
            gmail.is_shown, self._roles, self._watched[name], name == self._all_mail
        )
        return Contents(validity, by_labels if self._has(gmail.CAPABILITY) else None)

    def _read_folder(
        self, collector: Collector, name: str, version: str, moves: QuickMoves
    ) -> None:
        # Put back only if all goes well. Otherwise the folder is listed in full next time.
        known = self._contents.pop(name, None)
        selected = self._client.select_folder(name, readonly=True)
        validity = selected[b"UIDVALIDITY"]
        contents = known if known and known.validity == validity else None
        contents = contents or self._new_contents(name, validity)
        changed = contents.update(self._client, selected)
        if changed:
            self._last_change = time.monotonic()
        changed |= collector.sync_state.keys_due(f"{self._name}/{name}", time.time())
        details = _Details(self._client, sorted(map(uid_of, changed)))

        def fetch(key: str) -> bytes | None:
            if details.of(key).get(b"RFC822.SIZE", 0) > self._config.limits.message_bytes:
                collector.skip("too-big")
                return b""
            return self._body(key)

        def arrival(key: str) -> float:
            date = details.of(key).get(b"INTERNALDATE")
            return float(date.timestamp()) if date else time.time()

        def saved(key: str) -> float:
            date = details.of(key).get(b"SAVEDATE")
            return float(parse_to_datetime(date).timestamp()) if date else 0.0

        if contents is not known and contents.flags and self._has("SAVEDATE"):
            # Dovecot starts to record save dates in a folder only once a client asks for one.
            saved(next(reversed(contents.flags)))
        listing = Listing(
            id=f"{self._name}/{name}",
            mailbox=self._name,
            user=fold_user(self._account.user),
            folder=self._watched[name],
            version=FolderVersion(version, str(validity)),
            flags=contents.flags,
            arrival=arrival,
            fetch=fetch,
            changed=sorted(changed, key=uid_of) if contents is known else None,
            next_uid=selected.get(b"UIDNEXT", 0),
            saved=saved,
        )
        if reconcile(collector, listing, moves):
            self._contents[name] = contents
        # STATUS is not reliable on the open folder. Closing a read-only one expunges nothing.
        self._client.close_folder()


class _Details:
    """Dates and sizes, fetched when one is needed, along with those likely to be needed next."""

    def __init__(self, client: Any, likely: list[int]) -> None:
        self._client = client
        self._likely = likely
        self._items = ["INTERNALDATE", "RFC822.SIZE"]
        if client.has_capability("SAVEDATE"):  # RFC 8514
            self._items.append("SAVEDATE")
        self._page: dict[int, dict[bytes, Any]] = {}

    def of(self, key: str) -> dict[bytes, Any]:
        if (uid := uid_of(key)) not in self._page:
            start = bisect_right(self._likely, uid)
            uids = [uid, *self._likely[start : start + PAGE - 1]]
            self._page = self._client.fetch(uids, self._items)
        return self._page.get(uid, {})
