"""What several signs need to know of a message, worked out once."""

from functools import cached_property

from spamfilter.checks.base import Evidence
from spamfilter.checks.signs.lists import TENANT_DOMAINS, words_of
from spamfilter.checks.signs.names import is_mentioned, is_named
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.links import split_url
from spamfilter.mail.sender import addresses_in, split_mailbox
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.names import MOST_WORDS

READ_CHARACTERS = 2000  # of the text's start, in which phrases and addresses are looked for
_NAME_CHARACTERS = 200  # of the name, and of the subject, that are cut into words
_MOST_RECIPIENTS = 5  # whose addresses are looked for
_BOUNCERS = ("mailer-daemon", "postmaster")


class View:
    def __init__(self, mail: Evidence) -> None:
        self.mail, self.extract, self.fields = mail, mail.extract, mail.fields
        self.subject = self.fields.get("subject", "")
        self.is_reply = "in-reply-to" in self.fields or "references" in self.fields
        self.name, self.address = mail.sender.name, mail.sender.address
        self.reply_to = split_mailbox(self.fields.get("reply-to", ""))[1]
        self.list_address = split_mailbox(self.fields.get("list-post", ""))[1].removeprefix(
            "mailto:"
        )
        if self.list_address and self.address == self.list_address and self.reply_to:
            # The list has put itself in From, for DMARC's sake, and the author in Reply-To.
            self.name, self.address = split_mailbox(self.fields["reply-to"])
        self.local_part, _, self.domain = self.address.rpartition("@")
        self.registered = registered_domain(self.domain)
        self.is_free_mail = is_free_mail(self.domain)

    @cached_property
    def is_bounce(self) -> bool:
        is_report = self.fields.get("content-type", "").lower().startswith("multipart/report")
        return is_report or any(each in self.fields.get("from", "").lower() for each in _BOUNCERS)

    @cached_property
    def name_words(self) -> list[str]:
        return words_of(self.name[:_NAME_CHARACTERS])[:MOST_WORDS]

    @cached_property
    def subject_words(self) -> list[str]:
        return words_of(self.subject[:_NAME_CHARACTERS])

    @cached_property
    def is_named(self) -> bool:
        """Whether the sender's name is in its domain, as in most good mail that is no person's."""
        is_host = self.is_free_mail and self.domain not in TENANT_DOMAINS
        return not is_host and is_named(self.domain, self.name_words)

    @cached_property
    def is_mentioned(self) -> bool:
        return is_mentioned(self.domain, f"{self.subject} {self.extract.text}")

    @property
    def is_explained(self) -> bool:
        return self.is_named or self.is_mentioned

    @cached_property
    def is_bulk(self) -> bool:
        """Whether it has the form of bulk mail: HTML, with something to click on."""
        links = self.extract.links if self.extract.markup else ()
        return any(not url.startswith(("mailto:", "tel:")) for url, _ in links)

    @cached_property
    def recipients(self) -> list[str]:
        named = addresses_in(self.fields.get("to", ""))
        return [*map(str.lower, self.mail.envelope.recipients[:_MOST_RECIPIENTS]), *named[:1]]

    @property
    def recipient_domains(self) -> list[str]:
        """Those that are the recipients' own."""
        domains = (address.rpartition("@")[2] for address in self.recipients)
        return [domain for domain in domains if "." in domain and not is_free_mail(domain)]

    @cached_property
    def web_links(self) -> list[tuple[str, str, str]]:
        """The host, what follows it, and the text. Not those in a mailing list's footer."""
        footer = self.list_address.rpartition("@")[2]
        links = ((split_url(url), shown) for url, shown in self.extract.links)
        return [
            (host, path, shown)
            for (scheme, host, path), shown in links
            if host and scheme != "mailto" and host != footer
        ]

    @cached_property
    def link_hosts(self) -> set[str]:
        return {host for host, _, _ in self.web_links}

    @cached_property
    def remote_images(self) -> list[str]:
        return [url for url in self.extract.images if "//" in url[:8]]

    def is_senders(self, host: str) -> bool:
        return registered_domain(host) == self.registered
