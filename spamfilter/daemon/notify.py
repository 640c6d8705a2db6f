"""Tells systemd how we are: see sd_notify(3)."""

import os
import socket
from contextlib import suppress


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, target)
