"""DKIM keys, and which mail they sign. dkimpy, which shares no code with the signer, verifies."""

import base64
import json

import dkim
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from spamfilter.config import load
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.copies import Abilities
from tests.support.dns import DnsServer
from tests.support.mail import ham
from tests.support.service import Worker
from tests.support.system import ROOT, eventually

ALICE = "alice@example.org"
LOGIN = Envelope("192.0.2.7", login=ALICE, mail_from=ALICE, recipients=("pat@example.net",))
HOST = Envelope("10.0.0.7", mail_from=ALICE)
PICKED_UP = "Received: by mx.example.org (Postfix, from userid 0)\n\tid 1; now\n"
FROM_OUTSIDE = "Received: from a.example (a.example [192.0.2.9])\n\tby mx.example.org\n"
RSA = rsa.generate_private_key(65537, 2048)


def run(site, *arguments, **options):
    return site.run("dkim", *arguments, **options)


def keys(site):
    return [json.loads(line) for line in run(site, "list", "--json").stdout.splitlines()]


def sent(site, content, envelope=LOGIN, *abilities):
    (copy,) = Worker(load(site.config)).copies(content, envelope, *abilities)
    return b"".join(copy.marked_message())


def verifies(content, known):
    records = {f"{key['name']}.".encode(): key["record"].encode() for key in known}
    return dkim.verify(content, dnsfunc=lambda name, **_: records.get(name))


@pytest.fixture
def signing(site):
    run(site.configure({"site.domains": ["example.org", "example.com"]}), "add", "Example.ORG")
    return site


def test_signatures_verify_and_no_field_can_be_added(signing):
    known, service = keys(signing), Worker(load(signing.config))
    odd = [ham(sender=ALICE, body=body) for body in ("", " \t \n\n\n", "a  b \n.\n" * 50_000)]
    odd.append(
        ham(sender=ALICE, headers="CC:\n\ta@example.net ,\n  b@example.net  \nTo: c@d.example\n")
    )
    odd += [
        b"From: %b\n%b" % (ALICE.encode(), file.read_bytes().replace(b"From:", b"X-From:"))
        for file in sorted(ROOT.glob("tests/checks/senders/*.eml"))
    ]
    for content in odd:
        (copy,) = service.copies(content, LOGIN)
        assert verifies(signed := b"".join(copy.marked_message()), known)
    for name in (b"From", b"Subject", b"Reply-To", b"Cc", b"Content-Type", b"Date"):
        assert not verifies(name + b": x@example.net\r\n" + signed, known)


@pytest.mark.parametrize(
    ("envelope", "author", "above", "is_signed"),
    [
        (LOGIN, "news@lists.example.org", "", True),
        (LOGIN._replace(login="bob@example.com"), ALICE, "", True),
        (LOGIN._replace(login="bob"), ALICE, "", True),
        (Envelope(), ALICE, PICKED_UP, True),
        (LOGIN._replace(login="eve@tenant.example"), ALICE, "", False),
        (LOGIN, "alice@example.net", "", False),
        (LOGIN, f"{ALICE}, ceo@bank.example", "", False),
        (LOGIN._replace(login=""), ALICE, "", False),
        (Envelope(), ALICE, PICKED_UP + FROM_OUTSIDE, False),
        (LOGIN._replace(login=""), ALICE, FROM_OUTSIDE + PICKED_UP, False),
        (LOGIN._replace(login=""), ALICE, PICKED_UP, False),
        (HOST, ALICE, "", False),
    ],
)
def test_only_own_mail_is_signed_and_only_for_its_organisation(
    signing, envelope, author, above, is_signed
):
    content = sent(signing, ham(sender=author, headers=above), envelope)
    assert content.startswith(b"DKIM-Signature") == is_signed


def test_a_host_that_the_config_names_is_signed_for_unless_it_passes_mail_on(signing):
    signing.configure({"site.networks": ["10.0.0.7"]})
    ours = "Received: from a (a [10.0.0.7])\n\tby mx.example.org\n"
    assert verifies(sent(signing, ham(sender=ALICE, headers=ours), HOST), keys(signing))
    assert b"DKIM" not in sent(signing, ham(sender=ALICE, headers=ours + FROM_OUTSIDE), HOST)
    assert b"DKIM" not in sent(signing, ham(sender=ALICE), LOGIN, Abilities(sees_outgoing=False))


def pem(key, form=forms.PrivateFormat.PKCS8, secret=None):
    encryption = forms.BestAvailableEncryption(secret) if secret else forms.NoEncryption()
    return key.private_bytes(forms.Encoding.PEM, form, encryption)


def test_keys_are_taken_from_rspamd_and_opendkim_and_stay_private(site, scratch):
    edwards = ed25519.Ed25519PrivateKey.generate()
    pair = edwards.private_bytes_raw() + edwards.public_key().public_bytes_raw()
    saved = pem(RSA, forms.PrivateFormat.TraditionalOpenSSL).replace(b"\n", b"\r\n")
    files = {"mail.private": b"\xef\xbb\xbf" + saved, "example.org.ed.key": base64.b64encode(pair)}
    for name, content in files.items():
        (scratch / name).write_bytes(content)
        assert ". IN TXT " in run(site, "add", "example.org", "--key", scratch / name).stdout
    ed, mail = keys(site)
    assert (ed["name"], mail["selector"]) == ("ed._domainkey.example.org", "mail")
    assert ed["record"].endswith(base64.b64encode(pair[32:]).decode())
    assert sent(site, ham(sender=ALICE)).count(b"DKIM-Signature") == 2
    assert not any(path.stat().st_mode & 0o077 for path in site.state.rglob("*"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "no private"),
        (b"\xff\x00v=DKIM1", "no private"),
        (pem(RSA, secret=b"x"), "passphrase"),
    ],
    ids=["empty", "other", "encrypted"],
)
def test_a_file_that_is_no_usable_key_is_refused(site, scratch, content, complaint):
    (scratch / "key").write_bytes(content)
    assert complaint in run(site, "add", "a.example", "--key", scratch / "key", codes=(65,)).stderr
    assert "selector" in run(site, "add", "a.example", "--selector", "../a", codes=(65,)).stderr
    assert keys(site) == []


def test_a_new_key_takes_over_once_dns_shows_it(need, signing, scratch, running):
    need("nsd")

    def published(known, port=None):
        records = [(key["name"], "TXT", key["record"]) for key in known]
        return running(DnsServer(scratch / f"dns{len(known)}", records, port)).start()

    dns = published([])
    signing.configure({"dns.resolver": dns.address})
    output = signing.run("doctor", codes=(69,)).stdout
    assert "its signatures fail" in output and "nothing signs the mail of example.com:" in output
    assert "waits" in run(signing, "add", "example.org", "--selector", "new").stdout
    new, old = keys(signing)
    assert verifies(sent(signing, ham(sender=ALICE)), [old])
    dns.stop()
    published([new, old], dns.port)
    signing.start()
    eventually(lambda: [key["state"] for key in keys(signing)] == ["signing", "retired"])
    assert verifies(sent(signing, ham(sender=ALICE)), [new])
    assert "DNS shows the key new._domainkey" in signing.run("doctor", codes=(0, 69)).stdout
    assert "--selector" in run(signing, "remove", "example.org", codes=(65,)).stderr
    run(signing, "remove", "example.org", "--selector", old["selector"])
    assert [key["selector"] for key in keys(signing)] == ["new"]
