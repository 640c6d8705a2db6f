"""A real IMAP client acts in a real Dovecot, and each source must draw the same lessons."""

import pytest

from tests.support.console import Console
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, header, message, spam
from tests.support.mailbox import USER, Mailbox
from tests.support.servers import Certificates
from tests.support.system import eventually, free_port, run


@pytest.mark.parametrize(
    ("sources", "location", "version"),
    [
        (["maildirs"], "maildir:~/Maildir:LAYOUT=fs", "2.3"),
        (["imap"], "mdbox:~/mdbox", "2.3"),
        (["spool"], "sdbox:~/sdbox", "2.3"),
        (["spool"], "sdbox:~/sdbox", "2.4"),
        (["maildirs", "imap", "spool"], "maildir:~/Maildir", "2.4"),
    ],
)
def test_every_row_of_the_table(mailbox, sources, location, version):
    compression = "plugin {\n zlib_save = zstd\n}" if "fs" in location else ""
    box = mailbox(sources, {"feedback.kept_days": 0}, version, location=location, extra=compression)
    passed = (
        "moved",
        "copied",
        "binned",
        "keyword",
        "answered",
        "flagged",
        "kept",
        "untouched",
        "regretted",
    )
    marked = ("ours", "rescued", "archived", "emptied", "foreign bin", "not junk", "read in junk")
    for number, name in enumerate(passed, 100):
        box.site.send(ham(number, subject=f"[{name}]"))
    for number, name in enumerate(marked, 100):
        box.site.send(spam(number, subject=f"[{name}]"))
    assert len(box.dovecot.messages("Junk")) == len(marked)
    assert box.lessons() == []

    box.act("INBOX", "moved", "move", "Junk")
    box.act("INBOX", "regretted", "move", "Junk")
    box.act("INBOX", "copied", "copy", "Junk")
    box.act("INBOX", "binned", "move", "Deleted Items")
    box.act("INBOX", "keyword", "add_flags", ["$Junk"])
    box.act("INBOX", "answered", "add_flags", ["\\Answered"])
    box.act("INBOX", "flagged", "add_flags", ["\\Flagged"])
    box.act("INBOX", "kept", "add_flags", ["\\Seen"])
    box.act("Junk", "rescued", "move", "INBOX")
    box.act("Junk", "archived", "copy", "Archive")
    box.act("Junk", "archived", "delete_messages")
    box.act("Junk", "emptied", "move", "Deleted Items")
    box.act("Junk", "foreign bin", "move", "Gelöscht")
    box.act("Junk", "not junk", "add_flags", ["NonJunk"])
    box.act("Junk", "read in junk", "add_flags", ["\\Seen", "\\Flagged"])
    expected = dict.fromkeys(("moved", "copied", "keyword", "regretted"), "spam")
    expected |= dict.fromkeys(("rescued", "archived", "not junk"), "ham")
    expected |= dict.fromkeys(("answered", "flagged", "kept"), "ham?")
    assert box.lessons() == sorted(expected.items())

    box.act("INBOX", "copied", "add_flags", ["\\Flagged"])
    box.act("Junk", "moved", "delete_messages")
    box.client.expunge()
    box.act("Junk", "regretted", "move", "Archive")
    box.act("Junk", "not junk", "move", "INBOX")
    box.settle()
    box.act("INBOX", "not junk", "move", "Junk")
    # A slow source may tell of the first move after a quick one has told of the second. Its next
    # pass sets that right.
    expected |= {"regretted": "ham", "not junk": "spam"}
    eventually(lambda: box.lessons() == sorted(expected.items()))
    assert box.act("INBOX", "untouched", "get_flags").popitem()[1] in ((), (b"\\Recent",))
    assert "Error: sieve" not in box.dovecot.log_file.read_text()


@pytest.mark.parametrize("source", ["maildirs", "imap", "spool"])
def test_marked_spam_that_was_never_in_junk_teaches_nothing(mailbox, source):
    box = mailbox([source], extra="plugin {\n sieve_after =\n}")
    box.site.send(spam(99, subject="[unfiled]"))
    box.settle()
    box.act("INBOX", "unfiled", "add_flags", ["\\Flagged"])
    box.act("INBOX", "unfiled", "move", "Archive")
    assert box.lessons() == []


@pytest.mark.parametrize("source", ["maildirs", "imap", "spool"])
def test_a_reply_to_mail_in_the_sent_folder_is_known(mailbox, source):
    box = mailbox([source], {"model.trusted_servers": ["mx"]})
    box.client.create_folder("Sent")
    box.client.append("Sent", ham(100, sender=USER, headers="Cc: pat@partner.example\n"))
    reply = ham(101, sender="pat@partner.example", headers="References: <ham.100@mail.example>\n")
    reply = b"Authentication-Results: mx; dkim=pass header.d=partner.example\r\n" + reply
    eventually(lambda: box.site.check(reply, "--user", USER)["tests"] == ["REPLY"])
    assert box.site.check(reply, "--user", "bob@example.org")["tests"] == []


