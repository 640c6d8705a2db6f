import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.config import Config
from spamfilter.protocols.admission import ClientConnection, Refusal
from spamfilter.protocols.milter.codec import Decoder, Packet
from spamfilter.protocols.milter.session import Session
from tests.support.mail import gtube, ham, header, spam, verdict
from tests.support.milter import MilterClient, added_headers, negotiation, packet
from tests.support.service import Worker

_PACKETS = st.builds(
    Packet,
    st.sampled_from([bytes([command]) for command in b"ODCHMRTLNBEUAQK?"]),
    st.lists(st.sampled_from([b"\0", b"Subject", b"M"]) | st.binary(max_size=8)).map(b"".join),
)


@given(st.lists(_PACKETS), st.integers(1, 20))
def test_packets_are_decoded_under_any_fragmentation(packets, size):
    stream, decoder = b"".join(map(bytes, packets)), Decoder()
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [found for chunk in chunks for found in decoder.feed(chunk)] == packets


@given(st.lists(_PACKETS), st.binary(max_size=8))
def test_any_input_is_answered_with_packets_or_refused(taught, packets, noise):
    service = Worker(Config(state_dir=str(taught.state)))
    session = Session(service, client := ClientConnection(service.connections, "", list))
    with suppress(Refusal):
        for found in Decoder().feed(negotiation() + b"".join(map(bytes, packets)) + noise):
            assert {answer.command for answer in asyncio.run(session.handle(found))} <= {
                b"O",
                b"c",
                b"i",
                b"m",
                b"y",
            }
    client.leave()


@pytest.fixture
def socket_path(trained, scratch):
    trained.start(
        {
            "milter.listen": f"unix:{scratch}/milter",
            "limits": {"message_bytes": 5000, "recipients": 1},
        }
    )
    return scratch / "milter"


@pytest.mark.parametrize("options", [0x1FFFFF, 0])
def test_several_messages_and_aborts_on_one_connection(socket_path, trained, options):
    client = MilterClient(socket_path, options)
    client.begin(gtube(), login=b"alice")
    assert client.recipient() == (b"y", b"452 4.5.3 Too many recipients\0")
    client.socket.sendall(packet(b"A"))
    assert verdict(added_headers(client.send(ham(99)))) == "ham"
    assert client.send(ham(body="x" * 6000)) == [(b"y", b"552 5.3.4 Message too big\0")]
    answers = client.send(spam(99, headers="X-Spam-Flag: NO\nX-SPAM-FLAG: NO\n"))
    assert answers[:2] == [(b"m", b"\0\0\0%cx-spam-flag\0\0" % index) for index in (2, 1)]
    assert header(added_headers(answers), "X-Spam-Flag") == "YES"
    assert trained.metric("messages_total") == 2


def test_mail_of_authenticated_users_passes_unscanned_by_default(socket_path, trained):
    assert verdict(added_headers(MilterClient(socket_path).send(gtube(), b"alice"))) == "unscanned"
    trained.stop()
    trained.start({"milter.scan_authenticated": True})
    assert verdict(added_headers(MilterClient(socket_path).send(gtube(), b"alice"))) == "spam"


def test_a_bad_packet_fails_its_own_connection_only(socket_path, trained):
    bystander = MilterClient(socket_path)
    for data in (
        b"\xff\xff\xff\xffB",
        b"\0\0\0\0",
        packet(b"?"),
        packet(b"L", b"name"),
        packet(b"M", b"x")[:-1],
    ):
        client = MilterClient(socket_path)
        client.socket.sendall(data)
        client.socket.shutdown(1)
        assert [client.read()[0], client.read()[0]] == [b"t", b""]
    assert verdict(added_headers(bystander.send(ham(99)))) == "ham"
    assert trained.metric("refusals_total", reason="malformed") == 5
