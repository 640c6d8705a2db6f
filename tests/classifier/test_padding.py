"""What a spammer gains by adding the words and fields of good mail."""

import numpy as np
import pytest
from msgspec.structs import replace

from spamfilter.classifier.explanation import explain
from spamfilter.classifier.features import features, prepare
from spamfilter.classifier.learner import (
    END_DOUBT,
    FRONT_DOUBT,
    LEARNERS,
    UNSHOWN_MOST,
    padding_gain,
)
from spamfilter.classifier.reports import Report
from spamfilter.classifier.tokens import Group
from spamfilter.config.settings import ModelOptions
from spamfilter.learning.model import Model, ModelSpec
from tests.support.mail import extract_of, ham, spam

GOOD_FIELDS = "List-Id: <team.example.org>\nReceived: from lists.example.org\nX-Mailer: Quill 2\n"
GOOD_UNSHOWN = {"hidden": "preview of the minutes", "markup": "div class=preheader"}
BAD_UNSHOWN = {
    "hidden": " ".join(f"filler{number}" for number in range(40)),
    "markup": " ".join(f"blink{number}" for number in range(200)),
}
PADDING = " ".join(extract_of(ham(number)).text for number in range(200, 208))


def trained(learner="combined", count=40):
    options = ModelOptions(learner=learner)
    model = Model(ModelSpec(options))
    for number in range(count):
        good = replace(extract_of(ham(number, headers=GOOD_FIELDS)), **GOOD_UNSHOWN)
        bad = replace(extract_of(spam(number)), **BAD_UNSHOWN)
        for label, found in (("ham", good), ("spam", bad)):
            model.learn(Report(f"{label}{number}".encode(), label, found), prepare(found, options))
    return model


def weighed(model, found):
    return model.classifier.learner.weigh(prepare(found, model.spec.options).features)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("make", [ham, spam])
@pytest.mark.parametrize("before", [{}, {"hidden": "filler1 filler2", "markup": "blink1"}])
def test_what_is_not_shown_never_lowers_a_score(learner, make, before):
    model, plain = trained(learner), replace(extract_of(make(99)), **before)
    padded = replace(
        plain,
        hidden=f"{plain.hidden} {GOOD_UNSHOWN['hidden']} {PADDING}",
        markup=f"{plain.markup} {GOOD_UNSHOWN['markup']}",
    )
    assert weighed(model, padded).unpadded >= weighed(model, plain).unpadded - 1e-9


def test_what_is_not_shown_counts_against_a_message_up_to_a_limit():
    model, plain = trained(), extract_of(ham(99))
    added = weighed(model, replace(plain, **BAD_UNSHOWN)).score - weighed(model, plain).score
    assert added == pytest.approx(UNSHOWN_MOST)


def test_a_hidden_token_cannot_take_the_slot_of_a_shown_one():
    # The same namespace and word give the same slot, as a collision of hashes would.
    runs = [(Group.UNSHOWN, "text", [b"pills"]), (Group.TEXT, "text", [b"pills"])]
    assert set(features(runs, b"").bands.tolist()) == {Group.TEXT}


def test_borrowed_fields_reach_only_the_route():
    def outside_the_route(message):
        slots, bands, _ = prepare(extract_of(message), ModelOptions()).features
        return set(slots[bands != Group.ROUTE].tolist())

    assert outside_the_route(spam(headers=GOOD_FIELDS)) == outside_the_route(spam())


@pytest.mark.parametrize(
    "form", ["{padding} {text}", "{text} {padding}", "{padding} {text} {padding}"]
)
def test_padding_is_ignored_wherever_it_is(form):
    model, text = trained(), extract_of(spam(98)).text + " " + extract_of(spam(99)).text
    padded = extract_of(spam(99, body=form.format(padding=PADDING, text=text)))
    weighing = weighed(model, padded)
    assert weighing.unpadded > weighing.score
    assert model.classifier.points(prepare(padded, ModelOptions())) > 5


def test_behind_a_header_of_spam_a_long_text_cannot_speak_for_one_short_line():
    padded = extract_of(spam(999, body=f"{PADDING} {PADDING[::-1]} Write back."))
    young, experienced = (weighed(trained(count=count), padded) for count in (20, 300))
    in_header = sum(experienced.parts[Group.ROUTE : Group.SENDER + 1])
    assert experienced.score < in_header <= experienced.unpadded + 0.05
    assert young.unpadded < experienced.unpadded - 0.2


def test_long_good_mail_has_no_padding():
    weighing = weighed(trained(), extract_of(ham(99, body=PADDING)))
    assert weighing.unpadded == weighing.score < 0


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0, 18, 1.5 - END_DOUBT),
        (18, 0, 1.5 - FRONT_DOUBT),
        (9, 9, 1.5 - FRONT_DOUBT - END_DOUBT),
        (0, 3, 0),  # too short to be padding
        (0, 0, 0),
    ],
)
def test_each_cut_is_doubted(before, after, expected):
    # A stretch scores the mean of its bands: 1 for the spam alone, and -0.5 with 18 good bands.
    bands = np.array([-1.0] * before + [1.0] * 6 + [-1.0] * after)
    sums = np.array([bands, np.ones_like(bands)])
    assert padding_gain(sums, lambda sums: sums[0] / sums[1], 0, 0) == pytest.approx(expected)


@pytest.mark.parametrize("unshown", [GOOD_UNSHOWN, BAD_UNSHOWN, {"markup": "blink1 preheader"}])
def test_the_explanation_of_padded_spam_adds_up(unshown):
    model = trained()
    found = extract_of(spam(99, headers=GOOD_FIELDS))
    found = replace(found, text=f"{PADDING} {found.text}", **unshown)
    parts = dict(explain(model.classifier, found, prepare(found, ModelOptions()), 5).parts)
    assert parts["padding ignored"] > 0
    assert sum(parts.values()) == pytest.approx(
        model.classifier.points(prepare(found, ModelOptions()))
    )
