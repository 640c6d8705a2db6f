import pytest

from spamfilter.config import Config
from spamfilter.config.settings import Feedback
from spamfilter.feedback.folders import FolderRoles, Role, folders_to_watch
from spamfilter.feedback.meaning import MOVE_SECONDS, Change, DeliveryState, MailboxEvent, interpret
from spamfilter.feedback.sources.maildir_layout import find_folders, find_maildirs

ROLES = FolderRoles(Config(categories={"Receipts": ["Money/Receipts"], "News": ["News"]}))


def events_of(story):
    """A story has folders that the message is moved to, =folders that it is copied to, -folders
    that it is deleted from, +flags that it gets, and "later"."""
    folder, flags, now = None, frozenset(), 1.0
    for step in story.split():
        if step == "later":
            now += 2 * MOVE_SECONDS
        elif step[0] == "+":
            flags |= (new := frozenset([step[1:]]))
            yield MailboxEvent(folder, Change.STAYED, now, flags, new, is_kept=step == "+kept")
        elif step[0] == "-":
            yield MailboxEvent(ROLES.of(step[1:]), Change.LEFT, now)
        else:
            source, folder = folder, ROLES.of(step.lstrip("="))
            yield MailboxEvent(folder, Change.ARRIVED, now, flags, flags, source is not None)
            if source and source.role is Role.JUNK and step[0] != "=":
                yield MailboxEvent(source, Change.LEFT, now)


def labels_of(story, **marking):
    state, given = DeliveryState(), []
    for event in events_of(story):
        labels, state = interpret(event._replace(**marking), state)
        given += [name + "?" * inferred for name, inferred in labels]
    return " ".join(given)


@pytest.mark.parametrize(
    ("story", "if_passed", "if_marked"),
    [
        ("INBOX", "", ""),
        ("Junk", "spam?", ""),
        ("INBOX Junk", "spam", ""),
        ("Junk INBOX", "spam? ham", "ham"),
        ("Junk Archive Junk", "spam? ham spam", "ham spam"),
        ("Junk Papierkorb", "spam?", ""),
        ("Junk Trash INBOX", "spam? ham", "ham"),
        ("INBOX Archive Trash", "", ""),
        # A move by copying and deleting, a copy that comes back, and a trash that we do not know
        ("Junk =INBOX -Junk", "spam? ham", "ham"),
        ("INBOX Junk =INBOX +\\flagged +kept", "spam", ""),
        ("INBOX Junk =INBOX later -Junk", "spam", ""),
        ("INBOX Junk -Junk later =INBOX +kept", "spam", ""),
        ("INBOX =Junk -Junk", "spam", ""),
        ("INBOX Junk Gerümpel +kept", "spam", ""),
        # Buttons, and a mail client's own guesses
        ("INBOX +$junk", "spam", ""),
        ("INBOX +nonjunk", "", ""),
        ("INBOX +$notjunk", "", "ham"),
        ("INBOX +junk +kept", "", ""),
        ("INBOX +junk Junk", "spam?", ""),
        ("INBOX +\\seen +junk +kept", "spam", ""),
        ("INBOX +\\seen +nonjunk", "", "ham"),
        ("INBOX +nonjunk +junk", "spam", ""),
        ("INBOX +junk +nonjunk", "ham", "ham"),
        ("INBOX +nonjunk Junk", "spam", ""),
        ("Junk +nonjunk", "spam? ham", "ham"),
        # What is inferred
        ("INBOX +\\answered", "ham?", ""),
        ("Archive +\\flagged", "ham?", ""),
        ("INBOX +\\seen", "", ""),
        ("INBOX +kept", "ham?", ""),
        ("INBOX -INBOX +kept", "", ""),
        ("Junk +kept +\\flagged", "spam?", ""),
        ("Sent +kept", "", ""),
    ],
)
def test_what_actions_mean(story, if_passed, if_marked):
    assert (labels_of(story), labels_of(story, is_marked=True)) == (if_passed, if_marked)


@pytest.mark.parametrize(
    ("story", "if_unsorted", "if_we_said_news"),
    [
        ("News", "News", ""),
        ("News Money.Receipts", "News Receipts", "Receipts"),
        ("News INBOX News", "News none News", "none News"),
        ("News Archive", "News", ""),
        ("INBOX", "", ""),
    ],
)
def test_what_sorting_means(story, if_unsorted, if_we_said_news):
    assert (labels_of(story), labels_of(story, our_category="News")) == (
        if_unsorted,
        if_we_said_news,
    )


@pytest.mark.parametrize(
    ("name", "uses", "role"),
    [
        ("INBOX.SPAM", [], Role.JUNK),
        ("[Gmail]/Spam", [], Role.JUNK),
        ("Anything", ["\\Junk"], Role.JUNK),
        ("Deleted Items", [], Role.SILENT),
        ("Trash/Junk", [], Role.SILENT),
        ("E\u0301léments supprimés", [], Role.SILENT),
        ("Everything", ["\\All"], Role.SILENT),
        ("Gerümpel", ["\\Trash"], Role.TRASH),
        ("Not spam", [], Role.ORDINARY),
        ("Spam/Not spam", [], Role.ORDINARY),
        ("Work/Notes", [], Role.UNKNOWN),
        ("Archives/2025", [], Role.ORDINARY),
        ("Projects/Spam", [], Role.SILENT),
        ("Junk-2025", [], Role.SILENT),
        ("inbox", [], Role.INBOX),
    ],
)
def test_folder_names(name, uses, role):
    assert ROLES.of(name, uses).role is role


def test_the_config_comes_before_the_server_and_the_server_before_the_name():
    config = Config(feedback=Feedback(junk_folders=("Filtered",), trash_folders=("Spam",)))
    roles = FolderRoles(config, {"Filtered": ["\\Archive"], "Bin": ["\\Archive"]})
    found = [roles.of(name).role for name in ("INBOX.filtered", "Spam/Old", "Bin", "Projects")]
    assert found == [Role.JUNK, Role.TRASH, Role.ORDINARY, Role.ORDINARY]


def test_an_unknown_folder_is_ordinary_only_beside_a_declared_trash():
    for uses, role in (([], Role.UNKNOWN), (["\\Trash"], Role.ORDINARY)):
        mailbox = {"Trash": ROLES.of("Trash", uses), "Projects": ROLES.of("Projects")}
        assert [folder.role for folder in folders_to_watch(mailbox).values()] == [role]


@pytest.mark.parametrize(
    ("path", "pattern", "user"),
    [
        ("Example.org/Alice/Maildir", "*/*/Maildir", "alice@example.org"),
        ("a/alice@example.org", "*/*", "alice@example.org"),
        ("alice/Maildir", "*/Maildir", "alice"),
        ("alice/Maildir", "alice/Maildir/", "alice"),
    ],
)
def test_the_path_names_the_user(tmp_path, path, pattern, user):
    (tmp_path / path).mkdir(parents=True)
    assert find_maildirs(f"{tmp_path}/{pattern}", {}) == [(str(tmp_path / path), user)]


def test_both_layouts_and_modified_utf7(tmp_path):
    for name in ("", ".Gel&APY-scht", "Work/2025"):
        (tmp_path / name / "cur").mkdir(parents=True)
    assert sorted(name for _, name in find_folders(str(tmp_path))) == [
        "",
        "/.Gelöscht",
        "/Work/2025",
    ]
