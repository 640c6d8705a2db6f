import gzip
import json
from datetime import datetime

import pytest

from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import gtube, ham, mbox, message, spam, write_folder


def test_train_reads_every_kind_of_path_and_sums_up(site, scratch):
    create_maildir(scratch / "md")
    (scratch / "md/cur/1:2,S").write_bytes(ham(1))
    (scratch / "md/.Junk/cur/1:2,S").write_bytes(spam(9))
    (scratch / "box").write_bytes(mbox([ham(2, body="x\n\nFrom me to you"), ham(3)]))
    (scratch / "one.gz").write_bytes(gzip.compress(ham(4)))
    folder = write_folder(scratch / "folder", [spam(1), spam(2), spam(2), b""])
    hams = [flag for name in ("md", "box", "one.gz") for flag in ("--ham", scratch / name)]
    output = site.run("train", *hams, "--spam", folder, "--spam", "-", stdin=spam(3)).stdout
    assert output == "learned 7 (4 good; 3 spam)\nknown 1 (1 spam)\nskipped 1 (1: empty)\n"
    assert (
        "known 1"
        in site.run("train", "--ham", "-", stdin=ham(2, body="x\n\nFrom me to you")).stdout
    )


@pytest.mark.parametrize("is_running", [False, True])
def test_repeating_changes_nothing_the_opposite_replaces_and_forget_undoes(trained, is_running):
    def after(*arguments):
        trained.run(*arguments, "-", stdin=message("birds"))
        return trained.model_bytes()

    before = (trained.start() if is_running else trained).model_bytes()
    as_ham = after("train", "--ham")
    assert after("train", "--ham") == as_ham != before
    assert after("forget") == before
    assert after("train", "--spam") != as_ham
    assert after("train", "--ham") == as_ham


def test_undoing_a_relabel_brings_back_the_label_that_it_replaced(trained):
    trained.run("train", "--user", "alice", "--ham", "-", stdin=message("birds"))
    before, since = trained.model_bytes(), datetime.now().isoformat()
    trained.run("train", "--user", "alice", "--spam", "-", stdin=message("birds"))
    assert [r["label"] for r in trained.reports() if r["user"]] == ["spam"]
    trained.run("forget", "--user", "alice", "--since", since)
    assert [r["label"] for r in trained.reports() if r["user"]] == ["ham"]
    assert trained.model_bytes() == before


def test_training_one_class_after_the_other_gives_the_same_model(site, taught):
    for label in ("ham", "spam"):
        site.run("train", f"--{label}", taught.directory / label)
    assert site.model_bytes() == taught.model_bytes()


def test_forgetting_a_user_undoes_exactly_and_erases_their_text(trained, scratch):
    trained.start()
    trained.run(
        "train", "--user", "Eve+x@Example.org", "--ham", "-", stdin=ham(99, subject="xylophone")
    )
    before, since = trained.model_bytes(), datetime.now().isoformat()
    trained.run(
        "train",
        "--user",
        "eve@example.org",
        "--spam",
        write_folder(scratch / "f", map(ham, range(100, 130))),
    )
    assert "eve@example.org" in trained.run("reports").stdout
    assert (
        trained.run("forget", "--user", "EVE@example.org", "--since", since).stdout
        == "erased 30 reports\n"
    )
    assert trained.model_bytes() == before
    assert trained.run("forget", "--user", "eve@example.org").stdout == "erased 1 report\n"
    assert not any(b"xylophone" in file.read_bytes() for file in trained.state.iterdir())


def test_check_exits_by_verdict_and_prints_one_object_a_message(trained):
    assert trained.run("check", stdin=ham(99)).stdout.startswith("ham")
    lines = trained.run("check", "--json", "-", stdin=mbox([spam(99), ham(99)]), codes=(1,)).stdout
    assert [json.loads(line)["verdict"] for line in lines.splitlines()] == ["spam", "ham"]


