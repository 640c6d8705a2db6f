"""The queue of scans that wait for the helper."""

import asyncio
import threading

import psutil
import pytest

from spamfilter.config import Config
from spamfilter.mail import budgets
from spamfilter.mail.attachments import helper
from spamfilter.mail.attachments.waiting import read_in_turn
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import MessageReader
from spamfilter.mail.message import Message, to_crlf
from spamfilter.policy.case import Action
from spamfilter.scan.scanner import Scanner
from spamfilter.scan.stages import make_copies
from tests.support.files import attachment, mixed, pdf, pdf_page, qr_image, saved
from tests.support.hostile import pdf_of_forms
from tests.support.mail import extract_of

GOOD, HOSTILE = pdf([pdf_page("An invoice")]), pdf_of_forms()


def message(content):
    return Message(to_crlf(mixed("\nHello", attachment(content, "a.pdf")).encode()))


async def read(content, client=""):
    reader = MessageReader(message(content))
    await read_in_turn(reader.attachments, client)
    return reader.extract()


def in_order_of_finishing(coroutines):
    async def run():
        tasks = list(map(asyncio.create_task, coroutines))
        return [await task for task in asyncio.as_completed(tasks)]

    return asyncio.run(run())


@pytest.fixture
def long_turns(monkeypatch):
    """So that a busy machine changes no order."""
    monkeypatch.setattr(budgets, "DOCUMENT_SHORT_TURN_SECONDS", 0.05)
    monkeypatch.setattr(budgets, "DOCUMENT_QUEUE_SECONDS", 60)
    monkeypatch.setattr(budgets, "DOCUMENT_WAIT_SECONDS", 60)


def test_a_good_document_is_scanned_before_the_hostile_ones_ahead_of_it(taught, long_turns):
    scanner = Scanner(Config(state_dir=str(taught.state)))
    messages = [*(message(HOSTILE) for _ in range(5)), message(GOOD)]
    results = in_order_of_finishing(scanner.scan(Envelope(), each) for each in messages)
    # The first to come may have found the queue empty, and had its full turn.
    assert messages[-1] in [result.message for result in results[:2]]


def test_a_document_that_needs_a_full_turn_goes_before_another_clients_crowd(
    long_turns, monkeypatch
):
    real = helper.read_document

    def too_slow_for_a_short_turn(media_type, blocks, seconds, deadline):
        if seconds < budgets.DOCUMENT_CPU_SECONDS:
            return helper.Reply([], 0.0, False)
        return real(media_type, blocks, seconds, deadline)

    monkeypatch.setattr(helper, "read_document", too_slow_for_a_short_turn)
    crowd = [read(HOSTILE, "192.0.2.1") for _ in range(7)]
    found = in_order_of_finishing([*crowd[:6], read(GOOD, "192.0.2.2"), crowd[6]])
    assert [each.files[0].is_unread for each in found].index(False) < 4


def test_the_deadline_counts_in_the_queue_and_leaves_documents_unread(monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def stuck(*_):
        has_begun.set()
        assert may_end.wait(60)
        return helper.Reply([], 0.0, False)

    async def run():
        first = asyncio.create_task(read(GOOD))
        await asyncio.to_thread(has_begun.wait)
        monkeypatch.setattr(budgets, "DOCUMENT_QUEUE_SECONDS", 0.05)
        behind = await asyncio.gather(read(GOOD), read(GOOD))
        may_end.set()
        return [await first, *behind]

    monkeypatch.setattr(helper, "read_document", stuck)
    for found in asyncio.run(run()):
        assert (found.text, found.files[0].is_unread) == ("Hello", True)
        assert "unread document" in found.parts
    monkeypatch.undo()
    assert not asyncio.run(read(GOOD)).files[0].is_unread


def test_a_hostile_document_costs_no_new_helper():
    def helpers_after(content):
        extract_of(message(content).data)
        return [p for p in psutil.Process().children() if "helper_main" in " ".join(p.cmdline())]

    assert helpers_after(GOOD) == helpers_after(HOSTILE) != []


def test_a_message_whose_documents_get_no_turn_is_deferred(taught, monkeypatch):
    scanner = Scanner(Config(state_dir=str(taught.state)))
    for budget in ("DOCUMENT_WAIT_SECONDS", "DOCUMENT_QUEUE_SECONDS"):
        monkeypatch.setattr(budgets, budget, 0)
        (scan,) = make_copies(asyncio.run(scanner.scan(Envelope(), message(GOOD))))
        assert scan.decision.action is Action.DEFER


def test_which_pictures_are_read_goes_by_their_number_and_not_by_time():
    def is_abridged(count):
        codes = (saved(qr_image(f"https://{n}.example/", 12)) for n in range(count))
        return extract_of(mixed(*(attachment(c, "a.png") for c in codes)).encode()).is_abridged

    assert [is_abridged(budgets.PICTURES + more) for more in (0, 1)] == [False, True]
