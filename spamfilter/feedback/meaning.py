"""What an event in a mailbox means. Pure, and the same for every source.

People are not alone in a mailbox. Sieve rules, other filters, mail clients and sync tools move and
flag mail too, and the server does not say who did what. So each event is judged by who could have
caused it:

- A label is *stated* if only a person would have acted so.
- It is *inferred* if a rule may have acted, or if the person meant something else by it.
- There is no label if the act may be our own verdict at work, a mail client's guess, or a copy.

A single event is seldom enough. A rescue, for example, is a message leaving Junk and appearing in
another folder, in either order. So `interpret` also keeps a little state for each delivery.
"""

from enum import Enum
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, NO_CATEGORY, SPAM
from spamfilter.feedback.folders import Folder, Role

JUNK_KEYWORDS = frozenset(("$junk", "junk"))
NOT_JUNK_KEYWORDS = frozenset(("$notjunk", "notjunk", "nonjunk", "$nonjunk"))
KEYWORDS = JUNK_KEYWORDS | NOT_JUNK_KEYWORDS
SEEN, ANSWERED, FLAGGED = "\\seen", "\\answered", "\\flagged"
# `spamfilter recall` sets these before it moves a message into Junk, and back again. A Maildir may
# not show them, so the collector also asks the ledger.
RECALLED, RECALL_UNDONE = "$recalled", "$recallundone"
# All that can mean something, in lower case.
FLAGS = KEYWORDS | {SEEN, ANSWERED, FLAGGED, RECALLED, RECALL_UNDONE}
# Thunderbird's classifier sets one of these on all new mail. Its buttons set the same two.
_CLASSIFIER_KEYWORDS = frozenset(("junk", "nonjunk"))
# A client that moves by copying and deleting does both within this time, even for a large batch.
MOVE_SECONDS = 600


class Change(Enum):
    ARRIVED = "arrived"
    LEFT = "left"  # deleted or moved away; a renamed or removed folder gives no such event
    STAYED = "stayed"  # its flags changed, or time passed


class MailboxEvent(NamedTuple):
    folder: Folder
    change: Change
    time: float = 0.0
    flags: frozenset[str] = frozenset()
    new_flags: frozenset[str] = frozenset()
    was_elsewhere: bool = False  # it is known to have been in another folder first
    is_kept: bool = False  # read some days ago, and still here
    is_uncontested: bool = False  # delivered some days ago, and still here
    is_marked: bool = False  # as spam, by us or by a recall
    our_category: str = ""
    is_put_back: bool = False  # a recall of it has been undone


class DeliveryState(NamedTuple):
    """What is remembered of one delivery to one user."""

    label: str = ""  # the last label that the user stated
    is_rescued: bool = False  # the user has called it ham, so a later move into Junk is not ours
    in_junk: bool = False
    left_junk_at: float = 0.0  # the two halves of a rescue
    arrived_at: float = 0.0
    is_discarded: bool = False
    keywords: frozenset[str] = frozenset()  # as last seen, in whichever folder
    category: str = ""  # whose folder it was last seen in
    is_sorted: bool = False  # the user has chosen its category

    @property
    def was_acted_on(self) -> bool:
        """Whether anyone, or anything, has cast doubt on where it was delivered."""
        return bool(
            self.label or self.left_junk_at or self.arrived_at or self.keywords & JUNK_KEYWORDS
        )


class Label(NamedTuple):
    name: str
    inferred: bool = False


def interpret(event: MailboxEvent, past: DeliveryState) -> tuple[list[Label], DeliveryState]:
    """The labels that an event gives, and the state to remember."""
    if event.change is Change.ARRIVED:
        # Keywords that came along from another folder are not new.
        event = event._replace(new_flags=event.new_flags - past.keywords)
    state = _after_move(event, past)
    category, verdict = _category(event, past), _verdict(event, past, _is_rescue(state))
    if verdict and not verdict.inferred:
        is_rescued = past.is_rescued or verdict.name == HAM
        state = state._replace(label=verdict.name, is_rescued=is_rescued)
    if _is_rescue(state):
        state = state._replace(left_junk_at=0.0, arrived_at=0.0)
    if event.change is not Change.LEFT and not event.folder.is_silent:
        is_sorted = past.is_sorted or category is not None
        state = state._replace(keywords=event.flags & KEYWORDS, is_sorted=is_sorted)
    return [label for label in (category, verdict) if label], state


