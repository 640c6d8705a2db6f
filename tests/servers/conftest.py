import pytest

from tests.support.dovecot import UNPACKED, Dovecot, Dovecot24, programs_of_2_4
from tests.support.mailbox import Mailbox


@pytest.fixture
def dovecot_2_4(need, scratch, monkeypatch):
    """Puts its programs in front of the installed ones."""
    need("dovecot", "unshare", f"{UNPACKED}/usr/sbin/dovecot")
    monkeypatch.setenv("PATH", str(programs_of_2_4(scratch / "bin")), prepend=":")
    return Dovecot24


@pytest.fixture
def mailbox(need, trained, scratch, running, request):
    need("dovecot")

    def make(sources, settings=(), version="2.3", **options):
        kind = Dovecot if version == "2.3" else request.getfixturevalue("dovecot_2_4")
        dovecot = running(kind(scratch / "dovecot", imapsieve="spool" in sources, **options))
        return Mailbox(trained, dovecot.start(), sources, settings)

    return make
