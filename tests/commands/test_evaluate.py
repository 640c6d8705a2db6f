import json

import numpy as np
import pytest
from sklearn import metrics

from spamfilter.evaluation.measures import measure, missed_at_strict_threshold, wilson
from spamfilter.evaluation.replay import Prediction
from tests.support.mail import ham, mbox, message, spam, write_folder


def index_of(directory, kinds, count):
    mail = [(kind, message(kind, n)) for n in range(count) for kind in kinds]
    write_folder(directory, [content for _, content in mail])
    lines = [f"{kind} {n:04}.eml\n" for n, (kind, _) in enumerate(mail)]
    (directory / "index").write_text("".join(lines))
    return directory / "index"


def test_measures_agree_with_scikit_learn():
    chance = np.random.default_rng(0)
    truth = chance.choice(["ham", "spam"], 500, p=[0.7, 0.3])
    scores = np.round(chance.normal(8 * (truth == "spam"), 3))
    said = np.where(scores >= 5, "spam", "ham")
    found = measure([Prediction(0, "", *row) for row in zip(truth, scores, said, strict=True)])
    assert found.accuracy == metrics.accuracy_score(truth, said)
    assert [[*row.values()] for row in found.confusion.values()] == metrics.confusion_matrix(
        truth, said
    ).tolist()
    for name, ours in (
        ("micro", found.micro),
        ("macro", found.macro),
        ("binary", found.classes["spam"]),
    ):
        options = {"pos_label": "spam"} if name == "binary" else {}
        theirs = metrics.precision_recall_fscore_support(truth, said, average=name, **options)
        assert (ours.precision, ours.recall, ours.f1) == pytest.approx(theirs[:3])
    roca = found.filtering.one_minus_roca
    assert roca.low < roca.value == pytest.approx(1 - metrics.roc_auc_score(truth, scores))
    assert roca.value < roca.high
    for at in found.thresholds:
        rates = metrics.confusion_matrix(truth == "spam", scores >= at.threshold, normalize="true")
        assert (at.ham_marked, at.spam_missed) == pytest.approx((rates[0, 1], rates[1, 0]))
    assert len(found.thresholds) > 3
    assert found.worst[0].score == scores[truth == "ham"].max()


def test_the_strict_threshold_and_the_interval():
    assert missed_at_strict_threshold(np.arange(1000.0), np.array([5, 998, 998.5, 2000])) == 0.5
    assert (wilson(0, 100).high, wilson(50, 100).low) == pytest.approx((0.037, 0.4038), abs=1e-4)


def test_replay_gives_the_daemons_own_scores_and_touches_no_state(site, scratch):
    index = index_of(scratch / "mail", ["ham", "spam"], 40)
    arguments = ("--index", index, "--scores", scratch / "scores", "--plot", scratch / "plot.png")
    result = json.loads(site.run("evaluate", *arguments, "--skip", 40, "--json").stdout)
    assert (result["messages"], result["accuracy"], site.state.exists()) == (40, 1.0, False)
    assert (scratch / "plot.png").read_bytes().startswith(b"\x89PNG")
    rows = [line.split("\t") for line in (scratch / "scores").read_text().splitlines()]
    assert (len(rows), rows[0]) == (80, ["0000.eml", "ham", "0.0", "unsure"])
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:-1]))
    site.run("train", "--index", index)
    assert site.check(spam(39))["score"] == float(rows[-1][2])


def test_mailboxes_are_replayed_by_date_and_scored_in_input_order(site, scratch):
    for name, make in (("spam", spam), ("ham", ham)):
        (scratch / name).write_bytes(mbox(make(number) for number in reversed(range(40))))
    arguments = (
        "--spam",
        scratch / "spam",
        "--ham",
        scratch / "ham",
        "--scores",
        scratch / "scores",
    )
    assert "1-ROCA" in site.run("evaluate", *arguments).stdout
    rows = [line.split("\t") for line in (scratch / "scores").read_text().splitlines()]
    assert [(row[0][-6:], row[3]) for row in (rows[0], rows[39])] == [
        ("spam#1", "spam"),
        ("pam#40", "unsure"),
    ]


@pytest.mark.parametrize(("method", "count"), [(("--folds", 3), 36), (("--holdout", 0.25), 9)])
def test_any_labels_can_be_evaluated(site, scratch, method, count):
    index = index_of(scratch / "mail", ["birds", "receipt", "spam"], 12)
    arguments = ("--index", index, *method, "--plot", scratch / "matrix.svg", "--learner", "svm")
    result = json.loads(site.run("evaluate", *arguments, "--json").stdout)
    assert result["confusion"]["birds"] == {"birds": count / 3, "receipt": 0, "spam": 0}
    assert "<svg" in (scratch / "matrix.svg").read_text()


def test_folds_do_not_learn_what_they_test(site, scratch):
    index = index_of(scratch / "mail", ["ham"], 100)
    lines = index.read_text().splitlines(keepends=True)
    index.write_text("".join(line.replace("ham", "ab"[n % 2]) for n, line in enumerate(lines)))
    assert (
        json.loads(site.run("evaluate", "--index", index, "--folds", 5, "--json").stdout)[
            "accuracy"
        ]
        < 0.7
    )


def test_simulated_users_correct_some_mistakes_and_live_figures_show_only_those(site, scratch):
    index = index_of(scratch / "mail", ["ham", "spam"], 150)
    arguments = ("--index", index, "--simulate-users", "--skip", 30, "--json")
    result = json.loads(site.run("evaluate", *arguments).stdout)
    assert 0 < result["live"]["false_negative"] < result["confusion"]["spam"]["ham"]
    assert result["accuracy"] < result["live"]["accuracy"]


def test_our_own_marks_do_not_give_the_label_away(trained, scratch):
    trained.start({"policy.subject_tag": "[SPAM]"})
    index = index_of(scratch / "mail", ["ham", "spam"], 25)

    def scores():
        trained.run("evaluate", "--index", index, "--scores", scratch / "scores")
        return (scratch / "scores").read_text()

    before = scores()
    for file in index.parent.glob("*.eml"):
        file.write_bytes(b"Received: by store\n" + trained.deliver(file.read_bytes()))
    assert b"Subject: [SPAM]" in (index.parent / "0001.eml").read_bytes()
    assert scores() == before


def test_users_who_only_correct_teach_less_ham(site, scratch):
    index = index_of(scratch / "mail", ["ham", "spam"], 150)
    arguments = ("evaluate", "--index", index, "--skip", 30, "--scores", scratch / "scores")
    site.run(*arguments, "--only-corrections", codes=(64,))
    scores = []
    for more in ((), ("--only-corrections",)):
        site.run(*arguments, "--simulate-users", *more)
        scores.append((scratch / "scores").read_text().count("unsure"))
    assert scores[0] < scores[1]
