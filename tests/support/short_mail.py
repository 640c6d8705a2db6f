"""Messages of a few words, and their fingerprints."""

import random
from itertools import combinations

from spamfilter.classifier.features import prepare
from spamfilter.classifier.likeness import Fingerprint, Vocabulary
from spamfilter.config.settings import ModelOptions
from tests.support.mail import extract_of

FOR_A_MILLION_PAIRS = 1415  # messages
_WORDS = (
    "the you to I a is it for we on in at me can are this that please thanks ok see call will be "
    "have your my not now today tomorrow here there get got send sent back home late lunch meeting "
    "done good great sorry yes no when where what time week Monday Friday Paris Anna Tom running "
    "train office keys report draft file photo dinner coffee ready left need know think check "
    "works fine again soon later morning tonight room door car kids school doctor ticket invoice"
)


def short(body, subject="", to="alice@example.org", sender="ann@note.example", headers=""):
    headers = headers or "Content-Type: text/plain; charset=utf-8\n"
    return f"From: {sender}\nTo: {to}\nSubject: {subject}\n{headers}\n{body}\n".encode()


def fingerprint(content, *recipients):
    extract = extract_of(content)
    example = prepare(extract, ModelOptions())
    return Fingerprint.of(extract, example, Vocabulary.of(example), recipients)


def notes(count, seed=0):
    """Different texts of one to nine words, in which common words come more often."""
    chance, texts = random.Random(seed), {}
    known = _WORDS.split()
    weights = [1 / (rank + 5) for rank in range(len(known))]
    while len(texts) < count:
        words = chance.choices(known, weights, k=chance.randint(1, 9))
        text = " ".join(word + chance.choices(("", ",", "."), (16, 1, 1))[0] for word in words)
        texts[tuple(words)] = text[0].upper() + text[1:]
    return list(texts.values())


def alike_pairs(texts):
    """Each text is a message from another sender."""
    found = [(t, fingerprint(short(t, sender=f"u{n}@note.example"))) for n, t in enumerate(texts)]
    return [(a, b) for (a, first), (b, second) in combinations(found, 2) if first.is_like(second)]
