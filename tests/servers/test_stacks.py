"""The shipped snippets and nothing added, in servers that are set up as sites have them."""

import base64
import re
import smtplib

import pytest

from spamfilter.admin.doctor.examination import examine
from spamfilter.admin.servers.dovecot import examine_dovecot, maildir_pattern
from spamfilter.admin.servers.exim import examine_exim
from spamfilter.admin.servers.postfix import examine_postfix
from spamfilter.admin.site import examine_settings
from spamfilter.config import load
from spamfilter.feedback.folders import Role
from spamfilter.feedback.sources.doveconf import local_folder_roles
from tests.auth import zone
from tests.auth.zone import FRIEND, STRANGER, signed
from tests.servers.test_setup import init
from tests.support.dns import DnsServer
from tests.support.dovecot import Dovecot
from tests.support.mail import gtube, ham, header
from tests.support.mail_site import ALICE, MailSite, postfix_with_xclient
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.servers import Postfix, snippet
from tests.support.system import eventually, free_port, open_directory, run

BOB, BANK = "bob@example.org", "service@bank.example"


def said(diagnoses):
    return "\n".join(" ".join(diagnosis) for diagnosis in diagnoses)


@pytest.mark.parametrize("position", ["after-queue", "delivery"])
def test_logins_long_lines_and_a_port_proxy(need, trained, dovecot, scratch, running, position):
    need("nsd")
    postfix = running(postfix_with_xclient(scratch / "postfix", position))
    dns = running(DnsServer(scratch / "dns", zone.RECORDS)).start()
    mail = MailSite(trained.configure(SETTINGS[position]), dovecot, dns, postfix.start)
    mail.start({"history.days": 1, "feedback.maildirs": []})
    long_line = signed(ham(1, sender=BANK) + b"agenda " * 300 + b"\r\n", "bank.example")
    assert "DMARC_PASS" in mail.deliver(long_line, STRANGER, BANK)[1]

    proxy, own = "172.18.0.1", ham(2, sender=BOB)
    assert "UNCHECKED_OWN_DOMAIN" not in mail.deliver(own, proxy, BOB)[1]
    for name in ("a", "b", "c"):
        with smtplib.SMTP("127.0.0.1", 25, f"mx.{name}.example") as client:
            client.docmd(f"XCLIENT ADDR={proxy}")
            client.sendmail(f"x@{name}.example", BOB, ham(3))
    trained.history(count=5)
    assert "so strangers' mail counts as the site's own" in said(examine(load(trained.config)))
    trained.reload({"site.networks": ["127.0.0.1"]})
    stored = mail.stored(own, proxy, BOB).read_bytes()
    assert (header(stored, "X-Spam-Flag"), bool(header(stored, "X-Spam-Warning"))) == (None, True)
    assert mail.deliver(ham(4, sender=BANK), proxy, BANK) == ("ham", {"SENDER_UNKNOWN"})
    assert "DMARC_PASS" in mail.deliver(ham(5, sender=BANK), FRIEND, BANK)[1]
    assert f"warning clients a proxy or NAT at {proxy}" in said(examine(load(trained.config)))


def test_own_mail_behind_a_mask_is_not_junked_with_dns_off(trained):
    trained.configure({"site.domains": ["example.org"], "site.networks": ["127.0.0.1"]})
    received = "Received: from app (unknown [172.18.0.1])\n\tby mx\n"
    result = trained.check(ham(1, sender=BOB, headers=received))
    assert (result["verdict"], result["tests"]) == ("ham", ["UNCHECKED_OWN_DOMAIN"])


def test_a_login_that_postfix_does_not_name_is_no_forger(start, dovecot, trained, monkeypatch):
    master = "smtp inet n - n - - smtpd\n  -o smtpd_sasl_authenticated_header=no\n"
    main = POSITIONS["delivery"]["main"] + "smtpd_sasl_auth_enable = yes\n"
    main += f"smtpd_sasl_type = dovecot\nsmtpd_sasl_path = {dovecot.directory}/sasl\n"
    postfix = start("delivery", {"site.domains": ["example.org"]}, master=master, main=main)
    for number, has_login in enumerate((True, False)):
        with smtplib.SMTP("127.0.0.1", 25, "pc", source_address=("127.0.0.9", 0)) as client:
            if has_login:
                client.login(BOB, "secret")
            client.sendmail(BOB, ALICE, ham(number, sender=BOB))
    assert b"ESMTPA" in eventually(dovecot.messages)[0]
    assert b"FORGED_DOMAIN" in eventually(lambda: dovecot.messages("Junk"))[0]
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    assert "smtp does not name logins" in said(examine_postfix(load(trained.config)))