def test_litter_in_a_folder_is_named_but_does_not_fail_check(trained, scratch):
    result = trained.run("check", write_folder(scratch / "f", [b"", spam(99)]), codes=(1,))
    assert "0000.eml: empty" in result.stderr


def test_gtube_is_spam_to_an_empty_model(site):
    assert site.check(gtube())["verdict"] == "spam"


def test_a_message_scores_the_same_however_it_was_saved(trained):
    content = message("birds")
    forms = (
        content.replace(b"\r\n", b"\n"),
        content.replace(b"\r\n", b"\r"),
        b"\xef\xbb\xbf" + content,
        b"\n" + content,
        content.replace(b"\r\nTo", b"  \r\nTo"),
    )
    assert {trained.check(form)["score"] for form in forms} == {trained.check(content)["score"]}


@pytest.mark.parametrize(
    ("arguments", "stdin", "code", "complaint"),
    [
        (["check", "missing.eml"], b"", 66, "missing.eml: No such file"),
        (["check"], b"", 65, "empty"),
        (["check"], "Subject: x".encode("utf-16"), 65, "UTF-16"),
        (["check"], gzip.compress(ham(), mtime=0)[:30], 65, "damaged"),
        (["check", "--frob"], b"", 64, "No such option"),
        (["check"], b"%PDF-1.7" + b"x" * 100 + b"\0", 65, "binary"),
        (["train", "--spam", ".", "--ham", "./"], b"", 64, "both spam and ham"),
        (["train", "--spam", "a", "b"], b"", 64, "name the folder"),
        (["backup", "no/folder/b"], b"", 64, "no folder"),
        (["forget", "--user", " "], b"", 64, "Give either"),
        (["train"], b"", 64, "--index"),
        (["train", "--label", "a b", "-"], b"", 65, "as a label"),
        (["forget", "--user", "a", "--since", "soon"], b"", 64, "--since takes"),
        (["restore", "missing"], b"", 66, "No such file"),
    ],
)
def test_bad_input_gets_a_clear_error(site, arguments, stdin, code, complaint):
    assert complaint in site.run(*arguments, stdin=stdin, codes=(code,)).stderr


def test_an_index_as_people_type_it(site, scratch):
    write_folder(scratch / "my mail", [spam(), ham()])
    index = scratch / "index"
    index.write_bytes(
        b"\xef\xbb\xbfSPAM  my mail/0000.eml \r\n\r\n# a note\r\n Ham\tmy mail/0001.eml"
    )
    assert "(1 good; 1 spam)" in site.run("train", "--index", index).stdout
    index.write_text("ham my mail/0000.eml\nham gone.eml\n")
    assert "line 2: there is no file" in site.run("train", "--index", index, codes=(65,)).stderr
    assert site.status()["learned"] == {"ham": 1, "spam": 1}


def test_explain_names_the_learners_and_the_tokens_and_prints_no_control_characters(trained):
    nasty = spam(99, sender="\x1b[2J[bold]@x.example", subject="\x1b]0;title\x07 cash")
    trained.run("train", "--spam", "-", stdin=nasty)
    output = (
        trained.run("explain", "--verbose", "-", stdin=nasty).stdout + trained.run("reports").stdout
    )
    assert all(
        text in output
        for text in ("spam, score", "Naive Bayes", "margin perceptron", "text: ", "[bold]")
    )
    assert "\x1b" not in output


def test_status_says_what_rejecting_waits_for(trained):
    trained.configure({"smtp.position": "before-queue", "policy.reject_score": 10})
    assert "waiting for 960 more good" in trained.run("status").stdout


def test_a_changed_option_rebuilds_the_model_by_itself(trained):
    before = trained.check(spam(99))["score"]
    assert trained.configure({"model.stop_words": True}).check(spam(99))["score"] != before
    assert trained.configure({"model.stop_words": False}).check(spam(99))["score"] == before
