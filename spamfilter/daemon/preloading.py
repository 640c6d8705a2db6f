"""Loads what several children need before they are forked, so that they share its memory."""

import gc
from importlib import import_module

from spamfilter.config import Config
from spamfilter.mail.domains import registered_domain


def preload(config: Config) -> None:
    registered_domain("example.org")  # loads the list of suffixes
    if config.dns.resolver:
        import_module("spamfilter.scan.dns.lookups")
    gc.freeze()  # or the children's collectors would copy every page that they share with us
