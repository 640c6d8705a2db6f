"""Adds and removes DKIM keys, and checks their records for `doctor`."""

import base64
import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from spamfilter.auth.keys import (
    Key,
    PrivateKey,
    State,
    change_state,
    promote_published,
    read_keys,
)
from spamfilter.auth.limits import RSA_BITS
from spamfilter.config import Config
from spamfilter.config.loading import is_domain
from spamfilter.errors import InputProblem
from spamfilter.ledger.state import KEY_FOLDER, replace_private, sync_directory
from spamfilter.mail.domains import canonical

NEW_RSA_BITS = 2048
KEY_FILE_BYTES = 1 << 16
_SELECTOR = re.compile(r"(?=.{1,63}\Z)[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_SEED_BYTES = 32  # of an Ed25519 key; rspamd stores the public half behind it


def list_keys(config: Config) -> list[Key]:
    return read_keys(_folder(config))


def add_key(config: Config, domain: str, selector: str, algorithm: str, file: Path | None) -> Key:
    domain, keys = _domain(domain), list_keys(config)
    if config.hosted.domains and not config.hosted.owner_of(domain):
        raise InputProblem(
            f"{domain} is not in site.domains or an organisation, so no mail would be signed for it"
        )
    taken = {key.selector for key in keys if key.domain == domain}
    selector = selector.lower() or _selector_of(file, domain) or _unused_selector(taken)
    if not _SELECTOR.fullmatch(selector):
        raise InputProblem("a selector has up to 63 letters, digits, dots and hyphens")
    if selector in taken:
        raise InputProblem(f"{domain} has a key with the selector {selector}: choose another")
    key = Key(domain, selector, State.SIGNING, _read(file) if file else _generate(algorithm))
    if waiting := key.rivals(keys, State.WAITING):
        raise InputProblem(f"{waiting[0].name} is waiting for its record: remove that key first")
    _store(config, key._replace(state=State.WAITING) if key.rivals(keys, State.SIGNING) else key)
    with suppress(FileNotFoundError):  # the daemon was quicker
        promote_published(_folder(config), config.dns)
    return next(each for each in list_keys(config) if each.name == key.name)


def remove_key(config: Config, domain: str, selector: str) -> Key:
    """A key that was waiting to replace it then signs."""
    domain, keys = _domain(domain), list_keys(config)
    named = [k for k in keys if k.domain == domain and selector.lower() in ("", k.selector)]
    if not named:
        raise InputProblem("there is no such key; `spamfilter dkim list` shows them")
    if len(named) > 1:
        raise InputProblem(f"give --selector, one of {', '.join(key.selector for key in named)}")
    (key,) = named
    for heir in key.rivals(keys, State.WAITING) if key.state is State.SIGNING else ():
        change_state(_folder(config), heir, State.SIGNING)
    (_folder(config) / key.file_name).unlink()
    return key


def _folder(config: Config) -> Path:
    return Path(config.state_dir, KEY_FOLDER)


def _domain(text: str) -> str:
    if not is_domain(domain := canonical(text.lower())):
        raise InputProblem(f"expected a domain, got {text!r}")
    return domain


def _selector_of(file: Path | None, domain: str) -> str:
    """rspamd names a key DOMAIN.SELECTOR.key, and OpenDKIM SELECTOR.private."""
    forms = rf"(?:{re.escape(domain)}\.)(.+)\.key|(?!{re.escape(domain)})(.+)\.private"
    found = re.fullmatch(forms, file.name.lower()) if file else None
    return (found[1] or found[2]) if found else ""


def _unused_selector(taken: set[str]) -> str:
    day = time.strftime("%Y%m%d")
    return next(s for n in count(1) if (s := f"s{day}-{n}".removesuffix("-1")) not in taken)


def _generate(algorithm: str) -> PrivateKey:
    if algorithm == "rsa":
        return rsa.generate_private_key(65537, NEW_RSA_BITS)
    return Ed25519PrivateKey.generate()


def _read(file: Path) -> PrivateKey:
    """In PEM, or as bare base64."""
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        text = opened.read(KEY_FILE_BYTES).encode()
    try:
        if b"-----BEGIN" in text:
            key = forms.load_pem_private_key(text, None)
        elif len(data := base64.b64decode(text)) in (_SEED_BYTES, 2 * _SEED_BYTES):
            key = Ed25519PrivateKey.from_private_bytes(data[:_SEED_BYTES])
        else:
            key = forms.load_der_private_key(data, None)
    except TypeError:
        raise InputProblem(f"{file} has a passphrase: take that off with openssl pkey") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise InputProblem(f"{file} holds no private RSA or Ed25519 key")
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size not in RSA_BITS:
        raise InputProblem(f"{file} has {key.key_size} bits, and receivers take 1024 to 4096")
    return key


def _store(config: Config, key: Key) -> None:
    (folder := _folder(config)).mkdir(0o700, exist_ok=True)
    if os.geteuid() == 0:
        owner = folder.parent.stat()
        os.chown(folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
    form = forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    replace_private(folder / key.file_name, key.private.private_bytes(*form))
    sync_directory(folder)