@pytest.mark.parametrize("source", ["maildirs", "imap", "spool"])
def test_machines_are_not_taken_for_people(mailbox, source):
    declared = "namespace inbox {\n mailbox Kasseret {\n special_use = \\Trash\n }\n}"
    box = mailbox([source], {"feedback.kept_days": 0}, extra=declared)
    rule = 'require "fileinto"; if header :contains "Subject" "[filed" { fileinto "Junk"; }'
    box.dovecot.set_script(USER, rule)
    box.client.create_folder("Gerümpel")
    for number, name in enumerate(("guessed", "put back", "filed by rule", "outlook junk"), 100):
        box.site.send(ham(number, subject=f"[{name}]", sender=f"a{number}@ham.example"))
    for number, name in enumerate(("unknown bin", "declared bin", "outlook", "renamed"), 100):
        box.site.send(spam(number, subject=f"[{name}]"))
    box.settle()

    def append(subject, source, target):
        (content,) = box.act(source, subject, "fetch", ["BODY.PEEK[]"]).values()
        box.client.append(target, content[b"BODY[]"])

    box.act("INBOX", "guessed", "add_flags", ["NonJunk"])
    box.act("INBOX", "put back", "move", "Junk")
    box.act("Junk", "unknown bin", "move", "Gerümpel")
    box.settle()
    append("put back", "Junk", "INBOX")
    box.client.create_folder("Kasseret")
    box.act("Junk", "declared bin", "move", "Kasseret")
    for subject, *folders in (("outlook", "Junk", "INBOX"), ("outlook junk", "INBOX", "Junk")):
        append(subject, *folders)
        box.settle()
        box.act(folders[0], subject, "delete_messages")
        box.client.expunge()
    expected = {"put back": "spam", "outlook": "ham", "outlook junk": "spam"}
    expected |= {} if source == "spool" else {"filed by rule": "spam?"}
    assert box.lessons() == sorted(expected.items())

    box.client.select_folder("INBOX")
    box.client.rename_folder("Junk", "Old")
    box.client.select_folder("Junk")
    assert box.lessons() == sorted(expected.items())
    later = [ham(200, sender=f"a{number}@ham.example") for number in (101, 102)]
    assert [box.site.check(m, "--user", USER)["reason"] for m in later] == ["reported", "model"]


@pytest.mark.parametrize("source", ["maildirs", "imap"])
def test_a_rescue_into_a_folder_of_ones_own_counts_beside_a_declared_trash(mailbox, source):
    trash = "namespace inbox {\n mailbox Trash {\n auto = create\n special_use = \\Trash\n }\n}"
    box = mailbox([source], extra=trash)
    box.client.select_folder("Trash")
    box.site.send(spam(99, subject="[rescued]"))
    box.settle()
    box.client.create_folder("Projects")
    box.act("Junk", "rescued", "move", "Projects")
    assert box.lessons() == [("rescued", "ham")]


def test_a_users_own_rule_keeps_marked_mail_in_the_inbox(mailbox):
    box = mailbox(["maildirs"])
    box.dovecot.set_script(
        USER, 'require "fileinto"; if address "from" "a@shop.example" { fileinto "INBOX"; }'
    )
    for sender in ("a@shop.example", "b@shop.example"):
        box.site.send(spam(99, sender=sender, subject="[offer]"))
    assert [header(m, "From") for m in box.dovecot.messages()] == ["a@shop.example"]
    assert box.lessons() == []


def test_a_site_with_imapsieve_alone_becomes_ready(need, site, scratch, running):
    need("dovecot")
    box = Mailbox(site, running(Dovecot(scratch / "dovecot", imapsieve=True)).start(), ["spool"])
    for make, folder in ((spam, "Junk"), (ham, None)):
        for number in range(25):
            site.send(make(number))
        box.client.select_folder("INBOX")
        if folder:
            box.client.move(box.client.search(), folder)
        else:
            box.client.add_flags(box.client.search(), ["\\Seen"])
    eventually(lambda: site.metric("model_ready"))
    assert [site.check(make(99))["verdict"] for make in (ham, spam)] == ["ham", "spam"]
    eventually(lambda: len(list(box.dovecot.spool.glob("*.read"))) == 5)


@pytest.mark.parametrize("source", ["maildirs", "imap", "spool"])
def test_what_users_do_while_the_daemon_is_down_is_learned_later(mailbox, source):
    box = mailbox([source])
    box.site.send(spam(99, subject="[rescued]"))
    box.settle()
    box.site.stop()
    box.act("Junk", "rescued", "move", "INBOX")
    box.start()
    assert box.lessons() == [("rescued", "ham")]
    eventually(lambda: not list(box.dovecot.spool.iterdir()))


