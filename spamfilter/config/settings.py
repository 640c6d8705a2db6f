"""Every setting, with its default and the description that the reference is generated from."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, field

from spamfilter.config.addresses import OFF
from spamfilter.config.console import ConsoleOptions
from spamfilter.config.dns import Dns
from spamfilter.config.organisations import Organisation, Organisations
from spamfilter.config.rules import Rule
from spamfilter.config.section import Points, Positive, Seconds, Section, Strings, about

# The settings of the feedback sources.


class ImapAccount(Section, frozen=True):
    """An IMAP account to learn from. Repeat the table for each."""

    host: Annotated[str, about("The server, as its certificate names it.", "imap.example.org")]
    user: Annotated[str, about("The login name, and whose reports these are.", "me@example.org")]
    password_file: Annotated[
        str,
        about("A file that holds the password, or the name of a systemd credential.", "imap-me"),
    ] = ""
    token_file: Annotated[
        str,
        about(
            "In place of a password, a file with an OAuth2 access token that another program keeps "
            "fresh.",
            "/var/lib/tokens/me",
        ),
    ] = ""
    port: Annotated[int, Meta(ge=1, le=65535), about("The server's port.")] = 993
    starttls: Annotated[bool, about("Start TLS after connecting, as on port 143.")] = False
    ca: Annotated[
        str, about("A PEM file that replaces the system's authorities.", "/etc/spamfilter/ca.pem")
    ] = ""


class Feedback(Section, frozen=True):
    """Where the filter learns from. It writes to no folder or mailbox."""

    spam_folders: Annotated[
        Strings,
        about(
            "Maildirs, mboxes or plain folders whose mail is spam. Globs are allowed.",
            ["/srv/teach/spam"],
        ),
    ] = ()
    ham_folders: Annotated[Strings, about("The same, for good mail.", ["/srv/teach/ham"])] = ()
    maildirs: Annotated[
        Strings,
        about(
            "Globs of the users' Maildirs. What the wildcards match names the user.",
            ["/var/vmail/*/*/Maildir"],
        ),
    ] = ()
    spool: Annotated[
        str,
        about("Where the imapsieve hook leaves its reports.", "/var/spool/spamfilter"),
    ] = ""
    spam_address: Annotated[
        str,
        about("Local users forward spam to this address, as an attachment.", "spam@example.org"),
    ] = ""
    ham_address: Annotated[str, about("The same, for good mail.", "not-spam@example.org")] = ""
    traps: Annotated[
        Strings,
        about("Addresses that nobody uses. Mail to them is inferred spam.", ["old@example.org"]),
    ] = ()
    junk_folders: Annotated[
        Strings,
        about("Names of Junk folders that neither the server nor their name shows.", ["Filtered"]),
    ] = ()
    trash_folders: Annotated[
        Strings,
        about(
            "The same for trash folders. If set, any other unknown folder is an ordinary one.",
            ["Trash", "Cesta"],
        ),
    ] = ()
    dovecot_config: Annotated[
        str,
        about(
            "Dovecot's config, for the special use of folders in Maildirs and the spool. "
            "Unset: doveconf's default, if Dovecot is installed.",
            "/etc/dovecot/dovecot.conf",
        ),
    ] = ""
    kept_days: Annotated[
        float, Meta(ge=0, le=3650), about("Mail that is read and kept this long is inferred ham.")
    ] = 3.0
    imap: tuple[ImapAccount, ...] = ()


# The settings of the history.


class HistoryOptions(Section, frozen=True):
    """A row for each message: who sent it to whom, its subject, and why it got its verdict."""

    days: Annotated[
        Annotated[float, Meta(gt=0, le=3650)] | None,
        about("How long a row is kept. Unset: none is stored.", 30),
    ] = None
    megabytes: Annotated[
        Positive, about("Past this size, the oldest rows are erased. A row takes about 1 KB.")
    ] = 2048


MIB = 1 << 20
MAX_WORKERS = 64
MAX_CATEGORIES = 32
CATEGORY_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_DANGEROUS = """
    exe com scr pif cpl msi msp msix appx xll elf jar bat cmd ps1 vbs vbe js jse wsf wsh hta reg chm
    lnk scf iso img vhd vhdx one onepkg url website rdp msc mst msu appinstaller appxbundle
    msixbundle application appref-ms jnlp gadget diagcab iqy slk settingcontent-ms library-ms
    search-ms searchconnector-ms wsc sct psm1 apk password-page
