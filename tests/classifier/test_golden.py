"""A stored model is rebuilt only if its version differs, so tokens must not change without it."""

import hashlib

import pytest

from spamfilter.classifier.features import prepare
from spamfilter.classifier.tokens import Group
from spamfilter.config.settings import ModelOptions
from spamfilter.learning.model import VERSION
from tests.support.filter import OPTIONS, PASSED, Filter
from tests.support.mail import extract_of, ham, spam
from tests.support.system import ROOT

# For each version: a digest of the samples' features, and the scores that a taught model gives.
# Add a line for a new version, and never change an old one.
GOLDEN = {
    2: ("b47825b799d79da4", [0.893, 0.917, 20.834, -11.844]),
    3: ("b47825b799d79da4", [0.893, 0.917, 20.834, -11.844]),
    4: ("b47825b799d79da4", [0.893, 0.917, 20.834, -11.844]),
    5: ("b47825b799d79da4", [0.893, 0.917, 20.834, -11.844]),
    6: ("b47825b799d79da4", [0.127, 0.131, 19.764, -11.236]),
    7: ("b47825b799d79da4", [0.127, 0.131, 19.764, -11.236]),
}
_ROUTE = (
    f"{PASSED}Received: from mx.shop.example (mx.shop.example [192.0.2.7]) by mx.example.org\n"
    "X-Mailer: Mailer 1.0\nList-Id: <offers.shop.example>\nReply-To: other@spam.example\n"
)
SAMPLES = [
    *(file.read_bytes() for file in sorted(ROOT.glob("tests/mail/cases/*.eml"))),
    spam(99, sender="The Shop <sales@shop.example>", headers=_ROUTE),
    ham(99, body="This is NOT running well: see https://10.1.2.3/a/b, or pay $1,250.00! " * 40),
]
_ALL_OPTIONS = ModelOptions(stop_words=True, stemming=True, negation=True, counts=True)


def features(options):
    return [prepare(extract_of(sample), options).features for sample in SAMPLES]


def test_the_samples_have_tokens_of_every_group():
    assert {band for found in features(OPTIONS) for band in found.bands.tolist()} >= set(Group)


def test_tokens_and_scores_change_only_with_the_version():
    pytest.importorskip("Stemmer")
    digest = hashlib.sha256()
    for found in features(OPTIONS) + features(_ALL_OPTIONS):
        digest.update(repr([part is None or part.tolist() for part in found]).encode())
    mail_filter = Filter()
    scores = [mail_filter.decide(sample).score for sample in SAMPLES[-4:]]
    golden_digest, golden_scores = GOLDEN[VERSION]
    assert (digest.hexdigest()[:16], scores) == (
        golden_digest,
        pytest.approx(golden_scores, abs=0.01),
    )
