"""What several signs need to know of a message, worked out once."""

import re
from functools import cached_property

from spamfilter.checks.base import Evidence
from spamfilter.checks.signs.lists import SOCIAL_SITES, TENANT_DOMAINS, words_of
from spamfilter.checks.signs.names import is_in_address, is_latin, is_mentioned, is_named
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.links import split_url
from spamfilter.mail.sender import addresses_in, split_mailbox
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.names import MOST_WORDS, spelled_out

READ_CHARACTERS = 2000  # of the text's start, in which phrases and addresses are looked for
_NAME_CHARACTERS = 200  # of the name, and of the subject, that are cut into words
_GREETING_CHARACTERS = 30
_MOST_RECIPIENTS = 5  # whose addresses are looked for
# What a signature or a footer links to. None of it asks the reader to do anything.
_SMALL_PRINT = re.compile(
    r"privac|legal|terms|disclaim|imprint|impressum|datenschutz|agb|aviso|mentions|gdpr|rgpd|rodo"
    r"|^/(?:[a-z]{2}(?:-[a-z]{2})?/?|index\.\w+|about\S{0,9}|contact\S{0,9}|kontakt/?)?(?:\?utm_\S*)?$",
    re.I,
)


class View:
    def __init__(self, mail: Evidence) -> None:
        self.mail, self.extract, self.fields = mail, mail.extract, mail.fields
        self.subject = self.fields.get("subject", "")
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
    def name_words(self) -> list[str]:
        return words_of(self.name[:_NAME_CHARACTERS])[:MOST_WORDS]

    @cached_property
    def subject_words(self) -> list[str]:
        return words_of(self.subject[:_NAME_CHARACTERS])

    @cached_property
    def is_named(self) -> bool:
        """Whether the display name matches the domain, as it does in most good mail from firms."""
        is_host = self.is_free_mail and self.domain not in TENANT_DOMAINS
        spellings = self.name_words, words_of(spelled_out(self.name[:_NAME_CHARACTERS]))
        return not is_host and any(is_named(self.domain, words) for words in spellings)

    @cached_property
    def is_mentioned(self) -> bool:
        return is_mentioned(self.domain, f"{self.subject} {self.extract.text}")

    @cached_property
    def is_explained(self) -> bool:
        """Whether the name or the text explains the domain. A non-Latin name cannot be compared.

        Such a name gets the benefit of the doubt.
        """
        is_foreign = not all(map(is_latin, self.name_words or self.subject_words))
        return self.is_named or is_foreign or self.is_mentioned

    @cached_property
    def calls(self) -> list[str]:
        """The hosts of the calls to action: buttons, pictures and linked words.

        Left out are links that show their own host, and those to social sites and small print.
        """
        return [
            host
            for host, path, shown in (self.web_links if self.extract.markup else ())
            if (host.removeprefix("www.") not in shown.lower() if shown else self.extract.images)
            if host not in SOCIAL_SITES and not _SMALL_PRINT.search(path or "/")
        ]

    @cached_property
    def is_personal(self) -> bool:
        """Whether a person seems to write from a work address. They need not name the employer."""
        is_campaign = "list-unsubscribe" in self.fields and not self.list_address
        if is_campaign or not is_in_address(self.local_part, self.name_words):
            return False
        # An advertisement begins with its sender's name, and a letter ends with it.
        signs_off = self.extract.text.find(self.name.split()[0]) > _GREETING_CHARACTERS
        return signs_off or not (self.remote_images and self.calls)

    @cached_property
    def recipients(self) -> list[str]:
        named = addresses_in(self.fields.get("to", ""))
        return [*map(str.lower, self.mail.envelope.recipients[:_MOST_RECIPIENTS]), *named[:1]]

    @property
    def recipient_domains(self) -> list[str]:
        """The recipients' domains, except free mail hosts."""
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
