"""Coverage-guided fuzzing of one of our parsers. Needs `pip install atheris`.

python -m benchmarks.fuzz TARGET [libFuzzer's flags, such as -max_total_time=600]
"""

import asyncio
import gzip
import io
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import msgspec
import zstandard

with atheris.instrument_imports(include=["spamfilter"]):
    from spamfilter.classifier.features import prepare
    from spamfilter.config import Config
    from spamfilter.config.settings import ModelOptions
    from spamfilter.feedback.returned_mail import ReturnedMail
    from spamfilter.logs import log
    from spamfilter.mail.authors import read_authors
    from spamfilter.mail.extract import extract
    from spamfilter.mail.marking import splice
    from spamfilter.mail.message import Message, to_crlf
    from spamfilter.mailboxes import read_stream
    from spamfilter.protocols.admission import ClientConnection, Refusal
    from spamfilter.protocols.milter import codec as milter
    from spamfilter.protocols.milter.session import Session
    from spamfilter.protocols.smtp import codec as smtp_codec
    from spamfilter.protocols.spamd import codec as spamd

from tests.support.files import attachment, pdf, tnef, zip_of
from tests.support.mail import ham, mbox
from tests.support.milter import negotiation, packet
from tests.support.service import Worker

OPTIONS = ModelOptions(trusted_servers=("mx",), negation=True, stemming=True)
SERVICE = Worker(Config(state_dir="/nonexistent"))
LOOP = asyncio.new_event_loop()
log.info = log.warning = lambda *_, **__: None
_HTML = (
    b"<style>a</style><!-- b --><div style='display:none;font-size:0px' hidden>c&#65;&amp;</div>"
    b'<a href="http://u@h.example/p">www.h.example</a><img src=cid:x alt="y">'
)
_MIME = (
    b"X-Spam-Flag: x\nAuthentication-Results: mx; dkim=pass (c) header.d=a.b\n"
    b'From: "=?utf-8?b?w6k=?=" <a@a.b>\nReceived: from a (b [c]) by d; e\nDKIM-Signature: d=a.b\n'
    b'Content-Type: multipart/digest; boundary="b"\n\n--b\n\nSubject: =?koi8-r?q?=E1?=\n\nx\n--b\n'
    b"Content-Type: text/html; charset=utf-16; name*0*=utf-8''%41\n"
    b"Content-Transfer-Encoding: base64\n\nYQ==\n--b\nContent-Type: message/rfc822\n"
    b"Content-Transfer-Encoding: quoted-printable\n\nTo: a=\n\nb\n--b--\n"
)


def mail(data):
    """Mailbox files, MIME, headers, the stamp, splicing and tokens."""
    for found in read_stream(io.BufferedReader(io.BytesIO(data)), "", 1 << 20, is_single=False):
        msgspec.msgpack.encode(found_extract := ReturnedMail(found.content, b"key").extract)
        prepare(found_extract, OPTIONS)
    authors = read_authors(Message(to_crlf(data)))
    assert not authors.is_sole or len(authors.addresses) == 1
    assert b"tag" in b"".join(splice(Message(to_crlf(data)), [("A", "b")], "tag"))


def html(data):
    prepare(extract(Message(b"Content-Type: text/html\r\n\r\n" + to_crlf(data))), OPTIONS)


def attached(data):
    """Sniffing, invitations, zip names, and the exchange with the helper process."""
    found = extract(Message(to_crlf(attachment(data, "file").encode())))
    msgspec.msgpack.encode(found)
    prepare(found, OPTIONS)


def link(data):
    prepare(extract(Message(b"Subject: x\r\n\r\nhttp://" + to_crlf(data))), OPTIONS)


def smtp(data):
    reader, message = smtp_codec.DataReader(), to_crlf(data + b"\r\n")
    assert reader.feed(b"".join(smtp_codec.framed([message]))) == (message, b"")
    smtp_codec.DataReader().feed(data)
    smtp_codec.parse_path(data.decode(errors="surrogateescape"), "FROM")
    with suppress(smtp_codec.ProtocolError):
        list(map(str, smtp_codec.ReplyParser().feed(data)))


def listeners(data):
    """The milter and spamd protocols."""
    session = Session(SERVICE, client := ClientConnection(SERVICE.connections, "", list))
    with suppress(Refusal):
        for found in milter.Decoder().feed(data):
            list(map(bytes, LOOP.run_until_complete(session.handle(found))))
    client.leave()
    head, _, body = data.partition(b"\r\n\r\n")
    with suppress(Refusal):
        assert (spamd.parse_request(head.splitlines()).length or 0) >= 0
        list(spamd.Inflater().feed(body))


_MILTER = (
    *(negotiation(), packet(b"C", data=b"h\x006\x00\x19::1\0"), packet(b"H", b"h")),
    *(packet(b"D", b"i", b"1", data=b"M"), packet(b"M", b"<a>"), packet(b"R", b"<b>")),
    *(
        packet(b"L", b"Subject", b"x"),
        packet(b"L", b"X-Spam-Flag", b"x"),
        packet(b"E"),
        packet(b"Q"),
    ),
)
SEEDS = {
    mail: [_MIME, mbox([ham(), _MIME]), gzip.compress(ham()), zstandard.compress(ham())],
    html: [_HTML],
    attached: [
        b'BEGIN:VCALENDAR\r\nSUMMARY;A="b:c":d\\n\r\n e\r\nX-ALT-DESC:<p>f',
        zip_of({"a.exe": b"MZ"}),
        pdf([b"BT /F 9 Tf (a) Tj ET"], ["http://a.example/"]),
        tnef(html=b"<p>a", names=["a.exe"]),
    ],
    link: [b"u@0x7f.1:80\\?u=https%253A//xn--bcher-kva.co.uk&v=www.b", "bücher。example".encode()],
    smtp: [b'FROM:<"a\\"b"@c> SIZE=1', b"250-a\r\n250 2.0.0 b\r\n", b".a\r\n.\r\n"],
    listeners: [
        b"".join(_MILTER),
        b"CHECK SPAMC/1.5\r\nContent-length: 9\r\nCompress: zlib\r\n\r\n" + zlib.compress(b"a"),
    ],
}

if __name__ == "__main__":
    target = {function.__name__: function for function in SEEDS}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], "-timeout=5", *sys.argv[2:], corpus], target)
        atheris.Fuzz()
