"""A site in memory, whose users send, keep, rescue and junk mail on a calendar of its own."""

from msgspec.structs import replace

from spamfilter.classifier.reports import CHECK
from spamfilter.config import Config
from spamfilter.config.addresses import is_in
from spamfilter.config.dns import Dns
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.mail import stamp
from spamfilter.mail.authors import read_authors
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.sender import Authentication
from spamfilter.scan import stages
from spamfilter.scan.witnesses import lesson
from tests.support.filter import Filter

_KEY = b"the key of the stamps"
_FIRST_DAY = 1_800_003_600


def passed(domain):
    """The results for mail that this domain sent and signed."""
    return Authentication("pass", "pass", "pass", "none", "pass", (domain,), domain)


class Office:
    def __init__(self, site, count=0, organisations=()):
        # The resolver is never asked: each message comes with its results.
        self.config = Config(
            site=site, organisations=organisations, dns=Dns(resolver="127.0.0.1:1")
        )
        self.filter = Filter(count)
        self.day = 0

    @property
    def now(self):
        return _FIRST_DAY + 86400 * self.day

    def receive(self, content, to, authentication=None, client="203.0.113.5", mail_from=None):
        """Without `authentication`, the From domain passes, if there is just one."""
        if authentication is None:
            authors = read_authors(Message(to_crlf(content)))
            authentication = passed(authors.domains[0]) if authors.is_sole else Authentication()
        is_outside = not is_in(client, self.config.site.networks)
        envelope = Envelope(client, "", "", mail_from, (to,), is_from_outside=is_outside)
        return self._scan(content, envelope, authentication)

    def send(self, content, user, *recipients, source=CHECK):
        """With a login, or with another `source`, as it is found in a Sent folder."""
        envelope = Envelope("10.0.0.9", login=user, mail_from=user, recipients=recipients)
        return self._scan(content, envelope, Authentication(), source)

    def keep(self, scan):
        self._report(scan, "ham", inferred=True)

    def rescue(self, scan):
        self._report(scan, "ham")

    def junk(self, scan):
        self._report(scan, "spam")

    def _scan(self, content, envelope, authentication, source=CHECK):
        own = bool(envelope.login)
        scan = self.filter.scan(content, self.config, envelope, authentication, own=own)
        stages.act(scan, _KEY)
        if marked := stamp.read_stamp(Message(b"".join(scan.marked_message())), _KEY):
            scan.stamp = stamp.sign(marked._replace(time=self.now), scan.message, _KEY)
        if taught := lesson([scan], b""):
            self._learn(replace(taught, time=self.now, source=source))
        return scan

    def _report(self, scan, label, inferred=False):
        mail = ReturnedMail(b"".join(scan.marked_message()), _KEY)
        report = mail.report(label, "maildir", scan.envelope.recipients[0], inferred)
        self._learn(replace(report, time=self.now))

    def _learn(self, entry):
        self.filter.model.seen_by(self.config.hosted.of(entry.user).name).learn(entry)
