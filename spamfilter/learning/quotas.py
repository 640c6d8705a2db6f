"""Anyone can send mail that becomes a sample or a scan's label, so these have daily quotas."""

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import CHECK, SPAM, Report, Sample
from spamfilter.config.addresses import LOOPBACK, is_in
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.envelope import network_of
from spamfilter.mail.sender import Sender

DAILY_QUOTA = 10  # from one domain, and from one network


class Quotas:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def admit(self, mail: Report | Sample, sender: Sender) -> bool:
        """Counts a message against its sender's quotas, and says whether it is within them."""
        if not self.has_room(mail, sender):
            return False
        for key in _quota_keys(mail, sender):
            self._table.put(key, self._table.get(key) + 1)
        return True

    def has_room(self, mail: Report | Sample, sender: Sender) -> bool:
        return all(self._table.get(key) < DAILY_QUOTA for key in _quota_keys(mail, sender))


def _quota_keys(mail: Report | Sample, sender: Sender) -> list[bytes]:
    network = network_of(sender.client)
    if mail.source == CHECK and mail.label == SPAM:
        network = network or "unknown"  # clients that cannot be told apart share one quota
    elif is_in(sender.client, LOOPBACK):
        network = ""  # all mail may come through one relay on this host
    # Each label has its own quota, so a large host's spam does not use up that of its good mail.
    start = b"quota\0%d\0%b\0" % (mail.time // 86400, mail.label.encode())
    names = (registered_domain(sender.domain), network)
    return [start + name.encode(errors="replace") for name in names if name]
