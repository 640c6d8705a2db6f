"""Which way a message is going: it is incoming, or it is the site's own mail."""

from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope


def is_own_mail(envelope: Envelope, config: Config) -> bool:
    return bool(envelope.login) and not config.milter.scan_authenticated