def standing_labels(event: MailboxEvent, state: DeliveryState) -> list[Label]:
    """The labels that earlier events gave a message, to give them again after a restore."""
    labels = [Label(state.label)] if state.label else []
    if not labels and event.folder.role is Role.JUNK and not event.is_marked:
        labels.append(Label(SPAM, inferred=True))
    if state.is_sorted and (state.category or event.folder.role is Role.INBOX):
        labels.append(Label(state.category or NO_CATEGORY))
    return labels


def _after_move(event: MailboxEvent, past: DeliveryState) -> DeliveryState:
    folder = event.folder
    if event.change is Change.STAYED:
        return past
    if folder.role is Role.JUNK and event.change is Change.LEFT:
        return past._replace(in_junk=False, left_junk_at=event.time)
    if folder.role is Role.JUNK:
        return past._replace(in_junk=True, left_junk_at=0.0, arrived_at=0.0, category="")
    if event.change is Change.LEFT or folder.is_silent:
        return past._replace(is_discarded=folder.role is not Role.SENT)
    # The arrival time is stored only for a possible rescue, to save a row for all other mail. A
    # move into an unknown folder is no rescue, since that may be a trash folder.
    may_be_rescue = (past.in_junk or past.left_junk_at or event.is_marked) and folder.keeps_mail
    is_undo = event.is_put_back and past.label != SPAM
    arrived_at = event.time if may_be_rescue and not is_undo else past.arrived_at
    return past._replace(arrived_at=arrived_at, is_discarded=False, category=folder.category)


def _is_rescue(state: DeliveryState) -> bool:
    """Whether the message left Junk and arrived elsewhere at about the same time.

    A copy that appears while the message stays in Junk, or long after it left, is not a rescue.
    """
    left, arrived = state.left_junk_at, state.arrived_at
    return bool(left and arrived) and abs(left - arrived) <= MOVE_SECONDS


def _verdict(event: MailboxEvent, past: DeliveryState, is_rescue: bool) -> Label | None:
    in_junk = event.folder.role is Role.JUNK
    has_arrived = event.change is Change.ARRIVED
    came_to_junk = has_arrived and in_junk
    was_in_junk = in_junk or past.in_junk or bool(past.left_junk_at)
    may_be_ours = event.is_marked and not past.is_rescued
    pressed = _keywords_from_buttons(event, past)
    # Thunderbird sets "junk" on unread mail by itself, and then moves that mail to Junk.
    is_clients_guess = "junk" in event.flags - pressed and SEEN not in event.flags
    is_moved_by_hand = past.label or (event.was_elsewhere and not is_clients_guess)
    # "Not junk" counts only on mail that was taken for junk. It does not count on a copy out of
    # Junk, which may just have carried the keyword along.
    is_doubted = in_junk or event.is_marked or past.keywords & JUNK_KEYWORDS
    may_say_not_junk = is_doubted and not (has_arrived and was_in_junk)
    is_valued = event.flags & {ANSWERED, FLAGGED} or (event.is_kept and not past.is_discarded)
    table = (
        (is_rescue, Label(HAM)),
        (event.change is Change.LEFT or event.folder.is_silent, None),
        (came_to_junk and may_be_ours, None),
        (came_to_junk, Label(SPAM, inferred=not is_moved_by_hand)),
        (pressed & NOT_JUNK_KEYWORDS and may_say_not_junk, Label(HAM)),
        (pressed & JUNK_KEYWORDS and not may_be_ours, Label(SPAM)),
        (was_in_junk or may_be_ours or past.label or event.flags & JUNK_KEYWORDS, None),
        (is_valued, Label(HAM, inferred=True)),
    )
    return next((label for applies, label in table if applies), None)


def _keywords_from_buttons(event: MailboxEvent, past: DeliveryState) -> frozenset[str]:
    """The new keywords that the user set, as opposed to the mail client's own classifier.

    That classifier judges a message only once, while the message is unread and outside Junk.
    """
    was_read = SEEN in event.flags - event.new_flags
    was_in_junk = event.folder.role is Role.JUNK and event.change is Change.STAYED
    if was_read or was_in_junk or past.keywords:
        return event.new_flags & KEYWORDS
    return event.new_flags & KEYWORDS - _CLASSIFIER_KEYWORDS


def _category(event: MailboxEvent, past: DeliveryState) -> Label | None:
    if event.change is not Change.ARRIVED:
        return None
    if here := event.folder.category:
        may_be_ours = here == event.our_category and not past.is_sorted
        return None if may_be_ours else Label(here)
    # Only a move to the inbox removes a category: archiving a receipt does not.
    return Label(NO_CATEGORY) if past.category and event.folder.role is Role.INBOX else None
