from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.config.settings import Limits
from spamfilter.mail.message import to_crlf
from spamfilter.protocols.admission import MessageBuffer
from spamfilter.protocols.smtp.codec import (
    DataReader,
    ProtocolError,
    Reply,
    ReplyParser,
    framed,
    parse_path,
)

_TEXT = st.lists(st.sampled_from([b".", b"\r\n", b"\r", b"\n", b"a"]), max_size=30).map(b"".join)


def fragments(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(edges)]


def read_data(chunks):
    """The message, and all that follows its end."""
    reader, chunks, message = DataReader(), iter(chunks), b""
    for chunk in chunks:
        content, rest = reader.feed(chunk)
        message += content
        if rest is not None:
            return message, rest + b"".join(chunks)
    return None


_CUTS = st.lists(st.integers(0, 200))


@given(_TEXT, _TEXT, _CUTS)
def test_data_ends_at_the_first_crlf_dot_crlf_under_any_fragmentation(text, after, cuts):
    stream = text + b"\r\n.\r\n" + after
    lines = stream.split(b"\r\n")
    end = lines.index(b".")
    message, rest = read_data(fragments(stream, cuts))
    assert message == b"".join(line.removeprefix(b".") + b"\r\n" for line in lines[:end])
    assert rest == b"\r\n".join(lines[end + 1 :])


@given(_TEXT, st.sampled_from([10_000, (1 << 17) - 3, 1 << 17]))
def test_a_long_message_is_treated_as_a_short_one(text, length):
    start = b"a" * length
    assert to_crlf(start + text) == start + to_crlf(text)
    message = to_crlf(start + text + b"\r\n")
    (whole,), (short,) = framed([message]), framed([b"a" + message[length:]])
    assert whole == start + short[1:]
    assert read_data([whole]) == (message, b"")


@given(_TEXT, _CUTS)
def test_a_framed_message_comes_back_whole_and_cannot_end_early(text, cuts):
    message = to_crlf(text + b"\r\n")
    blocks = list(framed(fragments(message, cuts)))
    assert read_data(blocks) == (message, b"")
    assert b"".join(blocks).splitlines().count(b".") == 1


@given(_TEXT, _CUTS)
def test_the_buffer_mends_line_ends_under_any_fragmentation(text, cuts):
    buffer = MessageBuffer(Limits())
    for piece in fragments(text, cuts):
        buffer.write(piece)
    assert (buffer.content(), buffer.held) == (to_crlf(text), len(to_crlf(text)))
    buffer.release()


@given(st.lists(st.integers(0, 100)))
def test_replies_are_read_under_any_fragmentation(cuts):
    parser, stream = ReplyParser(), b"250-a\r\n250 b\r\n552 5.2.2 f\rull\n250\r\n"
    replies = [reply for chunk in fragments(stream, cuts) for reply in parser.feed(chunk)]
    assert list(map(str, replies)) == [
        "250-2.0.0 a\r\n250 2.0.0 b",
        "552 5.2.2 f ull",
        "250 2.0.0 ",
    ]
    assert replies[0] == Reply(250, ("a", "b"))


@pytest.mark.parametrize(
    "data", [b"HTTP/1.1 400\r\n", b"250 " + b"x" * 70_000, b"250-x\r\n" * 20_000]
)
def test_what_is_no_reply_is_an_error(data):
    with pytest.raises(ProtocolError):
        ReplyParser().feed(data)


@pytest.mark.parametrize("argument", ["FROM:<a@", "TO:<a@b>", "FROM:<a\r@b>", "FROM:", "FROM:<a>x"])
def test_a_malformed_path_is_refused(argument):
    assert parse_path(argument, "FROM") is None
