import pytest

from spamfilter.classifier.features import prepare, slot_names
from spamfilter.classifier.tokens import tokens
from spamfilter.config.settings import ModelOptions
from spamfilter.mail.sender import read_sender
from tests.support.mail import extract_of, ham


def seen(message, **settings):
    options, found = ModelOptions(**settings), extract_of(message)
    sender = read_sender(found.headers, options.trusted_servers)
    return set(slot_names(*tokens(found, sender, options)).values())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Buy cheap pills", {"text: buy", "text: cheap pills"}),
        ("it is FREE", {"style: FREE", "text: free"}),
        (
            "$19.99 555-123-4567 03/04/2025",
            {"style: $99.99", "style: 999-999-9999", "style: 99/99/9999"},
        ),
        ("fine :-) or :D", {"style: :-)", "style: :D"}),
        ("see https://a.shop.co.uk/x?y", {"host: a.shop.co.uk", "host: shop.co.uk", "host: .uk"}),
        ("免费发票", {"text: 免 费", "text: 发 票"}),
        ("Привет, мир", {"text: привет мир"}),
        ("win💰now", {"text: 💰", "text: win"}),
    ],
)
def test_kinds_of_token(body, expected):
    assert expected <= seen(ham(body=body))


def test_fields_have_their_own_namespaces():
    found = seen(ham(subject="Free lunch", body="x", headers="X-Mailer: Tool 1.2\n"))
    assert {"subject: free lunch", "x-mailer: 1.2"} <= found
    assert "text: tool" not in found


@pytest.mark.parametrize(
    "word", ["pay\u200bp\u00adal", "pаypаl", "ｐａｙｐａｌ", "𝐩𝐚𝐲𝐩𝐚𝐥", "päypäl", "ᴘᴀʏᴘᴀʟ"]
)
def test_disguises_are_seen_through(word):
    assert "text: paypal" in seen(ham(body=f"your {word}, now"))


def test_mismatches_are_tokens():
    message = ham(
        sender='"service@bank.example" <x@evil.example>',
        headers="Reply-To: y@other.example\n"
        "DKIM-Signature: d=relay.example; b=abc\nContent-Type: text/html\n",
        body='<a href="http://bank.example@10.0.0.1/">www.bank.example</a>',
    )
    names = ("address in name", "reply-to", "dkim-signature", "link host")
    expected = {f"sender: {name} differs" for name in names}
    assert expected | {"link: shown host differs", "link: numeric host"} <= seen(message)


def test_authentication_results_count_only_from_a_trusted_server():
    message = ham(
        headers="Authentication-Results: mx.example.org; dkim=pass header.d=ham.example\n"
    )
    assert seen(message) == seen(ham()) == seen(message, trusted_servers=("other.example",))
    assert "sender: dkim=pass" in seen(message, trusted_servers=("mx.example.org",))


def test_signatures_and_random_ids_add_no_tokens():
    def signed(noise):
        return seen(ham(headers=f"DKIM-Signature: d=a.example; b={noise}\nX-Id: v1 {noise}\n"))

    assert signed("Ab1/cD2+" * 40) == signed("zY9+xW8/" * 40)


@pytest.mark.parametrize(
    ("option", "present", "absent"),
    [
        ("stop_words", "text: like films", "text: the"),
        ("stemming", "text: film", "text: films"),
        ("negation", "text: NOT_films", "text: NOT_sorry"),
    ],
)
def test_text_options(option, present, absent):
    if option == "stemming":
        pytest.importorskip("Stemmer")
    message = ham(body="I didn't like the films, sorry")
    assert present in seen(message, **{option: True}) - seen(message)
    assert absent not in seen(message, **{option: True})


def test_counts_replace_presence():
    found = extract_of(b"zebra yak zebra gnu zebra")
    names = slot_names(*tokens(found, read_sender([], ()), ModelOptions()))
    slots, _, counts = prepare(found, ModelOptions(counts=True)).features
    by_name = {names[slot]: count for slot, count in zip(slots, counts, strict=True)}
    assert (by_name["text: zebra"], by_name["text: yak"]) == (3, 1)
