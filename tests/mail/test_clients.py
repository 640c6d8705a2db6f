"""Who logged in, and whose address is only a mask, from what our own server wrote."""

import pytest

from spamfilter.config.settings import Site
from spamfilter.mail import masking
from spamfilter.mail.envelope import Envelope, read_received
from spamfilter.mail.message import Message

HOME, SITE = "198.51.100.1", Site(domains=("example.org",))
POSTFIX = f"from h (unknown [{HOME}])\r\n\tby mx (Postfix) with "
HIDDEN = "by mx (Postfix) id 4F2A\r\n\tfor <a@example.org>; date"
FORWARDED = "by mx (Postfix)\r\n\tid 4F2A; date"


def completed(*received, client=HOME, helo="", mail_from="x@example.net", site=SITE):
    header = "".join(f"Received: {value}\r\n" for value in received)
    envelope = Envelope(client, helo, mail_from=mail_from)
    return envelope.completed_from(Message(f"{header}\r\n".encode()), site)


@pytest.mark.parametrize(
    "received",
    [
        [f"{POSTFIX}ESMTPA id 1"],
        [f"{POSTFIX}UTF8SMTPSA id 1"],
        [f"from [{HOME}] (helo=h)\r\n\tby mx with esmtpsa  (TLS1.3)"],
        [HIDDEN],
        [FORWARDED, f"{POSTFIX}ESMTPSA id 1"],
    ],
)
def test_a_login_counts_without_its_name(received):
    envelope = completed(*received)
    assert (envelope.is_from_inside, envelope.is_from_outside, envelope.login) == (True, False, "")


@pytest.mark.parametrize(
    "received",
    [
        [f"{POSTFIX}ESMTPS id 1", f"{POSTFIX}ESMTPSA id 1"],
        [f"{POSTFIX}ESMTP id 1", HIDDEN],
        [FORWARDED, f"{POSTFIX}ESMTP id 1", HIDDEN],
        [f'{POSTFIX}ESMTP id 1 for <"\tby mx with ESMTPA ">'],
        [f"from [{HOME}] (helo=h ident=x) by mx with esmtpa )\r\n\tby mx with esmtp id 1"],
        [f"from [{HOME}] (helo=h)\tby mx with esmtpa )\r\n\tby mx with esmtp id 1"],
    ],
)
def test_a_sender_cannot_claim_a_login(received):
    assert completed(*received).is_from_outside


def test_the_login_of_a_relay_does_not_cover_its_clients():
    relay = "from gw (gw [192.0.2.25])\r\n\tby mx (Postfix) with ESMTPSA id 1"
    site = Site(relays=("192.0.2.25",))
    envelope = completed(relay, f"{POSTFIX}ESMTP id 2", client="", site=site)
    assert (envelope.outside_client, envelope.is_from_inside) == (HOME, False)


@pytest.mark.parametrize(
    "start",
    [
        f"a.example\t([{HOME}] helo=h ident=x)",
        f"a.example\t([{HOME}]:1234 helo=h ident=x [10.0.0.1])",
        f"a.example ([{HOME}] ident=x [10.0.0.1])",
        f"[{HOME}] (ident=x [10.0.0.1])",
        f"[{HOME}] (port=1234 ident=x [10.0.0.1])",
        f"[{HOME}] (port=1234)",
    ],
)
def test_exims_ident_neither_hides_nor_chooses_the_client(start):
    assert read_received(f"from {start}\tby mx with esmtp").client == HOME


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """A process in a container."""
    (tmp_path / "route").write_text("Iface Destination Gateway\neth0 00000000 010011AC 0003\n")
    (tmp_path / "ipv6_route").write_text(f"{'0' * 32} 00 {'0' * 32} 00 fd{'0' * 29}1 400\n")
    monkeypatch.setattr(masking, "_ROUTES", tmp_path)
    masking.gateways.cache_clear()
    yield
    masking.gateways.cache_clear()


@pytest.mark.parametrize("gateway", ["172.17.0.1", "fd00::1"])
def test_the_gateway_is_a_mask_unless_the_config_names_it(fresh, gateway):
    envelope = completed(client=gateway)
    assert (envelope.is_from_outside, envelope.outside_client) == (True, "")
    assert completed(client=gateway, site=Site(networks=(gateway,))).is_from_inside
    assert completed(f"{POSTFIX}ESMTPA id 1", client=gateway).is_from_inside
    assert completed(client="172.17.0.5").is_from_inside


def test_no_greeting_changes_what_a_client_is(fresh):
    for n in range(10):
        shop = completed(client="10.0.0.3", helo=f"mx.{n}.example", mail_from=f"a@{n}.example")
        assert shop.is_from_inside


def test_spf_does_not_judge_a_private_address_that_is_not_ours(fresh):
    envelope = completed(client="10.0.0.2", site=Site(networks=("127.0.0.1",)))
    assert (envelope.is_from_outside, envelope.outside_client) == (True, "")