def test_exim_tells_a_login_from_a_forger(need, trained, scratch, monkeypatch):
    need("exim4")
    port, spool = free_port(), open_directory(scratch / "exim", "Debian-exim")
    trained.start({"spamd.listen": f"127.0.0.1:{port}", "site.domains": ["example.org"]})
    file, acl = scratch / "exim.conf", snippet("exim/acl_check_data.conf")
    file.write_text(
        f"primary_hostname = mx.example.org\nspamd_address = 127.0.0.1 {port}\nkeep_environment =\n"
        f"spool_directory = {spool}\nlog_file_path = {spool}/%slog\nqueue_only\n"
        f"acl_smtp_rcpt = accept\nacl_smtp_data = data\nbegin acl\ndata:\n{acl}\n  accept\n"
        "begin authenticators\nplain:\n  driver = plaintext\n  public_name = PLAIN\n"
        "  server_condition = ${if eq{$auth3}{secret}}\n"
    )
    exim = ("exim4", "-C", file)
    login = f"AUTH PLAIN {base64.b64encode(b'bob%cbob%csecret' % (0, 0)).decode()}\r\n"
    envelope = f"MAIL FROM:<{BOB}>\r\nRCPT TO:<{ALICE}>\r\nDATA\r\n{ham(sender=BOB).decode()}.\r\n"
    # With a name and an ident, Exim folds its Received field before the address.
    client = ("-oMa", STRANGER, "-oMs", "pc.example", "-oMt", "user")
    for greeting in (login, ""):
        run(*exim, "-bs", *client, input=f"EHLO laptop\r\n{greeting}{envelope}QUIT\r\n")
    logged = [(event["client"], event["verdict"]) for event in trained.events("message")]
    assert logged == [(STRANGER, "ham"), (STRANGER, "spam")]

    wrapper = open_directory(scratch / "bin") / "exim4"
    wrapper.write_text(f'#!/bin/sh\nexec {run("which", "exim4").strip()} -C {file} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=":")
    for old, new, finding in (
        ("", "", "ok exim"),
        (" X-Spam-Warning :", "", "forge X-Spam-Warning:"),
        ("require spam", "warn spam", "passes unscanned"),
    ):
        file.write_text(file.read_text().replace(old, new))
        assert finding in said(examine_exim(load(trained.config)))


def test_spam_is_filed_under_dovecots_prefix(need, trained, scratch, running, monkeypatch):
    need("dovecot")
    extra = "namespace inbox {\n prefix = INBOX.\n separator = .\n mailbox Junk {\n auto = no\n}\n}"
    dovecot = running(Dovecot(scratch / "dovecot", imapsieve=True, extra=extra))
    super(Dovecot, dovecot).start()
    trained.start(SETTINGS["delivery"] | {"feedback.dovecot_config": dovecot.config}).port = 10024
    with dovecot.login() as client:
        client.create_folder("INBOX.Junk")
    trained.send(gtube())
    assert len(dovecot.messages("INBOX.Junk")) == 1
    with dovecot.login() as client:
        client.select_folder("INBOX.Junk")
        client.move(client.search(), "INBOX")
    (report,) = dovecot.spool.glob("*.report")
    assert report.read_bytes().split(b"\n")[3:5] == [b"INBOX", b"junk"]
    config = load(trained.config)
    assert "warning dovecot spam stays in the inbox of users" in said(examine_dovecot(config))
    dovecot.install("junk.sieve", 'if header :is "X-Spam-Flag" "YES" { fileinto :create "Junk"; }')
    assert "failed dovecot spam stays in the inbox" in said(examine_dovecot(config))

    monkeypatch.setenv("CONFIG_FILE", str(dovecot.config))
    steps = init(scratch / "new.toml")
    dovecot.install("junk.sieve", steps["Save as /etc/dovecot/sieve/junk.sieve"])
    run("sievec", dovecot.sieve / "junk.sieve")
    trained.send(gtube(), [BOB])
    assert len(dovecot.messages("INBOX.Junk", BOB)) == 1
    assert said(examine_dovecot(config)).startswith("ok dovecot")
    assert f"import --maildirs '{dovecot.homes}/*/*/Maildir'" in "".join(steps.values())


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ("mail_location = maildir:/var/vmail/%Ld/%n:LAYOUT=fs", "/var/vmail/*/*"),
        ("mail_driver = maildir\nmail_home = /v/%{user | domain}\nmail_path = ~/M", "/v/*/M"),
        ("mail_location = maildir:~/Maildir\nuserdb {\n  driver = passwd\n}", "/home/*/Maildir"),
        ("mail_location = maildir:~/Maildir", ""),
        ("mail_location = mdbox:~/mdbox", None),
    ],
)
def test_the_maildirs_are_found_in_dovecots_settings(settings, pattern):
    assert maildir_pattern(settings) == pattern


