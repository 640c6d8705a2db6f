"""Sends a notice once, however many hosts and restarts there are.

A host claims a notice in the ledger before it sends, and gives the claim back if that fails. So a
crash in between can lose a notice, but never repeat one.
"""

import smtplib
import socket
import time
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP, SMTPUTF8
from email.utils import formatdate, make_msgid

from spamfilter.config import Config, parse_next_hop
from spamfilter.ledger.ledger import Ledger
from spamfilter.logs import log
from spamfilter.mail.domains import canonical
from spamfilter.mail.message import Message
from spamfilter.mail.stamp import NOTICE, notice_signature
from spamfilter.reputation.aliases import id_of

KEPT_DAYS = 30  # after its cause was last seen, a claim is erased
_SECONDS = 20


class Postbox:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger, self._database = config, ledger, ledger.database

    def last_sent(self, name: str) -> float:
        found = self._database.run("SELECT sent FROM notices WHERE id = ?", (id_of(name),))
        return float(found[0][0]) if found else 0.0

    def send_once(self, name: str, since: float, to: str, subject: str, text: str) -> None:
        """Sends the notice, unless one of this name was sent or requested after `since`.

        May raise `OSError`.
        """
        run, key, now = self._database.run, id_of(name), time.time()
        with self._database.writing():
            run("DELETE FROM notices WHERE seen < ?", (now - KEPT_DAYS * 86400,))
            before = run("SELECT sent, seen FROM notices WHERE id = ?", (key,))
            is_due = not before or before[0][1] < since
            self._note(key, now if is_due else before[0][0], now)
        try:
            if is_due:
                self._send(canonical(to), subject, text)
        except OSError:
            with self._database.writing():
                self._note(key, *(before[0] if before else (0.0, 0.0)))
            raise

    def _note(self, key: bytes, sent: float, seen: float) -> None:
        self._database.run(
            "INSERT INTO notices VALUES (?, ?, ?) ON CONFLICT (id)"
            " DO UPDATE SET sent = excluded.sent, seen = excluded.seen",
            (key, sent, seen),
        )

    def _send(self, to: str, subject: str, text: str) -> None:
        host, port, _ = parse_next_hop(self._config.notices.server).address
        options = [] if to.isascii() else ["SMTPUTF8"]
        with closing(smtplib.SMTP(host, port, socket.gethostname(), _SECONDS)) as server:
            try:
                server.sendmail("", [to], self._written(to, subject, text), options)
            except smtplib.SMTPRecipientsRefused as error:
                if error.recipients[to][0] < 500:
                    raise
                # A retry would be refused too.
                log.warning("notice refused", code=error.recipients[to][0])
            except smtplib.SMTPDataError as error:
                if error.smtp_code < 500:
                    raise
                log.warning("notice refused", code=error.smtp_code)
            except smtplib.SMTPNotSupportedError:
                log.warning("notice refused", cause="the server does not offer SMTPUTF8")
            with suppress(OSError):  # the server has the notice, so it must not be sent again
                server.quit()

    def _written(self, to: str, subject: str, text: str) -> bytes:
        ours, domain = self._config.hosted.domains, to.rpartition("@")[2]
        domain = domain if domain in ours or not ours else ours[0]
        mail = EmailMessage(SMTP if to.isascii() else SMTPUTF8)
        mail["From"], mail["To"], mail["Subject"] = (
            f"Spam filter <postmaster@{domain}>",
            to,
            subject,
        )
        mail["Date"], mail["Message-ID"] = formatdate(localtime=True), make_msgid(domain=domain)
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(text, cte="quoted-printable")  # which no server recodes
        signature = notice_signature(Message(content := bytes(mail)), self._ledger.stamp_key())
        return f"{NOTICE}: {signature}\r\n".encode() + content
