"""The site's DKIM keys: one private file for each, named after its DNS record and its state.

A domain has at most one signing key of each algorithm. A further one waits until DNS shows it.
"""

import asyncio
import base64
import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from spamfilter.config.dns import Dns
from spamfilter.errors import StateProblem

PrivateKey = RSAPrivateKey | Ed25519PrivateKey
_FILE_NAME = re.compile(r"([a-z0-9_.-]+)\._domainkey\.([a-z0-9_.-]+)\.(signing|waiting|retired)")


class State(StrEnum):
    SIGNING = "signing"
    WAITING = "waiting"  # for its record
    RETIRED = "retired"  # another key has replaced it


class Key(NamedTuple):
    domain: str
    selector: str
    state: State
    private: PrivateKey

    @property
    def algorithm(self) -> str:
        return "rsa" if isinstance(self.private, RSAPrivateKey) else "ed25519"

    @property
    def name(self) -> str:
        """Of its DNS record."""
        return f"{self.selector}._domainkey.{self.domain}"

    @property
    def file_name(self) -> str:
        return f"{self.name}.{self.state}"

    @property
    def record(self) -> str:
        if isinstance(self.private, RSAPrivateKey):
            form = forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo
        else:
            form = forms.Encoding.Raw, forms.PublicFormat.Raw
        public = base64.b64encode(self.private.public_key().public_bytes(*form)).decode()
        return f"v=DKIM1; k={self.algorithm}; p={public}"

    def rivals(self, keys: Sequence["Key"], state: State) -> list["Key"]:
        """Those in that state with the same domain and algorithm."""
        place = self.domain, self.algorithm, state
        return [key for key in keys if (key.domain, key.algorithm, key.state) == place]


def read_key_file(path: Path) -> Key | None:
    """None if it is not named as a key."""
    if not (name := _FILE_NAME.fullmatch(path.name)):
        return None
    try:
        # The key was checked when it was added, and a check takes a tenth of a second.
        key = forms.load_pem_private_key(
            path.read_bytes(), None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise StateProblem(f"{path} holds no key: put its copy back, or delete it")
    return Key(name[2], name[1], State(name[3]), key)


def read_keys(folder: Path) -> list[Key]:
    return list(filter(None, map(read_key_file, sorted(folder.glob("*")))))


def are_published(keys: Sequence[Key], dns: Dns) -> list[bool | None]:
    """For each key, whether DNS shows it. None if that cannot be told."""

    async def ask_all() -> list[bool | None]:
        from spamfilter.auth.dkim import read_key  # these are slow to load
        from spamfilter.auth.resolver import Queries, Resolver

        queries = Queries(Resolver(dns))
        answers = await asyncio.gather(*(queries.lookup(key.name, "TXT") for key in keys))
        return [
            None
            if found is None
            else any(read_key(r)[1] == key.private.public_key() for r in found)
            for key, found in zip(keys, answers, strict=True)
        ]

    return asyncio.run(ask_all()) if keys and dns.resolver else [None] * len(keys)


def promote_published(folder: Path, dns: Dns) -> list[Key]:
    """Lets each waiting key that DNS shows take over, and returns those."""
    keys = read_keys(folder)
    waiting = [key for key in keys if key.state is State.WAITING]
    ready = [
        key for key, is_shown in zip(waiting, are_published(waiting, dns), strict=True) if is_shown
    ]
    for key in ready:
        change_state(folder, key, State.SIGNING)  # first, so that no mail goes unsigned
        for old in key.rivals(keys, State.SIGNING):
            change_state(folder, old, State.RETIRED)
    return ready


def change_state(folder: Path, key: Key, state: State) -> None:
    (folder / key.file_name).rename(folder / key._replace(state=state).file_name)