def test_imap_reconnects_and_a_new_uidvalidity_is_no_move(mailbox):
    box = mailbox(["imap"])
    box.site.send(ham(99, subject="[copied]"))
    box.settle()
    box.act("INBOX", "copied", "copy", "Junk")
    box.settle()
    old = box.client.select_folder("INBOX")[b"UIDVALIDITY"]
    box.client.logout()
    doveadm = ("doveadm", "-c", box.dovecot.directory / "dovecot.conf")
    run(*doveadm, "mailbox", "update", "-u", USER, "--uid-validity", old + 1000, "INBOX")
    run(*doveadm, "kick", USER)
    eventually(lambda: box.site.events("unreadable"))
    box.client = box.dovecot.login()
    assert box.client.select_folder("INBOX")[b"UIDVALIDITY"] != old
    assert box.lessons() == [("copied", "spam")]


@pytest.mark.parametrize("port", [{}, {"port": 143, "starttls": True}])
def test_imap_sends_no_password_to_a_server_that_does_not_verify(mailbox, scratch, port):
    site = mailbox(["imap"]).site
    account = (
        site.settings["feedback.imap"][0] | {"password_file": site.directory / "password"} | port
    )
    site.reload({"feedback.imap": [account]})
    assert "ok      feedback (imap)" in site.run("doctor").stdout
    site.reload({"feedback.imap": [account | {"ca": Certificates(scratch / "other").ca}]})
    assert "CERTIFICATE_VERIFY_FAILED" in eventually(lambda: site.events("unreadable"))[0]["cause"]
    eventually(lambda: site.metric("feedback_unreadable", source="imap") == 1)


def test_a_move_teaches_a_category_and_the_next_such_message_is_filed(mailbox):
    sieve = "plugin {\n sieve_after2 = SIEVE/categories.sieve\n}"
    box = mailbox(["maildirs"], {"categories": {"Receipts": ["Receipts"]}}, extra=sieve)
    box.site.send(message("receipt", 1, subject="[first]"))
    box.act("INBOX", "first", "move", "Receipts")
    eventually(lambda: box.site.metric("learned_messages", label="Receipts") == 1)
    box.site.send(message("receipt", 2, subject="[second]"))
    box.site.send(ham(99, subject="[other]"))
    assert [header(m, "Subject") for m in box.dovecot.messages("Receipts")] == [
        "[first]",
        "[second]",
    ]
    assert box.lessons() == [("first", "Receipts")]


def test_the_console_teaches_a_message_from_an_imap_mailbox(mailbox):
    box = mailbox(["imap"], {"history.days": 1, "console.listen": f"127.0.0.1:{free_port()}"})
    box.site.send(ham(100, subject="[wanted]"))
    box.settle()
    assert (
        "report+is+stored"
        in Console(box.site).sign_in().post("/messages/1", label="ham").headers["Location"]
    )
    assert (box.site.reports()[-1]["subject"], box.site.reports()[-1]["source"]) == (
        "[wanted]",
        "console",
    )


@pytest.mark.parametrize("form", ["lz4", "bz2"])
def test_a_compressed_maildir_teaches(mailbox, form):
    box = mailbox(["maildirs"], extra=f"plugin {{\n zlib_save = {form}\n}}")
    content = ham(100, subject="[long]", body="".join(f"line {n}\n" for n in range(30_000)))
    box.site.send(content)
    box.act("INBOX", "long", "move", "Junk")
    (file,) = box.dovecot.homes.glob("*/alice/Maildir/.Junk/[cn]*/*")
    assert file.read_bytes().startswith({"lz4": b"Dovecot-LZ4", "bz2": b"BZh"}[form])
    assert box.lessons() in ([("long", "spam")], [("long", "spam?")])
    assert box.site.run("forget", "-", stdin=content).stdout == "erased 1 report\n"
    assert "damaged" in box.site.run("check", stdin=file.read_bytes()[:-99], codes=(65,)).stderr


def test_an_encrypted_maildir_is_named_as_such_and_imapsieve_teaches(mailbox, scratch):
    key, public = scratch / "key.pem", scratch / "public.pem"
    run("openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "group:P-256", "-out", key)
    run("openssl", "pkey", "-in", key, "-pubout", "-out", public)
    key.chmod(0o644)
    box = mailbox(
        ["maildirs", "spool"],
        extra=f"mail_plugins = mail_crypt\nprotocol lmtp {{\n mail_plugins = mail_crypt\n}}\n"
        f"protocol imap {{\n mail_plugins = mail_crypt imap_sieve\n}}\n"
        f"plugin {{\n mail_crypt_global_private_key = <{key}\n"
        f" mail_crypt_global_public_key = <{public}\n mail_crypt_save_version = 2\n}}",
    )
    box.site.send(ham(100, subject="[secret]"))
    box.act("INBOX", "secret", "move", "Junk")
    assert box.lessons() == [("secret", "spam")]
    (cause,) = eventually(lambda: box.site.status()["unreadable"]).values()
    assert "mail_crypt: learn through imapsieve" in cause
    box.site.stop()
    assert "mail_crypt" in box.site.run("doctor", codes=(69,)).stdout
