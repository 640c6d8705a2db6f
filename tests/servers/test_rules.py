"""The recipes of docs/rules.md, through a real Postfix and a real Dovecot."""

import json
import re
import shlex
import smtplib
import tomllib

import pytest

from tests.support.mail import gtube, ham, header, spam, verdict
from tests.support.postfix import POSITIONS
from tests.support.system import ROOT, eventually

ALICE, BOB = "alice@example.org", "bob@example.org"
RECIPES = (ROOT / "docs/rules.md").read_text().partition("## Recipes")[2].partition("\n## ")[0]
SETTINGS = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", RECIPES, re.S)))
(BLOCKING,) = re.findall(r"```sh\n(.*?)```", RECIPES, re.S)
STRANGER = "ADDR=198.51.100.9"


def main_cf(position):
    return POSITIONS[position].get("main", "") + (
        "smtpd_authorized_xclient_hosts = 127.0.0.1\n"
        "virtual_alias_domains = sales.example.org\n"
        f"virtual_alias_maps = inline:{{@sales.example.org={BOB}, postmaster@example.org={BOB}}}\n"
        "smtpd_sasl_auth_enable = yes\nsmtpd_sasl_type = dovecot\n"
    )


def send(content, to=(BOB,), claim=STRANGER, login=""):
    """The code of the reply."""
    with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
        if login:
            client.login(login, "secret")
        else:
            assert client.docmd("XCLIENT", claim)[0] == 220
        try:
            client.sendmail(login or "sender@example.com", to, content)
        except smtplib.SMTPDataError as error:
            return error.smtp_code
    return 250


@pytest.mark.parametrize("position", ["milter", "before-queue"])
def test_the_recipes(start, dovecot, trained, position):
    settings = SETTINGS | {"history.days": 1, "site.domains": ["example.org"]}
    main = main_cf(position) + f"smtpd_sasl_path = {dovecot.directory}/sasl\n"
    start(position, settings, main=main)
    maildir = dovecot.homes / "example.org/bob/Maildir"

    def stored():
        return {*maildir.glob("new/*"), *maildir.glob(".Junk/new/*")}

    def deliver(content, *arguments, **options):
        before = stored()
        assert send(content, *arguments, **options) == 250
        (file,) = eventually(lambda: stored() - before)
        assert (".Junk" in file.parts) == (verdict(file.read_bytes()) == "spam")
        return file.read_bytes()

    def run(commands):
        for line in commands.replace("2030", "2130").splitlines():
            trained.run(*shlex.split(line)[1:])

    def hits():
        lines = trained.run("rules", "list", "--json").stdout.splitlines()
        return {rule["name"]: rule["hits"] for rule in map(json.loads, lines)}

    parcel = ham(90, subject="Your PARCEL is at customs")
    assert verdict(deliver(parcel)) == "ham"
    trained.history(count=1)
    trained.run("train", "--user", BOB, "--ham", "-", stdin=parcel)
    tried = trained.run("rules", "add", "--subject=parcel", "--text=x", "--try").stdout
    assert "at most 1 message of 1 " in tried
    assert "Users kept 1," in tried and "condition text" in tried

    run(BLOCKING)
    call = ham(91, body="Call +1 (202) 555-0143 now")
    eventually(lambda: send(call, ["nobody@example.net"], "NAME=x") == 550)
    assert verdict(deliver(parcel)) == "spam"
    assert verdict(deliver(ham(92, body="See https://www.parcel.example/track/7"))) == "spam"
    assert verdict(deliver(call, ["postmaster@example.org"])) == "spam"
    row = trained.history("--subject", "parcel", count=2)[-1]
    assert row["rules"] == ["parcel"]
    assert 'rule "parcel"' in " ".join(trained.run("explain", row["id"]).stdout.split())

    assert "required=8.0" in header(deliver(ham(93), ["x@sales.example.org"]), "X-Spam-Status")
    assert "required=5.0" in header(deliver(ham(93)), "X-Spam-Status")

    form = spam(94, sender="form@example.org")
    assert verdict(deliver(form, claim="ADDR=192.0.2.80")) == "ham"
    assert verdict(deliver(form)) == "spam"

    outsiders = [f"user{n}@example.net" for n in range(500)]

    assert [send(ham(n), outsiders, login=BOB) for n in range(96, 99)] == [250, 250, 451]
    assert "outbound.recipients_per_hour" in trained.history("--from", BOB, count=3)[-1]["why"]
    trained.stop()
    trained.start()
    assert send(ham(99), outsiders[:1], login=BOB) == 451
    news = "LOGIN=news@example.org"
    assert [send(gtube(n), outsiders, news) for n in range(3)] == [250] * 3

    assert (hits()["parcel"], hits()["contact-form"]) == (1, 1)
    trained.history("--from", "news@example.org", count=3)
    (summary,) = trained.objects("summary")
    assert summary["outbound"]["spam"] == 0
    assert summary["domains"]["sales.example.org"]["messages"] == 1
