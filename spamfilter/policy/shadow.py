"""A trial beside another filter, which `policy.shadow` turns on. We then mark nothing."""

import re

from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.mail.message import Fields

# rspamd writes the first by default, and the next two with its `milter_headers` module.
_SAYS_SPAM = {
    "x-spam": r"yes\b",
    "x-rspamd-action": r"add header|rewrite subject|quarantine|reject",
    "x-spamd-result": r"\w+: true\b",
    "x-spam-flag": r"yes\b",
    "x-spam-status": r"yes\b",
}


def other_verdict(fields: Fields) -> str:
    """The other filter's verdict, from its headers. No header means ham: rspamd adds none then.

    Any occurrence of a header counts, as in Sieve. A sender can forge these headers, so the result
    is used only for the comparison.
    """
    marks = (re.match(_SAYS_SPAM[n], value, re.I) for n, value in fields if n in _SAYS_SPAM)
    return SPAM if any(marks) else HAM
