"""Whether two rows of the history are copies of one campaign: surely, likely, or not.

A campaign changes names, subjects, senders or links from copy to copy, and honest strangers write
the same short notes. So a copy is sure only if its origin agrees with its text. A likely one has a
text that is near, and came at about the same time.
"""

from spamfilter.classifier.likeness import similarity
from spamfilter.history.row import HistoryRow
from spamfilter.mail.envelope import NARROW, network_of

SURE = ""
OTHER_LINKS = "its links lead elsewhere"
OTHER_SENDER = "its text is short, and another sender wrote it"
OTHER_WORDS = "its words differ"
LIKELY = (OTHER_LINKS, OTHER_SENDER, OTHER_WORDS)  # why a copy is not sure

SECONDS = 2 * 86400  # between copies whose texts are only near
# Shares of words in common. `benchmarks.campaigns` measures them.
_NEARLY_SAME, _NEAR, _RELATED = 0.7, 0.3, 0.2


def kinship(row: HistoryRow, specimen: HistoryRow) -> str | None:
    """`SURE`, one of `LIKELY`, or None for other mail."""
    if row.message == specimen.message:
        return SURE
    is_alike = specimen.fingerprint.is_like(row.fingerprint)
    share = _share_of_words(row, specimen) if abs(row.time - specimen.time) < SECONDS else 0.0
    if not is_alike and share < _RELATED:
        return None
    same_links = list(row.link_domains) == list(specimen.link_domains)
    by_links = same_links and bool(row.link_domains)
    by_files = bool(row.attachments) and list(row.attachments) == list(specimen.attachments)
    by_sender = bool(row.address) and row.address == specimen.address
    by_client = bool(row.client) and row.client == specimen.client
    agreeing = by_links + by_sender + by_client
    if is_alike and not same_links:
        # A phish often has the very words of the mail that it imitates, and may forge its From.
        return SURE if by_sender and by_client else OTHER_LINKS
    if is_alike:
        is_long = not (row.fingerprint.digests or specimen.fingerprint.digests)
        return SURE if is_long or by_sender or by_links or by_files else OTHER_SENDER
    # Compare only the first words, since most of the others may be a shared signature.
    if agreeing >= 2 and share and _share_of_start(row, specimen) >= _NEARLY_SAME:
        return SURE
    is_related = agreeing or by_files or _is_from_near(row, specimen)
    return OTHER_WORDS if is_related or share >= _NEAR else None


def _share_of_start(row: HistoryRow, other: HistoryRow) -> float:
    return similarity(row.start, other.start) if row.start and other.start else 0.0


def _share_of_words(row: HistoryRow, other: HistoryRow) -> float:
    shares = [_share_of_start(row, other)]
    if row.fingerprint.opening and other.fingerprint.opening:
        shares.append(similarity(row.fingerprint.whole, other.fingerprint.whole))
    return max(shares)


def _is_from_near(row: HistoryRow, other: HistoryRow) -> bool:
    traits = [(r.subject, r.sender_name, network_of(r.client, NARROW)) for r in (row, other)]
    return any(one and one == two for one, two in zip(*traits, strict=True))
