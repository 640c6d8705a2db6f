"""What Alice and Bob get through Postfix, and do in Dovecot."""

import itertools
import smtplib

from tests.support.mail import header, spam
from tests.support.system import eventually

ALICE, BOB = "alice@example.org", "bob@example.org"
_markers = itertools.count(1000)


def send(content, *recipients):
    with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
        client.sendmail("sender@example.com", recipients or [ALICE], content)


def subjects(dovecot, folder, user=ALICE):
    return sorted(header(content, "Subject") for content in dovecot.messages(folder, user))


def move(dovecot, subject, source, target, user=ALICE):
    with dovecot.login(user) as client:
        client.select_folder(source)
        client.move(client.search(["SUBJECT", subject]), target)


def lessons(site, dovecot):
    """The users' reports, once the source has seen all that was done."""
    for user in (ALICE, BOB, ALICE):
        subject = f"marker {next(_markers)}"
        with dovecot.login(user) as client:
            client.append("Junk", spam(subject=subject))
        eventually(lambda s=subject: any(r["subject"] == s for r in site.reports()))
    reports = (r for r in site.reports() if r["user"] and "marker" not in r["subject"])
    return [(r["user"], r["subject"], r["label"] + "?" * r["weak"]) for r in reports]
