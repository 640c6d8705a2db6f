"""What `init` prints, pasted into servers that are already in use, and what `doctor` finds."""

import re
import shlex
import smtplib

import pytest

from spamfilter.config import load
from tests.support.dovecot import Dovecot
from tests.support.mail import gtube, ham, header, spam, verdict
from tests.support.postfix import POSITIONS, SETTINGS, swaks
from tests.support.product import AS_NOBODY, spamfilter
from tests.support.servers import DkimKey, Haraka, OpenDkim, Postfix
from tests.support.system import eventually, free_port, run

POSTSCREEN = """smtp inet n - n - 1 postscreen
smtpd pass - - n - - smtpd
  -o { smtpd_banner = $myhostname ESMTP screened }
"""


def init(file, *arguments):
    """The text of each step, by its title."""
    output = spamfilter("init", "--config", file, *arguments).stdout
    parts = re.split(r"\n#### \d+\. (.*):\n\n", output)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def paste(postfix, steps):
    for title, text in steps.items():
        if "main.cf" in title:
            with (postfix.config / "main.cf").open("a") as file:
                file.write(text)
        elif replaced := re.search(r"master.cf, in place of its (\S+) (\S+) entry", title):
            run("postconf", "-MX", "/".join(replaced.groups()))
            with (postfix.config / "master.cf").open("a") as file:
                file.write(text)
    run("touch", "-d", "2020-01-01", *postfix.config.iterdir())


@pytest.fixture
def existing(need, scratch, running, monkeypatch):
    need("postconf")

    def make(**files):
        postfix = running(Postfix(scratch / "postfix", **files))
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
        return postfix

    return make


@pytest.mark.parametrize("position", ["milter", "after-queue"])
def test_pasted_lines_keep_postscreen_and_opendkim(
    need, existing, dovecot, trained, scratch, running, position
):
    need("opendkim")
    key = DkimKey()
    running(OpenDkim(scratch / "opendkim", key, "shop.example")).start()
    main = "smtpd_milters = inet:127.0.0.1:8891\nnon_smtpd_milters = $smtpd_milters\n"
    main += "milter_default_action = accept\npostscreen_cache_map = \n"
    postfix = existing(master=POSTSCREEN, main=main)
    trained.start(SETTINGS[position] | {"feedback.dovecot_config": dovecot.config})
    assert (
        "warning postfix: its smtpd pass entry does not use"
        in trained.run("doctor", codes=(0, 69)).stdout
    )
    steps = init(scratch / "new.toml", "--position", position)
    paste(postfix, steps)
    postfix.start()
    assert "ESMTP screened" in swaks(key.sign(spam(99, sender="a@shop.example"), "shop.example"))
    (stored,) = eventually(lambda: dovecot.messages("Junk"))
    assert "dkim=pass" in header(stored, "Authentication-Results")
    assert "postscreen" in postfix.log_file.read_text()
    output = trained.run("doctor").stdout
    assert f"ok      postfix: its smtpd pass entry uses the filter ({position})" in output
    assert "warning postfix" not in output
    assert "ok      dovecot:" in output
    local = run("postconf", "-xh", "non_smtpd_milters")
    assert (local.count("8891"), local.count("10027")) == (1, position == "milter")
    again = init(scratch / "again.toml", "--position", position)
    paste(postfix, {title: text for title, text in again.items() if "main.cf" in title})
    assert run("postconf", "-h", "smtpd_milters").count("10027") == (position == "milter")
    trained.stop()
    assert ("451" in swaks(ham())) == (position == "milter")


def test_another_content_filter_keeps_its_ports_and_its_place(existing, scratch):
    master = "smtp inet n - y - - smtpd\n127.0.0.1:10025 inet n - n - - smtpd -o content_filter=\n"
    main = "content_filter = amavis:[127.0.0.1]:10024\n"
    postfix = existing(
        master=master, main=f"{main}receive_override_options = no_address_mappings\n"
    )
    paste(postfix, init(scratch / "new.toml"))
    smtp = load(scratch / "new.toml").smtp
    assert (smtp.listen, smtp.next_hop) == ("127.0.0.1:10034", "smtp://127.0.0.1:10035")
    options = run("postconf", "-P")
    assert "smtp/inet/content_filter = spamfilter:[127.0.0.1]:10034" in options
    assert "127.0.0.1:10035/inet/content_filter = amavis:[127.0.0.1]:10024" in options
    assert re.search("10035/inet/receive_override_options = .*no_address_mappings", options)
    assert run("postconf", "-Fh", "smtp/inet/chroot") == "y\n"


def test_init_warns_of_milters_before_the_queue(existing, scratch):
    existing(main="smtpd_milters = inet:127.0.0.1:8891\n")
    assert "--position milter" in init(scratch / "c", "--position", "before-queue")["Warning"]


def test_init_prints_paths_as_they_are(scratch):
    file = scratch / "mail server/100% 'sure'.toml"
    steps = init(file)
    assert shlex.split(steps["Then run"].splitlines()[-1])[-3:] == ["doctor", "--config", str(file)]
    unit = steps["Save as /etc/systemd/system/spamfilter.service"]
    assert f"serve --config \"{scratch}/mail server/100%% 'sure'.toml\"" in unit


