"""The suite leaves nothing running."""

import signal
import subprocess

import psutil
import pytest

from tests.support.product import is_alive
from tests.support.system import end, eventually


def test_a_server_that_does_not_stop_is_killed_with_its_children():
    server = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 600 & wait"])
    family = [parent := psutil.Process(server.pid), *eventually(parent.children)]
    with pytest.raises(subprocess.TimeoutExpired):
        end(server, signal.SIGTERM, 0.1)
    assert eventually(lambda: not any(map(is_alive, family)))
    assert server.wait() == -signal.SIGKILL
