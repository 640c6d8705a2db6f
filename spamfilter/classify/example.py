"""Everything that the model needs of a message, worked out once."""

from typing import NamedTuple

from xxhash import xxh3_128_digest

from spamfilter.classify.features import Features, features
from spamfilter.classify.tokens import tokens
from spamfilter.config.settings import ModelOptions
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import Sender, read_sender

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"


class Example(NamedTuple):
    features: Features
    sender: Sender
    content: bytes  # a digest that is the same when the same thing is sent again
    is_gtube: bool


def prepare(extract: Extract, options: ModelOptions) -> Example:
    sender = read_sender(extract.headers, options.trusted_servers)
    subjects = [value for name, value in extract.headers if name == "subject"]
    targets = [target for target, _ in extract.links]
    content = [sender.address, *subjects, extract.text, *targets, *extract.attachments]
    return Example(
        features(*tokens(extract, sender, options), with_counts=options.counts),
        sender,
        xxh3_128_digest("\0".join(content).encode()),
        GTUBE in extract.text,
    )
