import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.dovecot import Dovecot
from tests.support.mail import ham, spam, write_folder
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.product import Site
from tests.support.servers import Postfix, Postgresql
from tests.support.smtp import NextHop
from tests.support.system import MOST_WORKERS, enter_private_network, open_directory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")
# Commands must not see this machine's own Postfix and Dovecot.
os.environ["MAIL_CONFIG"] = os.environ["CONFIG_FILE"] = "/nonexistent"
# Each site copies and syncs a model of 57 MiB, which would keep a slow disk busier than the cores.
with suppress(OSError):
    _memory = os.statvfs("/dev/shm")
    if not _memory.f_flag & os.ST_NOEXEC and _memory.f_bavail * _memory.f_frsize > 4 << 30:
        tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")
# Under nohup, or in a shell's background, these are ignored, and each process that a test starts
# would inherit that. A handler is not inherited, so with this one only the suite ignores them.
_SENT_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
for _number in _SENT_SIGNALS:
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_UNBLOCK, _SENT_SIGNALS)


def pytest_xdist_auto_num_workers():
    """Many tests wait for a server, so each core takes three. More starve each other."""
    return min(3 * len(os.sched_getaffinity(0)), MOST_WORKERS)


@pytest.fixture(scope="session", autouse=True)
def is_isolated():
    """In a network of their own, servers can use their usual ports and reach no other host."""
    return bool(shutil.which("ip")) and enter_private_network()


@pytest.fixture(scope="session")
def need(is_isolated):
    def check(*programs):
        missing = [program for program in programs if not shutil.which(program)]
        if missing or not is_isolated:
            reason = f"needs {', '.join(missing) or 'root, for a private network'}"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture
def scratch():
    """Unlike tmp_path, other users can enter it, and its name is short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="sf-") as directory:
        yield open_directory(Path(directory))


@pytest.fixture
def running(scratch):
    """Takes a site or a server, and stops it after the test."""

    def stop(thing):
        try:
            thing.stop()
        finally:
            if thing.log_file.exists():
                print(thing.log_file.read_text()[-5000:])  # shown only if the test failed

    def keep(thing):
        stack.callback(stop, thing)
        return thing

    with ExitStack() as stack:  # one that fails to stop does not leave the others running
        yield keep


@pytest.fixture
def site(scratch, running):
    return running(Site(scratch / "site"))


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A site that has learned 40 messages of each class. Not to be changed."""
    site = Site(tmp_path_factory.mktemp("taught"))
    spam_folder = write_folder(site.directory / "spam", map(spam, range(40)))
    ham_folder = write_folder(site.directory / "ham", map(ham, range(40)))
    site.run("train", "--spam", spam_folder, "--ham", ham_folder)
    return site


@pytest.fixture
def trained(site, taught):
    shutil.copytree(taught.state, site.state)
    return site


@pytest.fixture
def hop():
    server = NextHop()
    yield server
    server.close()


@pytest.fixture
def postgresql(need, scratch, running):
    need("postgres")
    return running(Postgresql(scratch / "postgresql")).start()


@pytest.fixture
def add_address(need):
    """To the loopback of our private network. If it stayed, getaddrinfo would answer otherwise."""
    need("ip")
    with ExitStack() as stack:

        def add(address, *flags):
            subprocess.run(["ip", "address", "add", address, "dev", "lo", *flags], check=True)
            stack.callback(
                subprocess.run, ["ip", "address", "del", address, "dev", "lo"], check=True
            )

        yield add


@pytest.fixture
def dovecot(need, scratch, running):
    need("postconf", "dovecot", "swaks")
    return running(Dovecot(scratch / "dovecot")).start()


@pytest.fixture
def start(dovecot, trained, scratch, running):
    """Starts the filter in a position, and returns the Postfix in front of it."""

    def start(position, settings=None, **postfix):
        trained.start(SETTINGS[position] | (settings or {}))
        return running(Postfix(scratch / "postfix", **POSITIONS[position] | postfix)).start()

    return start