"""

LearnerName = Literal["combined", "bayes", "perceptron", "margin-perceptron", "logistic", "svm"]
Placement = Literal["before-queue", "after-queue", "delivery"]


class Site(Section, frozen=True):
    """Whose mail this is."""

    domains: Annotated[
        Strings,
        about(
            "The domains of the local users. Turns on the checks for impersonation, and learning "
            "from scanned mail. They count as one company: see `[[organisations]]`.",
            ["example.org"],
        ),
    ] = ()
    people: Annotated[
        Strings,
        about(
            "Names that are spam on a free mail address, or on one that nothing authenticates. "
            "Give each with any outside address that the person uses.",
            ["Jane Doe", "Jane Doe <jane@example.net>"],
        ),
    ] = ()
    networks: Annotated[Strings, about("Clients in these networks are the site's own.")] = (
        *("127.0.0.1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"),
    )
    relays: Annotated[
        Strings,
        about(
            "Hosts in front of the mail server. The client is the one that their Received names.",
            ["192.0.2.25"],
        ),
    ] = ()


class Smtp(Section, frozen=True):
    """The SMTP and LMTP proxy."""

    listen: Annotated[str, about('Where to take mail: HOST:PORT, unix:PATH or "off".')] = (
        "127.0.0.1:10024"
    )
    next_hop: Annotated[
        str,
        about(
            "Where mail goes next: smtp://HOST:PORT, lmtp://HOST:PORT (either may name "
            "unix:PATH instead), or maildir:PATH."
        ),
    ] = "smtp://127.0.0.1:10025"
    position: Annotated[
        Placement,
        about("Where the proxy sits. Rejecting is refused except before the queue."),
    ] = "after-queue"
    tls_certificate: Annotated[
        str, about("A PEM certificate chain. Turns STARTTLS on.", "/etc/spamfilter/cert.pem")
    ] = ""
    tls_key: Annotated[
        str, about("Its private key, unless in the same file.", "/etc/spamfilter/key.pem")
    ] = ""
    next_hop_ca: Annotated[
        str,
        about(
            "A next hop on another host must offer STARTTLS with a certificate that verifies. "
            "This PEM file replaces the system's authorities, and asks for TLS on this host too.",
            "/etc/spamfilter/ca.pem",
        ),
    ] = ""


class Milter(Section, frozen=True):
    """The milter listener."""

    listen: Annotated[str, about('HOST:PORT, unix:PATH or "off".')] = OFF
    scan_authenticated: Annotated[
        bool, about("Judge the site's own mail as incoming mail, on every listener.")
    ] = False


class Spamd(Section, frozen=True):
    """The listener for SpamAssassin's protocol."""

    listen: Annotated[str, about('HOST:PORT, unix:PATH or "off".')] = OFF
    allow_tell: Annotated[
        bool, about("Let clients teach and forget messages, in the name of any user.")
    ] = False


class Policy(Section, frozen=True):
    """What a score leads to."""

    spam_score: Annotated[Points, about("Mail is spam from this score up.")] = 5.0
    reject_score: Annotated[
        Points | None, about("Refuse mail with 550 from this score up. Unset: never.", 12.0)
    ] = None
    shadow: Annotated[
        bool,
        about("A trial beside another filter: score and learn, but mark and reject nothing."),
    ] = False
    subject_tag: Annotated[
        str, about("Put in front of the subject of spam. Breaks DKIM signatures.", "[SPAM]")
    ] = ""
    warning_tag: Annotated[
        str,
        about(
            "Put in front of the subject of mail that has a warning, where Sieve cannot do that. "
            "Breaks DKIM signatures.",
            "[Caution]",
        ),
    ] = ""
    allow: Annotated[
        Strings,
        about(
            "Never spam, but for a dangerous file or a virus: authenticated From addresses and "
            "domains, domains that signed the mail with DKIM, and networks of clients. A domain "
            "covers its subdomains.",
            ["billing@example.com", "example.org", "198.51.100.0/24"],
        ),
    ] = ()
    deny: Annotated[
        Strings, about("From addresses and domains that are always spam.", ["example.net"])
    ] = ()
    dangerous_attachments: Annotated[
        Strings,
        about(
            'Endings of files that are spam, also inside other files. "password-page" is an '
            "attached "
            "page with a password field."
        ),
    ] = tuple(_DANGEROUS.split())


class Outbound(Section, frozen=True):
    """The mail of accounts: logins, and local users who call sendmail."""

    recipients_per_hour: Annotated[
        Positive | None,
        about(
            "Past so many recipients in an hour, an account's mail is deferred. Unset: never.", 500
        ),
    ] = None


class Notices(Section, frozen=True):
    """Mail that the filter writes."""

    to: Annotated[
        str,
        about(
            "Who is told of stopped accounts, old held mail and faults.", "postmaster@example.org"
        ),
    ] = ""
    server: Annotated[str, about("Takes that mail, as smtp://HOST:PORT.")] = "smtp://127.0.0.1:25"
    digest: Annotated[
        Literal["daily", "weekly"] | None,
        about("Mail each user a list of their Junk and held mail. Needs the history.", "daily"),
    ] = None


