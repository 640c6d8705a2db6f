"""What a recall moves and teaches, and what it leaves, in a real Dovecot."""

import re
import sqlite3
from contextlib import closing
from string import ascii_lowercase

import pytest
from msgspec.structs import replace

from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from tests.support.dns import DnsServer
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, phish
from tests.support.servers import Server
from tests.support.system import eventually, open_directory, run
from tests.support.users import ALICE, BOB, lessons, move, subjects

SUPPLIER = "billing@supplier.example"
PUBLIC = """
    namespace public {{
      type = public
      prefix = Public.
      location = maildir:{0}/public:INDEXPVT=~/public
    }}
"""
PUBLIC_2_4 = """
    namespace public {{
      type = public
      prefix = Public.
      mail_path = {0}/public
      mail_index_private_path = ~/public
    }}
"""
SHARED = """
    mail_plugins = quota acl
    protocol imap {{
      mail_plugins = quota acl imap_acl
    }}
    plugin {{
      acl = vfile
      acl_shared_dict = file:{0}/public/shared.db
    }}
    namespace shared {{
      type = shared
      separator = .
      prefix = Shared.%%n.
      location = maildir:%%h/Maildir:INDEXPVT=~/shared/%%n
      list = children
    }}
"""


@pytest.fixture
def serve(need, trained, scratch, running):
    """Starts the filter in front of a Dovecot, which it returns."""
    need("dovecot")
    open_directory(scratch / "public", "nobody")

    def serve(extra="", kind=Dovecot):
        dovecot = running(kind(scratch / "dovecot", extra=extra.format(scratch)))
        (Server if "INBOX." in extra else kind).start(dovecot)  # which opens no folder
        settings = {
            "history.days": 30,
            "smtp.next_hop": "lmtp://127.0.0.1:10026",
            "model.trusted_servers": ["mx.example.org"],
            "feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"],
            "feedback.dovecot_config": dovecot.config,
        }
        trained.configure(settings).run("rebuild")
        trained.start()
        return dovecot

    return serve


def proof(sender):
    domain = sender.partition("@")[2]
    return (
        f"Authentication-Results: mx.example.org; dmarc=pass header.from={domain}\n"
        "Received: from out.example (out.example [192.0.2.1]) by mx.example.org with ESMTP;\n"
        " Mon, 3 Mar 2025 10:00:00 +0000\n"
    )


def invoice(number, sender, is_authenticated, subject="Your invoice"):
    body = (
        "Dear customer,\n\nyour invoice for March is ready, and is due within fourteen days.\n"
        "Please pay it into the account that is named below, and quote your customer number.\n"
        "You can see all of your invoices at https://www.supplier.example/invoices\n"
    )
    headers = proof(sender) * is_authenticated
    return ham(number, sender=sender, subject=subject, body=body, headers=headers)


def recalled(dovecot, user=ALICE):
    return [subject for subject in subjects(dovecot, "Junk", user) if "marker" not in subject]


@pytest.mark.parametrize(
    "fake",
    [
        invoice(1, "billing@other.example", False),
        invoice(1, SUPPLIER, False),
        invoice(1, "billing@suppl1er.example", True),
    ],
    ids=["another From", "a forged From", "a look-alike"],
)
def test_the_real_invoice_is_neither_moved_nor_marked_afterwards(serve, trained, scratch, fake):
    dovecot = serve()
    trained.send(fake)
    trained.send(invoice(2, SUPPLIER, True), [BOB])
    row = trained.history(count=2)[0]["id"]
    (scratch / "fake.eml").write_bytes(fake)
    for number, like in enumerate(([scratch / "fake.eml"], [row, "--any-links"]), 1):
        output = trained.run("recall", "--like", *like, "--apply").stdout
        assert "left: it really is from supplier.example" in output
        assert (recalled(dovecot), recalled(dovecot, BOB)) == (["Your invoice"], [])
        assert not [report for report in trained.reports() if report["source"] == "recall"]
        assert trained.check(invoice(3, SUPPLIER, True))["verdict"] == "ham"
        assert "moved 1 copy back" in trained.run("recall", "--undo", number).stdout


def test_a_fake_that_comes_before_the_real_invoice_does_not_get_it_marked(serve, trained):
    dovecot = serve()
    trained.send(ham(99, sender=SUPPLIER, headers=proof(SUPPLIER)))
    trained.send(invoice(1, SUPPLIER, False))
    trained.run("recall", "--like", trained.history(count=2)[1]["id"], "--apply")
    assert recalled(dovecot) == ["Your invoice"]
    assert trained.check(invoice(3, SUPPLIER, True))["verdict"] == "ham"


