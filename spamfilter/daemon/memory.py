"""Keeps the daemon small: what its processes share, and what each gives back when it can."""

import ctypes
import gc
import time
from importlib import import_module

from spamfilter.config import Config
from spamfilter.mail.attachments import helper
from spamfilter.mail.domains import registered_domain

# Commands leave these until they need them.
_LOADED_ON_USE = (
    "importlib.resources",
    "structlog",
    "turbohtml.detect",
    "spamfilter.checks.clamd",
    "spamfilter.mail.attachments.waiting",
    "spamfilter.mail.html.page",
)
_FOR_DNS = ("spamfilter.auth.authenticate", "spamfilter.auth.lists")
_RELEASE_SECONDS = 10
_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None)
_next_release = 0.0


def prepare_for_forks(config: Config) -> None:
    """Loads what several children need before they are forked, so that they share its memory."""
    # Only one thread runs at a time, so a heap for each thread would waste memory.
    _libc.mallopt(_M_ARENA_MAX, 1)
    for name in _LOADED_ON_USE + _FOR_DNS * bool(config.dns.resolver):
        import_module(name)
    registered_domain("example.org")  # loads the list of suffixes
    gc.freeze()  # or the children's collectors would copy every page that they share with us


def release_unused() -> None:
    """Returns freed memory to the system, and ends an idle helper. Cheap to call often."""
    global _next_release
    if (now := time.monotonic()) >= _next_release:
        _next_release = now + _RELEASE_SECONDS
        helper.stop_if_idle()
        if hasattr(_libc, "malloc_trim"):  # only glibc has it
            _libc.malloc_trim(0)
