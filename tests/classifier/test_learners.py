import math

import numpy as np
import pytest
from sklearn.linear_model import Perceptron
from sklearn.naive_bayes import MultinomialNB

from spamfilter.classifier import calibration, learner, linear
from spamfilter.classifier.calibration import Calibration
from spamfilter.classifier.features import prepare
from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.learner import LEARNERS
from spamfilter.classifier.reports import Report
from spamfilter.config.settings import ModelOptions
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.mail.extract import Extract
from tests.support.mail import extract_of, ham, spam


def updated(rule, margin, evidence=(0, 0)):
    weights, evidence = np.zeros(2, "f4"), np.array(evidence, "f4")
    rule(weights, evidence, np.array([0.6, 0.8], "f4"), margin, 1.0)
    return weights, evidence


def test_bayes_agrees_with_scikit_learn():
    counts = np.array([[3, 0, 1, 2], [1, 4, 1, 0]], "f4")
    theirs = MultinomialNB(alpha=0.5).fit(counts, [0, 1]).feature_log_prob_
    assert learner.log_ratios(*counts, 6, 6, prior=1.0) == pytest.approx(
        theirs[1] - theirs[0], abs=1e-6
    )


def test_bayes_has_no_opinion_on_an_unseen_feature_however_unequal_the_classes():
    assert learner.log_ratios(np.zeros(1, "f4"), np.zeros(1, "f4"), 1e6, 10, prior=0.3) == [0]


def test_perceptron_agrees_with_scikit_learn():
    examples = np.random.default_rng(0).normal(size=(50, 4)).astype("f4")
    signs = np.sign(examples[:, 0] - examples[:, 1])
    weights = np.zeros(4, "f4")
    for example, sign in zip(examples, signs, strict=True):
        linear.perceptron(weights, None, sign * example, sign * (weights @ example), 1.0)
    theirs = Perceptron(eta0=linear.PERCEPTRON_STEP, fit_intercept=False, shuffle=False)
    theirs.partial_fit(examples, signs, classes=[-1, 1])
    assert weights == pytest.approx(theirs.coef_[0], abs=1e-4)


def test_margin_perceptron_also_learns_from_a_narrow_success():
    assert updated(linear.perceptron, 0.5)[0] == pytest.approx([0, 0])
    assert updated(linear.margin_perceptron, 0.5)[0] == pytest.approx([0.3, 0.4])


def test_logistic_steps_by_its_error():
    # A margin of ln(3)/5 is a probability of 3/4, so the gradient is a quarter of the example.
    weights, evidence = updated(linear.logistic, math.log(3) / 5)
    assert evidence == pytest.approx([0.15**2, 0.2**2])
    assert weights == pytest.approx([0.015 / math.sqrt(0.0235), 0.02 / math.sqrt(0.041)])


def test_svm_steps_by_the_hinge():
    weights, _ = updated(linear.svm, 0.99, evidence=(0.639, 3.359))
    assert weights == pytest.approx([0.05 * 0.6 / 1, 0.05 * 0.8 / 2])


def test_confident_margin_moves_a_known_weight_less():
    # The direction is (0.6, 0.8/4), and the step is 0.5 / (0.36 + 0.16 + 0.1).
    weights, evidence = updated(linear.confident_margin, 0.5, evidence=(0, 3))
    assert weights == pytest.approx([0.6 * 0.5 / 0.62, 0.2 * 0.5 / 0.62])
    assert evidence == pytest.approx([3.6, 9.4])


@pytest.mark.parametrize("rule", [linear.margin_perceptron, linear.svm, linear.confident_margin])
def test_a_wide_margin_changes_nothing(rule):
    assert not np.any(updated(rule, 1.0))


@pytest.mark.parametrize(
    "options",
    [ModelOptions(learner=name) for name in LEARNERS] + [ModelOptions(counts=True, tf_idf=True)],
)
def test_every_learner_tells_new_mail_apart(options):
    model = Model(ModelSpec(options))

    def example(message):
        return prepare(extract_of(message), options)

    for number in range(30):
        for label, make in (("ham", ham), ("spam", spam)):
            model.learn(
                Report(f"{label}{number}".encode(), label, Extract()), example(make(number))
            )
    assert (
        model.classifier.points(example(ham(99))) < 0 < model.classifier.points(example(spam(99)))
    )


@pytest.mark.parametrize("positive_share", [0.1, 0.5, 0.9])
def test_calibration_finds_the_likelihood_ratio_at_any_share(positive_share):
    # Two normal curves at -0.5 and 0.5 with variance 1/6 have a log-ratio of 6 times the score.
    chance, fit = np.random.default_rng(1), Calibration(np.zeros(calibration.SIZE))
    for is_positive in chance.random(10_000) < positive_share:
        fit.observe(chance.normal(is_positive - 0.5, math.sqrt(1 / 6)), is_positive)
    assert [fit.log_odds(0), fit.log_odds(0.5)] == pytest.approx([0, 3], abs=0.5)


def test_a_full_memory_drops_its_oldest():
    memory = HashTable(np.zeros(16, np.uint32))
    for number in range(1, 10):
        memory.put(b"%d" % number, number)
    memory.put(b"5", 50)
    assert [memory.get(b"%d" % number) for number in range(1, 10)] == [0, 2, 3, 4, 50, 6, 7, 8, 9]
