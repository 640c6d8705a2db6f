"""The copies of a bulk mail are read once, and nothing else is taken for a copy."""

import pytest

from spamfilter.config import Config
from spamfilter.mail import recent
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import MessageReader, extract
from spamfilter.mail.message import Message
from tests.support.carrying import carrying
from tests.support.mail import ham
from tests.support.service import Worker

BODY = b"<p hidden>salt</p><p>caf\xe9 \xe0 midi</p>\r\n" * 200


def copy(to, kind=b"text/html; charset=latin-1", body=BODY):
    return b"To: %b\r\nSubject: \xe9t\xe9\r\nContent-Type: %b\r\n\r\n%b" % (to, kind, body)


@pytest.mark.parametrize(
    ("second", "readings"),
    [
        (copy(b"bob@example.org"), 1),
        (copy(b"bob@example.org", kind=b"text/plain; charset=koi8-r"), 2),
        (copy(b"bob@example.org", body=BODY + b"more\r\n"), 2),
        (copy(b"bob@example.org\r\nno field"), 2),
    ],
    ids=["a copy", "another type", "another body", "a stray line"],
)
def test_a_copy_is_not_read_again(second, readings, tmp_path, monkeypatch):
    expected, read, real = extract(Message(second)), [], MessageReader.extract
    monkeypatch.setattr(MessageReader, "extract", lambda self: read.append(1) or real(self))
    worker = Worker(Config(state_dir=str(tmp_path)))
    worker.copies(copy(b"alice@example.org"), Envelope())
    (scan,) = worker.copies(second, Envelope())
    assert scan.extract == expected and len(read) == readings


def test_a_body_is_kept_only_for_a_moment(monkeypatch):
    message, bodies = Message(copy(b"alice@example.org")), recent.RecentBodies()
    monkeypatch.setattr(recent, "SECONDS", -1)
    bodies.keep(key := recent.body_key(message), extract(message), "latin-1")
    assert bodies.extract(key, message)
    bodies.expire()
    assert not bodies.extract(key, message)


@pytest.mark.parametrize(("content", "is_kept"), [(b"text " * 999, True), (b"PK\3\4" * 999, False)])
def test_a_file_that_could_not_be_read_gets_another_try(content, is_kept):
    message, bodies = Message(carrying(ham(), content, "a.txt")), recent.RecentBodies()
    bodies.keep(key := recent.body_key(message), extract(message), "")
    assert bool(bodies.extract(key, message)) == is_kept
