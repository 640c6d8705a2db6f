"""Our DNS codec, beside dnspython's."""

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.auth.codec import Query

SOA = "example. 900 IN SOA ns.example. admin.example. 1 2 3 4 120"
ALIAS = "a.example. 60 IN CNAME B.Other.example."


def reply_to(query, answers=(), authority=(), rcode="NOERROR"):
    reply = dns.message.make_response(dns.message.from_wire(query.packet))
    reply.set_rcode(dns.rcode.from_text(rcode))
    for section, lines in ((reply.answer, answers), (reply.authority, authority)):
        section += [dns.rrset.from_text(*line.split(" ", 4)) for line in lines]
    return reply.to_wire(max_size=65535)


def test_a_query_asks_for_recursion_and_offers_room_for_the_answer():
    read = dns.message.from_wire(Query("A b.example", "MX").packet)
    assert read.question[0].to_text() == r"a\032b.example. IN MX"
    assert (read.flags, read.edns, read.payload) == (dns.flags.RD, 0, 1232)


@pytest.mark.parametrize("name", ["", "a..example", "x" * 64 + ".example", "abc." * 63 + "de"])
def test_a_name_that_cannot_exist_makes_no_query(name):
    with pytest.raises(ValueError):
        Query(name, "A")


@pytest.mark.parametrize(
    ("kind", "reply", "answer"),
    [
        ("A", (["a.example. 5 IN A 192.0.2.1"] * 2,), (("192.0.2.1",), 5)),
        ("AAAA", (["A.example. 99999 IN AAAA 2001:db8::1"],), (("2001:db8::1",), 3600)),
        ("MX", (["a.example. 5 IN MX 10 mx.a.example."],), (("mx.a.example",), 5)),
        ("MX", ([f"a.example. 5 IN MX {n} b." for n in (1, 2)],), (("b", "b"), 5)),
        ("MX", (["a.example. 5 IN MX 0 ."],), (("",), 5)),
        ("PTR", (["a.example. 5 IN PTR b.example."],), (("b.example",), 5)),
        ("TXT", ([r'a.example. 5 IN TXT "v=" "" "\255"'],), (("v=\xff",), 5)),
        ("A", (["a.example. 4000000000 IN A 192.0.2.1"],), (("192.0.2.1",), 0)),
        ("A", (["b.other.example. 90 IN A 192.0.2.2", ALIAS],), (("192.0.2.2",), 60)),
        ("A", (["stranger.example. 5 IN A 192.0.2.1"],), ((), 0)),
        ("A", ([], [SOA]), ((), 120)),
        ("A", ([ALIAS], [SOA], "NXDOMAIN"), ((), 60)),
        ("A", ([], ["example. 5 IN NS ns.example."]), None),
        ("A", ([], [], "SERVFAIL"), None),
        ("A", (["a.example. 5 IN A 192.0.2.1"], [], "NXDOMAIN"), None),
        ("A", ([ALIAS, "b.other.example. 5 IN CNAME a.example."],), None),
    ],
)
def test_what_a_reply_says(kind, reply, answer):
    query = Query("a.example", kind)
    assert query.read(reply_to(query, *reply)) == answer


def test_a_reply_to_another_question_or_with_a_loop_of_pointers_is_a_failure():
    query = Query("a.example", "A")
    assert query.read(reply_to(Query("b.example", "A"))) is query.read(query.packet) is None
    reply = reply_to(query, ["a.example. 5 IN A 192.0.2.1"])
    at = reply.index(b"\xc0\x0c", 12)
    assert query.read(reply[:at] + bytes((0xC0, at)) + reply[at + 2 :]) is None


@given(st.integers(0, 120), st.integers(0, 4), st.binary(max_size=4))
def test_a_damaged_reply_raises_nothing(at, length, junk):
    query = Query("a.example", "TXT")
    reply = reply_to(query, [ALIAS, 'b.other.example. 5 IN TXT "one" "two"'], [SOA])
    answer = query.read(reply[:at] + junk + reply[at + length :])
    assert answer is None or 0 <= answer.ttl <= 3600
