import tracemalloc
from unittest.mock import patch

import dkim
import pytest
import uvloop
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.auth import limits
from spamfilter.auth.body_hash import canonical_body
from tests.auth.zone import SHORT_KEY, forged_signature, letter, sealed, signed

VALID = {"DKIM_VALID", "SENDER_VERIFIED", "DMARC_PASS"}
REJECTED = {"DMARC_FAIL", "DMARC_REJECT"}
INVALID = {"DKIM_INVALID", *REJECTED}


@pytest.mark.parametrize("selector", ["s", "ed"])
@pytest.mark.parametrize("header", [b"simple", b"relaxed"])
@pytest.mark.parametrize("body", [b"simple", b"relaxed"])
def test_valid_until_changed(names, selector, header, body):
    content = b"To: c@example.org,\r\n\t d@example.org\r\n" + letter(body="A  b \r\n\r\n")
    content = signed(content, selector=selector, canonicalize=(header, body))
    assert names(content) == VALID
    assert names(content + b"More.\r\n") == INVALID
    assert names(content.replace(b"News", b"Bill")) == INVALID
    assert names(b"From: a@bank.example\r\n" + content) == INVALID
    assert names(content.replace(b"A  b", b"A b")) == (VALID if body == b"relaxed" else INVALID)


@pytest.mark.parametrize(
    "options",
    [
        {"signature_algorithm": b"rsa-sha1"},
        {"selector": "short", "key": SHORT_KEY},
        {"selector": "exact", "identity": b"@news.bank.example"},
        *({"selector": s} for s in ("none", "revoked", "garbled", "huge", "steep", "sha1", "web")),
    ],
    ids=lambda options: options.get("selector"),
)
def test_weak_and_unusable_keys(names, options):
    assert names(signed(letter(), **options)) == INVALID


def test_from_must_be_signed(names):
    original = dkim.DKIM.gen_header

    def without_from(signer, tags, _names, *rest):
        tags = [(tag, b"to" if tag == b"h" else value) for tag, value in tags]
        return original(signer, tags, (b"to",), *rest)

    with patch.object(dkim.DKIM, "gen_header", without_from):
        content = signed(letter())
    assert b"h=to;" in content
    assert names(content) == INVALID


def test_an_added_from_breaks_a_signature_that_names_from_only_once(names):
    # By default dkimpy names From twice, and then any verifier notices.
    content = signed(letter(), include_headers=[b"from", b"subject"])
    assert names(content) == VALID
    assert names(b"From: chief@bank.example\r\n" + content) == INVALID


def test_text_behind_the_signed_length_is_neither_trusted_nor_a_failure(names):
    content = signed(letter(), length=True)
    assert names(content) == VALID
    assert names(content + b"Pay here.\r\n") == {"SENDER_UNKNOWN"}


def test_the_authors_signature_is_found_among_many(new_filter, relay):
    others = b"".join(forged_signature(f"{n}.example") for n in range(40))
    assert new_filter(relay).names(others + signed(letter())) == VALID
    assert sum("_domainkey" in name for name in relay.names) == limits.SIGNATURES


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"".join(forged_signature(selector=f"s{n}") for n in range(500)), INVALID),
        (forged_signature(names="from" + ":a" * 3000), INVALID),
        (forged_signature(value="A" * 100_000), INVALID),
        (forged_signature(value="AA" + "\r\n " * 2000 + "A!"), INVALID),
        (forged_signature(value=f"AAAA; t={'9' * 5000}"), INVALID),
        (forged_signature(value="AAAA; i=bank.example"), INVALID),
        (forged_signature(value="AAAA; c=odd; l="), INVALID),
        (forged_signature(selector="a" * 64), INVALID),
        (forged_signature("\\098ank.example"), INVALID),
        (b"DKIM-Signature: \xff\0;;=\r\n", INVALID),
        (forged_signature() + b"A: b\r\n" * 2000, REJECTED),
        (forged_signature() + b"A: " + b"b" * 200_000 + b"\r\n", REJECTED),
    ],
    ids=range(12),
)
def test_hostile_signatures_do_not_escape_the_policy(names, header, expected):
    assert names(header + letter()) == expected


def test_an_overlong_arc_chain_does_not_validate(names, monkeypatch):
    monkeypatch.setattr(limits, "ARC_SETS", 1)
    assert names(sealed(sealed(letter()))) == REJECTED


@given(st.lists(st.sampled_from([b"a", b" ", b"\t", b"\r\n"])), st.integers(1, 9))
def test_the_body_in_blocks_is_as_dkimpy_makes_it_whole(pieces, size):
    body = b"".join([*pieces, b"\r\n"]) if pieces else b""
    with patch.object(limits, "BODY_BLOCK_BYTES", size):
        for form in (Simple, Relaxed):
            blocks = canonical_body(b"xx" + body, 2, form is Relaxed)
            assert b"".join(blocks) == form.canonicalize_body(body)


def test_a_large_message_is_not_copied(new_filter, server):
    body = ("word " * 15 + "\r\n") * 60_000
    content = signed(letter(body=body), canonicalize=(b"relaxed", b"relaxed"))
    running = new_filter(server).run(content)
    tracemalloc.start()
    try:
        findings = uvloop.run(running)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert findings.signers == ("bank.example",)
    assert peak < len(content) / 2