def test_a_campaign_from_many_authenticated_domains_is_recalled(serve, trained):
    dovecot = serve()
    for number in range(1, 5):
        trained.send(phish(number, headers=proof(f"depot@post{number}.example")))
    trained.history(count=4)
    assert (
        "moved 4 copies to Junk, and taught 4"
        in trained.run("recall", "--like", 1, "--apply").stdout
    )
    assert len(recalled(dovecot)) == 4


def test_a_correspondents_mail_is_left(serve, trained):
    dovecot, friend = serve(), "pat@partner.example"
    with dovecot.login() as client:
        client.create_folder("Sent")
        client.append("Sent", ham(100, sender=ALICE, headers=f"Cc: {friend}\n"))
    warning = phish(2, sender=friend, headers=proof(friend))
    eventually(lambda: trained.check(warning, "--user", ALICE)["tests"] == ["CORRESPONDENT"])
    trained.send(phish(1))
    trained.send(warning)
    trained.history(count=2)
    output = trained.run("recall", "--like", 1, "--apply").stdout
    assert subjects(dovecot, "INBOX") == ["Parcel 2 for Alice"]
    assert re.search("Parcel 2 for Alice +left: its sender is trusted", output)


def use_up_keywords(dovecot, *folders):
    with dovecot.login() as client:
        for folder in folders:
            flags = [f"tag{letter}" for letter in ascii_lowercase]
            client.append(folder, ham(99, subject="marker with keywords"), flags)


@pytest.mark.parametrize("full", [["Junk"], ["INBOX", "Junk"]], ids=" ".join)
def test_a_recall_needs_no_keyword(serve, trained, full):
    dovecot = serve()
    use_up_keywords(dovecot, *full)
    trained.send(phish(1))
    trained.history(count=1)
    assert lessons(trained, dovecot) == []
    trained.run("recall", "--like", 1, "--apply")
    assert (recalled(dovecot), lessons(trained, dovecot)) == (["Parcel 1 for Alice"], [])
    assert "moved 1 copy back" in trained.run("recall", "--undo", 1).stdout
    assert (recalled(dovecot), lessons(trained, dovecot)) == ([], [])
    assert trained.history()[0]["recall"] is None
    if len(full) == 2:  # the user's own moves count again
        for *folders, label in (("INBOX", "Junk", "spam"), ("Junk", "INBOX", "ham")):
            move(dovecot, "Parcel 1", *folders)
            assert lessons(trained, dovecot) == [(ALICE, "Parcel 1 for Alice", label)]


def test_an_undo_erases_a_move_that_was_taken_for_a_report(serve, trained):
    """Earlier releases left this state where a Maildir hid the keyword."""
    dovecot = serve()
    use_up_keywords(dovecot, "INBOX", "Junk")
    trained.send(phish(1))
    trained.history(count=1)
    trained.run("recall", "--like", 1, "--apply")
    lessons(trained, dovecot)
    trained.stop()
    with Ledger.open(load(trained.config)) as ledger:
        (taught,) = (r for _, r in ledger.recent(100) if r.source == "recall")
        ledger.add([replace(taught, user=ALICE, source="maildir", time=taught.time + 1)])
    with closing(sqlite3.connect(trained.state / "feedback.db")) as state, state:
        update = "UPDATE deliveries SET label = 'spam' WHERE substr(delivery, 1, 16) = ?"
        assert state.execute(update, (taught.message,)).rowcount == 1
    trained.start()
    assert "moved 1 copy back, and erased 2" in trained.run("recall", "--undo", 1).stdout
    assert (recalled(dovecot), lessons(trained, dovecot)) == ([], [])