def test_folders_keep_their_roles_while_doveconf_fails(need, site, scratch):
    need("doveconf")
    (open_directory(scratch / "conf.d") / "15-mailboxes.conf").write_text(
        "namespace inbox {\n  mailbox Filtered {  # ours\n    special_use=\\Junk\n  }\n"
        "  #mailbox Old {\n  #  special_use = \\Junk\n  #}\n}\n"
    )
    (file := scratch / "dovecot.conf").write_text("!include sql.conf\n!include conf.d/*.conf\n")
    config = load(site.configure({"feedback.dovecot_config": file}).config)
    roles = local_folder_roles(config)
    assert (roles.of("Filtered").role, roles.of("Old").role) == (Role.JUNK, Role.UNKNOWN)
    assert re.match("warning dovecot not checked.*line 1", said(examine_dovecot(config)))


def test_doctor_names_the_steps_that_an_older_site_needs(need, site, scratch, monkeypatch):
    need("postconf", "doveconf")
    master = re.sub(".*line_length_limit.*\n", "", POSITIONS["after-queue"]["master"])
    master = master.replace("sasl_authenticated_header", "hide_client_session")
    postfix = Postfix(scratch / "postfix", master)
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    old = "sieve_before = SIEVE/junk.sieve\n imapsieve_mailbox2_before = /report-from-junk.sieve"
    dovecot = Dovecot(scratch / "dovecot", extra=f"plugin {{\n{old}\n}}")
    settings = {"site.domains": ["example.org"], "feedback.dovecot_config": dovecot.config}
    settings["policy.warning_tag"] = "[Caution]"
    config = load(site.configure(SETTINGS["after-queue"] | settings).config)
    text = said([*examine_postfix(config), *examine_dovecot(config), *examine_settings(config)])
    for step in ("-o smtp_line_length_limit=0", "hook of 0.1.0", "as sieve_after", "warning_tag"):
        assert step in text
    assert "replies earn nothing" in text
    assert "failed postfix all mail on port 25 passes for a user's" in text
    (postfix.config / "main.cf").write_text("no setting\n")
    assert said(examine_postfix(config)).startswith("warning postfix not checked")


def test_doctor_sees_a_junk_rule_that_dovecot_skips(dovecot, trained):
    """As when the old filter's sieve_after is removed, and ours was given the next number."""
    dovecot.stop()
    file = dovecot.sieve / "junk.conf"
    file.write_text(file.read_text().replace("sieve_after =", "sieve_after2 ="))
    dovecot.start()
    trained.start(
        {"smtp.next_hop": "lmtp://127.0.0.1:10026", "feedback.dovecot_config": dovecot.config}
    )
    trained.send(gtube())
    assert len(dovecot.messages("INBOX")) == 1
    assert "failed dovecot Dovecot skips sieve_after2" in said(
        examine_dovecot(load(trained.config))
    )