def test_init_prints_the_lines_of_the_installed_dovecot(dovecot_2_4, trained, scratch, running):
    dovecot = running(dovecot_2_4(scratch / "dovecot"))
    for title, text in init(scratch / "c", "--position", "delivery").items():
        if "/etc/dovecot" in title:
            dovecot.install(title.rpartition("/")[2].removeprefix("95-"), text)
    dovecot.start()
    trained.start(SETTINGS["delivery"] | {"feedback.dovecot_config": dovecot.config})
    trained.port = 10024
    trained.send(gtube())
    assert len(dovecot.messages("Junk")) == 1
    assert "junk.sieve files spam" in trained.run("doctor").stdout
    assert "plugin {" in "".join(init(scratch / "d", "--dovecot", "2.3").values())


@pytest.mark.parametrize(
    ("files", "position", "complaint"),
    [
        ({}, "after-queue", "does not use the filter"),
        ({}, "milter", "does not use the filter"),
        (POSITIONS["after-queue"], "before-queue", 'set smtp.position = "after-queue"'),
        (
            POSITIONS["before-queue"] | {"main": "smtpd_milters = inet:a:1"},
            "before-queue",
            "see no",
        ),
        (
            {
                "master": "smtp inet n - n - - smtpd\n127.0.0.1:10025 inet n - n - - smtpd\n",
                "main": "content_filter = smtp:[localhost]:10024",
            },
            "after-queue",
            "mail loop",
        ),
    ],
)
def test_doctor_finds_what_is_wrong_with_postfix(existing, trained, files, position, complaint):
    existing(**files).start()
    output = trained.configure(SETTINGS[position]).run("doctor", codes=(69,)).stdout
    assert re.search(f"failed  postfix: .*{complaint}", output)


def test_doctor_finds_a_missing_junk_rule_and_hook(need, trained, scratch):
    need("doveconf")
    dovecot = Dovecot(scratch / "dovecot")
    trained.configure(SETTINGS["milter"] | {"feedback.dovecot_config": dovecot.config})
    (dovecot.sieve / "junk.sieve").write_text('# if header :is "X-Spam-Flag" "YES"\nkeep;')
    assert "no Sieve rule" in trained.run("doctor").stdout
    (dovecot.sieve / "junk.sieve").unlink()
    output = trained.configure({"feedback.spool": dovecot.spool}).run("doctor", codes=(69,)).stdout
    assert "junk.sieve: No such file" in output
    assert "imap_sieve is off" in output


def test_doctor_asks_the_daemon_and_not_its_own_rights(need, trained, scratch):
    need("unshare")
    old = scratch / "alice/cur/1:2,S"
    old.parent.mkdir(parents=True)
    old.write_bytes(ham())
    old.chmod(0o600)
    run("touch", "-d", "2020-01-01", old)
    listeners = {f"{name}.listen": f"127.0.0.1:{free_port()}" for name in ("milter", "spamd")}
    trained.configure({"feedback.maildirs": [scratch / "alice"], **listeners})
    run("chown", "-R", "nobody", trained.directory)
    assert "can be read as root" in trained.run("doctor").stdout
    trained.start(prefix=AS_NOBODY)
    eventually(lambda: trained.status()["unreadable"])
    output = trained.configure({"policy.spam_score": 7}).run("doctor", codes=(69,)).stdout
    assert "the daemon cannot read" in output
    assert "runs with other settings for policy:" in output
    assert output.count("listening on") == 3


def test_a_message_through_haraka_comes_back_as_it_was_scanned(
    need, dovecot, trained, scratch, running
):
    need("haraka", "postconf")
    trained.start({"spamd.listen": "127.0.0.1:10783", "policy.subject_tag": "[SPAM]"})
    running(Postfix(scratch / "postfix")).start()
    running(Haraka(scratch / "haraka")).start()
    with smtplib.SMTP("127.0.0.1", Haraka.port, "client.example") as client:
        client.sendmail("a@example.com", ["alice@example.org"], spam(99, subject="cash prize"))
    (stored,) = eventually(lambda: dovecot.messages("Junk"))
    assert stored.index(b"X-Spam-Stamp") > stored.index(b"\nFrom:")
    assert verdict(stored) == "spam"
    scanned = float(header(stored, "X-Spam-Score"))
    assert trained.check(stored)["score"] == pytest.approx(scanned, abs=0.3)
    trained.run("train", "--ham", "-", stdin=stored)
    report = trained.reports()[-1]
    assert (report["subject"], report["verdict"]) == ("cash prize", "spam")


@pytest.mark.parametrize("version", ["2.3", "2.4"])
def test_the_sieve_scripts_compile_as_the_manual_says(need, scratch, request, version):
    need("sievec")
    kind = Dovecot if version == "2.3" else request.getfixturevalue("dovecot_2_4")
    dovecot = kind(scratch / "dovecot", imapsieve=True)
    for name in ("junk", "report"):
        run("sievec", "-c", dovecot.config, dovecot.sieve / f"{name}.sieve")
        assert (dovecot.sieve / f"{name}.svbin").exists()
