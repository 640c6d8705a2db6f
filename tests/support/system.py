"""Waiting, ports, and a network in which nothing can leave the machine."""

import ctypes
import itertools
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
MOST_WORKERS = 12
_CLONE_NEWNET = 0x40000000
# Below the ports that the kernel gives to clients and to port 0, so nothing takes one before its
# server does. Each of pytest's workers has its own, since without root they share one network.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % MOST_WORKERS
_ports = itertools.cycle(range(13_000 + 1600 * _WORKER, 14_600 + 1600 * _WORKER))


def enter_private_network():
    """Moves this thread, and all that it starts, to a network with only loopback. Needs root."""
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET) != 0:
        return False
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return True


def loopback_bytes():
    """All that has gone over loopback in this thread's network."""
    lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=30):
    """Returns the condition's first true value.

    A costly condition is asked less often, or it would starve the process that it waits for.
    """
    asked = time.monotonic()
    deadline = asked + seconds
    while not (value := condition()):
        if asked > deadline:
            raise AssertionError(f"still {value!r} after {seconds} seconds")
        time.sleep(min(max(time.monotonic() - asked, 0.05), 1))
        asked = time.monotonic()
    return value


def end(process, how, seconds=60):
    """Returns its exit code. If the wait fails, as in a test that timed out, it is killed."""
    family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    try:
        process.send_signal(how)
        return process.wait(seconds)
    except BaseException:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        raise


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result.stdout


def open_directory(path, owner=None):
    """A directory that a server's own user can enter."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o755)
    if owner:
        shutil.chown(path, owner)
    return path