@pytest.mark.parametrize("version", ["2.3", "2.4"])
def test_a_copy_in_a_public_folder_is_recalled_once(serve, trained, request, version):
    if version == "2.3":
        dovecot = serve(extra=PUBLIC)
    else:
        dovecot = serve(extra=PUBLIC_2_4, kind=request.getfixturevalue("dovecot_2_4"))
    with dovecot.login(BOB) as client:
        client.create_folder("Public.Sales")
    trained.send(phish(1), [BOB])
    trained.history(count=1)
    move(dovecot, "Parcel 1", "INBOX", "Public.Sales", BOB)
    assert "moved 1 copy to Junk" in trained.run("recall", "--like", 1, "--apply").stdout
    assert subjects(dovecot, "Public.Sales") == recalled(dovecot) == []
    assert (recalled(dovecot, BOB), lessons(trained, dovecot)) == (["Parcel 1 for Alice"], [])
    assert "moved 1 copy back" in trained.run("recall", "--undo", 1).stdout
    assert subjects(dovecot, "Public.Sales") == ["Parcel 1 for Alice"]
    assert (recalled(dovecot, BOB), lessons(trained, dovecot)) == ([], [])


def test_shared_folders_and_their_rights_are_respected(serve, trained, scratch):
    dovecot = serve(extra=PUBLIC + SHARED)
    for number in (1, 2, 3):
        trained.send(phish(number), [BOB])
    trained.history(count=3)
    with dovecot.login(BOB) as client:
        client.create_folder("Team")
        client.setacl("Team", ALICE, "lrswite")
    move(dovecot, "Parcel 1", "INBOX", "Team", BOB)
    acls = {
        "Sales": f"anyone lri\nuser={ALICE} lrswite\n",
        "News": "anyone lri\n",
        "HR": "anyone l\n",
    }
    for folder, rights in acls.items():
        run("mkdir", "-p", *(scratch / f"public/.{folder}/{d}" for d in ("cur", "new", "tmp")))
        (acl := scratch / f"public/.{folder}/dovecot-acl").write_text(rights)
        run("chown", "-R", "nobody:nogroup", acl.parent)
    (scratch / "public/.HR/cur").chmod(0)
    (scratch / "public/dovecot-acl-list").unlink(missing_ok=True)
    move(dovecot, "Parcel 2", "INBOX", "Public.Sales", BOB)
    move(dovecot, "Parcel 3", "INBOX", "Public.News", BOB)
    with dovecot.login() as client:
        assert any(name.endswith(".Team") for *_, name in client.list_folders())
    result = trained.run("recall", "--like", 1, "--apply")
    output = result.stdout
    assert "could not be searched" in result.stderr and "Public.HR" in result.stderr
    assert "moved 2 copies" in output and re.search("Public.News .* left: no user may", output)
    assert recalled(dovecot, BOB) == ["Parcel 1 for Alice"]
    assert (recalled(dovecot), subjects(dovecot, "Public.Sales")) == (["Parcel 2 for Alice"], [])
    assert "moved 2 copies back" in trained.run("recall", "--undo", 1).stdout
    assert len(subjects(dovecot, "Public.Sales") + subjects(dovecot, "Team", BOB)) == 2


def test_a_forgery_with_only_its_victims_links_is_not_taught(
    need, serve, trained, scratch, running
):
    need("nsd")
    dns = running(
        DnsServer(scratch / "dns", [("_dmarc.supplier.example", "TXT", "v=DMARC1; p=none")])
    )
    trained.configure({"dns.resolver": dns.start().address})
    dovecot = serve()
    received = proof(SUPPLIER).partition("\n")[2].replace("\n", "\r\n").encode()
    trained.send(b"Return-Path: <a@other.example>\r\n" + received + invoice(1, SUPPLIER, False))
    assert "DMARC_FAIL" in str(trained.history(count=1)[0]["tests"])
    assert "not taught as spam" in trained.run("recall", "--like", 1, "--apply").stdout
    assert recalled(dovecot) == ["Your invoice"]
    assert trained.check(invoice(3, SUPPLIER, True))["verdict"] == "ham"


def test_a_recall_makes_junk_under_the_prefix_and_outlasts_a_broken_mailbox(serve, trained):
    dovecot = serve(
        "namespace inbox {{\nprefix = INBOX.\nseparator = .\nmailbox Junk {{\nauto = no\n}}\n}}"
    )
    for number, user in enumerate((ALICE, BOB), 1):
        trained.send(phish(number), [user])
    row = trained.history(count=2)[0]["id"]
    (obstacle := dovecot.homes / "example.org/alice/Maildir/.Junk").write_text("no folder")
    said = trained.run("recall", "--like", row, "--apply", codes=(69,)).stderr
    assert f"moved but those of {ALICE}" in said
    assert len(subjects(dovecot, "INBOX.Junk", BOB)) == 1
    obstacle.unlink()
    trained.run("recall", "--like", row, "--apply")
    assert len(subjects(dovecot, "INBOX.Junk")) == 1
