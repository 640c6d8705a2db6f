"""A teaching folder into which mail is filed by our headers must not teach our own verdict."""

import pytest
from msgspec.structs import replace

from spamfilter.config import load
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger.ledger import Ledger
from spamfilter.protocols.smtp.maildir_hop import create_maildir
from tests.support.mail import mbox, message, spam, write_folder
from tests.support.system import eventually


@pytest.mark.parametrize(
    "spelling", [".Junk", ".Junk/cur", ".Junk/new/", ".Junk/new/../", "../link"]
)
def test_junk_as_a_teaching_folder_does_not_teach_our_own_verdict(trained, spelling):
    create_maildir(trained.maildir)
    (trained.directory / "link").symlink_to(trained.maildir / ".Junk/new")
    trained.start({"feedback.spam_folders": [f"{trained.maildir}/{spelling}"]}).deliver(spam(99))
    if spelling.endswith("cur"):
        (file,) = trained.delivered()
        file.rename(trained.maildir / ".Junk/cur/1:2,")
    eventually(lambda: trained.metric("feedback_skipped_total", reason="own-verdict") == 1)
    assert trained.metric("feedback_total") == 0


def test_a_junk_mbox_and_a_categorys_maildir_do_not_teach_our_own_filing(trained, scratch):
    birds = [message("birds", number) for number in range(3)]
    trained.run("train", "--label", "Birds", write_folder(scratch / "taught", birds))
    create_maildir(scratch / "birds")
    (scratch / "Junk").touch()
    teach = write_folder(scratch / "spam", [])
    trained.configure({"categories": {"Birds": [scratch / "birds"]}}).run("rebuild")
    trained.start({"feedback.spam_folders": [scratch / "Junk", teach]})
    (scratch / "Junk").write_bytes(mbox([trained.deliver(spam(98))]))
    (scratch / "birds/new/1").write_bytes(trained.deliver(message("birds", 9)))
    (teach / "put here by hand").write_bytes(trained.deliver(spam(99)))
    eventually(lambda: trained.metric("feedback_skipped_total", reason="own-verdict") == 2)
    eventually(lambda: trained.metric("feedback_total") == 1)


@pytest.mark.parametrize(
    ("label", "inferred", "is_taught"),
    [("spam", True, False), ("ham", True, False), ("Birds", False, False), ("ham", False, True)],
)
def test_only_a_persons_other_label_shows_that_a_person_filed_it(
    trained, scratch, label, inferred, is_taught
):
    create_maildir(scratch / "box")
    trained.start({"feedback.spam_folders": [scratch / "box/.Junk"]})
    delivered = trained.deliver(spam(99))
    with Ledger.open(load(trained.config)) as ledger:
        report = ReturnedMail(delivered, ledger.stamp_key()).report(label, "train")
        ledger.add([replace(report, inferred=inferred)])
    (scratch / "box/.Junk/new/1").write_bytes(delivered)
    eventually(lambda: trained.events("feedback"))
    assert trained.metric("feedback_skipped_total", reason="own-verdict") == (not is_taught)
    assert trained.metric("feedback_total") == is_taught
