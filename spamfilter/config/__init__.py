"""The settings: what they are, how a file is read, and their generated reference."""

from spamfilter.config.addresses import Address, NextHop, parse_address, parse_next_hop
from spamfilter.config.loading import DEFAULT_FILE, load
from spamfilter.config.settings import Config

__all__ = [
    "DEFAULT_FILE",
    "Address",
    "Config",
    "NextHop",
    "load",
    "parse_address",
    "parse_next_hop",
]
