"""Everything that the model needs of a message, worked out once."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from spamfilter.config.settings import ModelOptions
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import Sender, read_sender
from spamfilter.model.features import Features, features, packed, unpacked
from spamfilter.model.report import Report
from spamfilter.model.tokens import tokens

_FIRST_WORDS = 200
_VERIFIED = ("SENDER_VERIFIED", 0.0)  # the test by which the DNS checks confirm a From domain


class Example(NamedTuple):
    features: Features
    sender: Sender
    content: bytes  # a digest that is the same when the same thing is sent again
    first_words: bytes = b""  # of the subject and the text, joined by spaces to save memory


def prepare(extract: Extract, options: ModelOptions) -> Example:
    return prepare_all([extract], options)[0]


def prepare_all(extracts: Sequence[Extract], options: ModelOptions) -> list[Example]:
    """Faster for each message than `prepare`, as it goes stage by stage."""
    senders = [
        read_sender(extract.headers, options.trusted_servers, _VERIFIED in extract.tests)
        for extract in extracts
    ]
    found = [tokens(*pair, options) for pair in zip(extracts, senders, strict=True)]
    hashed = [features(runs, outline, options.counts) for runs, outline in found]
    return [
        Example(
            slots, sender, _content_digest(extract, sender), b" ".join(runs[-1][2][:_FIRST_WORDS])
        )
        for slots, sender, extract, (runs, _) in zip(hashed, senders, extracts, found, strict=True)
    ]


def examples_of(reports: Sequence[Report], options: ModelOptions) -> list[Example]:
    """Also of reports whose text has expired."""
    examples = prepare_all([report.extract for report in reports], options)
    return [
        each._replace(features=unpacked(report.features), content=report.message)
        if report.features
        else each
        for report, each in zip(reports, examples, strict=True)
    ]


def without_text(report: Report, options: ModelOptions) -> Report:
    """Still teaches the learner, but no longer settles a message or a sender."""
    kept = packed(prepare(report.extract, options).features)
    return replace(report, extract=Extract(tests=report.extract.tests), network="", features=kept)


def _content_digest(extract: Extract, sender: Sender) -> bytes:
    subjects = [value for name, value in extract.headers if name == "subject"]
    targets = [target for target, _ in extract.links]
    content = [sender.address, *subjects, extract.text, *targets, *extract.attachments]
    if extract.attachments_digest:
        content.append(extract.attachments_digest)
    return xxh3_128_digest("\0".join(content).encode())
