"""Connects to an IMAP account over verified TLS, with a password or an OAuth2 token."""

import os
import re
import select
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError, LoginError

from spamfilter.config.settings import ImapAccount
from spamfilter.config.tls import client_context

TIMEOUT_SECONDS = 30.0
FAULTS = (OSError, UnicodeError, IMAPClientError)
_BEARER_TOKEN = re.compile(r"[\w.~+/!*$-]+=*", re.A)  # RFC 6750, and what Microsoft adds to it


def read_secret(account: ImapAccount) -> str:
    # An absolute path is left as it is.
    name = account.token_file or account.password_file
    text = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""), name).read_text(encoding="utf-8-sig")
    return text.strip() if account.token_file else text.strip("\r\n")


def connect(account: ImapAccount, secret: str) -> Any:
    if account.token_file and not _BEARER_TOKEN.fullmatch(secret):
        raise LoginError(f"{account.token_file}: expected the access token and nothing else")
    context = client_context(account.ca)
    client = IMAPClient(
        account.host,
        account.port,
        ssl=not account.starttls,
        ssl_context=context,
        timeout=TIMEOUT_SECONDS,
    )
    try:
        if account.starttls:
            client.starttls(context)
        if account.token_file:
            client.oauth2_login(account.user, secret)
        # LOGIN cannot carry more than ASCII, and its faults would quote the password.
        elif (account.user + secret).isascii() and (account.user + secret).isprintable():
            client.login(account.user, secret)
        else:
            client.plain_login(account.user, secret)
    except FAULTS:
        disconnect(client)
        raise
    return client


def disconnect(client: Any) -> None:
    if client:
        with suppress(*FAULTS):
            client.shutdown()


_RENEW_SECONDS = 540  # servers end IDLE after 30 minutes, and routers forget a connection sooner


class IdleWatch:
    """Lets the server say when the inbox or Junk changes, with IDLE (RFC 2177).

    IDLE covers one folder, so this has a connection for each.
    """

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._clients: list[Any] = []
        self._renewal = 0.0

    def start(self, folders: Iterable[str]) -> bool:
        """Returns whether it watches. After a fault it does not, until the next renewal."""
        if time.monotonic() >= self._renewal:
            self.close()
            self._renewal = time.monotonic() + _RENEW_SECONDS
            try:
                for name in folders:
                    self._clients.append(client := self._connect())
                    client.select_folder(name, readonly=True)
                    client.idle()
            except FAULTS:
                self.close()
        return bool(self._clients)

    def wait(self, seconds: float) -> None:
        """Returns early if a folder changed, or a connection broke."""
        deadline = time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0:
                poller, by_number = select.poll(), {c.socket().fileno(): c for c in self._clients}
                for number in by_number:
                    poller.register(number, select.POLLIN)
                for number, _ in poller.poll(1000 * left):
                    if not (news := by_number[number].idle_check(0)):
                        raise ConnectionResetError
                    if any(kind != b"OK" for kind, *_ in news):  # OK is only a keepalive
                        return
        except FAULTS:
            self.close()

    def close(self) -> None:
        while self._clients:
            disconnect(self._clients.pop())
