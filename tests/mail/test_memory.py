"""Reading a message takes a fixed amount of memory beyond the message itself."""

import base64
import binascii
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.mail import decoding
from spamfilter.mail.attachments.formats import PDF, ZIP
from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message, to_crlf

MEBIBYTE = 1 << 20
LARGE = 24 * MEBIBYTE
_TO_WORDS = bytes(b"abcdefghijklmnopqrstuvwxyz      "[byte % 32] for byte in range(256))
_ENCODERS = {"8bit": bytes, "base64": base64.encodebytes, "quoted-printable": binascii.b2a_qp}


def words(size):
    return b"first " + random.Random(1).randbytes(size).translate(_TO_WORDS) + b" last"


def part(content, encoding="8bit", kind="text/plain"):
    header = f"Content-Type: {kind}\nContent-Transfer-Encoding: {encoding}\n\n"
    return header.encode() + _ENCODERS[encoding](content)


def multipart(parts):
    return b"\n--b\n".join([b"Content-Type: multipart/mixed; boundary=b\n", *parts])


def attached(message):
    return part(message, "base64", "message/rfc822")


SHAPES = {
    "plain": lambda: part(words(LARGE)),
    "base64": lambda: part(words(LARGE), "base64"),
    "quoted-printable": lambda: part(words(LARGE), "quoted-printable"),
    "padding": lambda: part(b"first " + b"ab " * (LARGE // 3) + b"last"),
    "many parts": lambda: multipart([part(words(LARGE // 50), "base64")] * 50),
    "too many parts": lambda: multipart([part(words(LARGE // 5000))] * 5000),
    "encoded messages, nested": lambda: attached(attached(attached(part(words(LARGE // 2))))),
    "encoded messages, many": lambda: multipart([attached(part(words(LARGE // 50)))] * 50),
    "an attached page": lambda: part(words(LARGE), "base64", "application/x; name=a.htm"),
    "a zip file": lambda: multipart([part(b"first"), part(words(LARGE), "base64", ZIP)]),
    "a PDF": lambda: multipart([part(b"first"), part(words(LARGE), "base64", PDF)]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_large_message_is_read_without_a_copy(name):
    data = to_crlf(SHAPES[name]())
    tracemalloc.start()
    try:
        found = extract(Message(data))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * MEBIBYTE
    assert "first" in found.text


@given(st.binary(max_size=200), st.sampled_from(["base64", "quoted-printable"]), st.integers(3, 9))
def test_where_a_block_ends_makes_no_difference(content, encoding, size):
    encode = base64.encodebytes if encoding == "base64" else binascii.b2a_qp
    data = to_crlf(encode(content) * 2)
    body = decoding.Body(data, 0, len(data), encoding)
    assert b"".join(body.blocks(size)) == b"".join(body.blocks())