class Antivirus(Section, frozen=True):
    """The virus scanner."""

    clamd: Annotated[
        str,
        about(
            "ClamAV's daemon, as unix:PATH or HOST:PORT. Mail with attachments is handed to it, "
            "and is deferred while it is down.",
            "unix:/run/clamav/clamd.ctl",
        ),
    ] = ""


class ModelOptions(Section, frozen=True):
    """How mail is read and learned. A change takes effect once the model has rebuilt itself."""

    learner: Annotated[LearnerName, about("The learning rule.")] = "combined"
    trusted_servers: Annotated[
        Strings,
        about("The server ids whose Authentication-Results are believed.", ["mx.example.org"]),
    ] = ()
    stop_words: Annotated[bool, about("Leave out the commonest English words.")] = False
    stemming: Annotated[
        bool, about("Reduce English words to their stems. Needs the extra `stemming`.")
    ] = False
    negation: Annotated[
        bool, about("Mark words with NOT_ from a negation to the next punctuation.")
    ] = False
    counts: Annotated[bool, about("Weigh a token by how often it occurs in a message.")] = False
    tf_idf: Annotated[bool, about("Weigh a token by how rare it is in learned mail.")] = False


class Limits(Section, frozen=True):
    """Limits of all listeners."""

    message_bytes: Annotated[Positive, about("A larger message is refused (552).")] = 50 * MIB
    recipients: Annotated[Positive, about("Further recipients are deferred (452).")] = 1000
    connections: Annotated[
        Positive, about("Further connections, over all workers, are deferred (421).")
    ] = 1000
    bytes_in_flight: Annotated[
        Positive, about("Message bytes held by all workers. Past it, mail is deferred (452).")
    ] = 512 * MIB
    client_seconds: Annotated[Seconds, about("How long a client may stay silent.")] = 300.0
    next_hop_seconds: Annotated[
        Seconds | None,
        about(
            "How long the next hop may take over one step. Unset: 90, but 600 for its reply to a "
            "whole message, except before the queue.",
            90.0,
        ),
    ] = None


class Retention(Section, frozen=True):
    """How much the ledger keeps. The newest reports of each label always stay."""

    days: Annotated[Positive, about("Older reports are erased.")] = 730
    megabytes: Annotated[
        Positive, about("Past this size of extracts, old reports are erased, inferred ones first.")
    ] = 1024


class Config(Section, frozen=True, dict=True):
    state_dir: Annotated[str, about("Holds the ledger and the model.")] = "/var/lib/spamfilter"
    ledger: Annotated[
        str,
        about(
            "A PostgreSQL URL, to share the ledger among hosts. Unset: SQLite in state_dir.",
            "postgresql://spamfilter@db.example.org/spamfilter",
        ),
    ] = ""
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_WORKERS)] | None,
        about("Processes that scan mail. Unset: one for each core, at most 8.", 2),
    ] = None
    metrics: Annotated[
        str, about('Where /metrics, /healthz and /readyz are served: HOST:PORT or "off".')
    ] = "127.0.0.1:9825"
    allowed_clients: Annotated[
        Strings,
        about(
            "The networks that may connect. Unset: loopback only, and a listener on any other "
            "address does not start. The next hop trusts whatever these clients send.",
            ["127.0.0.0/8", "192.0.2.0/28"],
        ),
    ] = ()
    site: Site = Site()
    organisations: tuple[Organisation, ...] = ()
    dns: Dns = Dns()
    smtp: Smtp = Smtp()
    milter: Milter = Milter()
    spamd: Spamd = Spamd()
    policy: Policy = Policy()
    rules: tuple[Rule, ...] = ()
    outbound: Outbound = Outbound()
    antivirus: Antivirus = Antivirus()
    model: ModelOptions = ModelOptions()
    limits: Limits = Limits()
    feedback: Feedback = Feedback()
    retention: Retention = Retention()
    history: HistoryOptions = HistoryOptions()
    console: ConsoleOptions = ConsoleOptions()
    notices: Notices = Notices()
    categories: Annotated[
        dict[str, Strings],
        about(
            f"Up to {MAX_CATEGORIES} categories of good mail, each with its folders: names in "
            "the users' mailboxes, or absolute paths of folders to teach from.",
            {"Newsletters": ["Newsletters"], "Receipts": ["Receipts", "/srv/teach/receipts"]},
        ),
    ] = field(default_factory=dict)

    @cached_property
    def hosted(self) -> Organisations:
        """`site.domains` and `site.people` are the organisation that has no name."""
        unnamed = Organisation("", self.site.domains, self.site.people)
        return Organisations(unnamed, self.organisations)

    @property
    def can_authenticate(self) -> bool:
        return bool(self.dns.resolver or self.model.trusted_servers)

    @property
    def listeners(self) -> dict[str, str]:
        """The address of each protocol that is turned on."""
        addresses = {
            "smtp": self.smtp.listen,
            "milter": self.milter.listen,
            "spamd": self.spamd.listen,
        }
        return {name: text for name, text in addresses.items() if text != OFF}
