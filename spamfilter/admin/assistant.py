"""The root process that releases, discards, recalls and undoes recalls for the console.

The console runs as the daemon's user, and is not trusted. A request holds only an action and ids.
An id must be that of held mail with our stamp, of a row of the history, or of a recall. Requests
come over a socket in the state directory, which only that user and root can enter.
"""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from spamfilter.admin import hold
from spamfilter.admin.wording import counted, printable
from spamfilter.config import Config
from spamfilter.errors import InputProblem, Problem
from spamfilter.history.campaign import Choice, campaign, imitated_domain
from spamfilter.history.entries import specimen_of_row
from spamfilter.history.recall import Recaller
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.state import is_locked, try_lock
from spamfilter.logs import where

LISTED = 200  # of the newest held messages; reading each takes a few milliseconds
_SOCKET, _LOCK = "assistant.sock", "assistant.lock"
_REQUEST_BYTES = 1 << 16
_REQUEST_SECONDS, _ANSWER_SECONDS = 2, 45


class Request(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["list", "list-old", "release", "discard", "recall", "undo"]
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z]{0,32}\Z")] = ""
    choice: Choice = Choice()  # of a recall


class Answer(msgspec.Struct):
    text: str = ""
    is_done: bool = True
    held: list[hold.Held] = []


def is_assisted(config: Config) -> bool:
    lock = Path(config.state_dir, _LOCK)
    return lock.exists() and is_locked(lock)


def ask(config: Config, request: Request) -> Answer:
    try:
        with socket.socket(socket.AF_UNIX) as connection, _socket_path(config) as path:
            connection.settimeout(_ANSWER_SECONDS)
            connection.connect(path)
            connection.sendall(msgspec.json.encode(request))
            with connection.makefile("rb") as stream:
                return msgspec.json.decode(stream.read(), type=Answer)
    except TimeoutError:
        return Answer("spamfilter-assist is still at work. Look again in a while.", False)
    except (OSError, msgspec.DecodeError):
        return Answer("spamfilter-assist does not answer. Its journal says why.", False)


def serve_requests(load_config: Callable[[], Config]) -> None:
    """One at a time, for ever. The config is read for each, so a change needs no restart."""
    config = load_config()
    if not (lock := try_lock(Path(config.state_dir, _LOCK))):
        raise InputProblem(f"another process is assisting for {config.state_dir}")
    with lock, _listener(config) as listener:
        while True:
            connection, _ = listener.accept()
            with connection, suppress(OSError):
                connection.settimeout(_REQUEST_SECONDS)
                answer = _answer(load_config, connection.recv(_REQUEST_BYTES))
                connection.sendall(msgspec.json.encode(answer))


def _listener(config: Config) -> socket.socket:
    listener, us = socket.socket(socket.AF_UNIX), os.geteuid()
    with _socket_path(config) as path:
        # Bind as the directory's owner, so that root never follows a link that they put there.
        os.seteuid(Path(config.state_dir).stat().st_uid)
        try:
            Path(path).unlink(missing_ok=True)
            listener.bind(path)
        finally:
            os.seteuid(us)
    listener.listen()
    return listener


@contextmanager
def _socket_path(config: Config) -> Iterator[str]:
    """By way of a descriptor, since the path of a socket may have only 107 bytes."""
    directory = os.open(config.state_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{_SOCKET}"
    finally:
        os.close(directory)


def _answer(load_config: Callable[[], Config], data: bytes) -> Answer:
    try:
        request = msgspec.json.decode(data, type=Request)
    except (msgspec.DecodeError, UnicodeError):
        return Answer("That is no request that may be made.", False)
    try:
        answer = _carry_out(load_config(), request)
    except (Problem, OSError) as problem:
        answer = Answer(f"That did not work: {printable(str(problem))}.", False)
    except Exception as error:
        answer = Answer(f"That failed through a bug, at {where(error)}.", False)
    if answer.text:
        print(f"{request.action} {request.id}: {answer.text}", file=sys.stderr)
    return answer


def _carry_out(config: Config, request: Request) -> Answer:
    if request.action == "list":
        return Answer(held=list(hold.held_by_us(config, hold.hold_queue()[::-1][:LISTED])))
    if request.action == "list-old":
        old = [
            each for each in hold.hold_queue() if each.time < time.time() - hold.OLD_DAYS * 86400
        ]
        return Answer(held=list(hold.held_by_us(config, old[:LISTED])))
    if request.action in ("release", "discard"):
        (held,), is_released = hold.find_held(config, (request.id,)), request.action == "release"
        (hold.release if is_released else hold.discard)(held.queued)
        with suppress(Problem):  # the queue has changed, so the request has not failed
            hold.tell_history(config, held, is_released)
        return Answer("It is released." if is_released else "It is discarded.")
    if not request.id.isdecimal() or len(request.id) > 15:
        raise InputProblem("that is no number of a message or a recall")
    with Ledger.open(config) as ledger:
        recaller = Recaller(config, ledger)
        if request.action == "undo":
            return Answer(f"{_copies(recaller.undo(int(request.id)).moved)} moved back.")
        specimen = specimen_of_row(ledger, int(request.id))
        entries = campaign(ledger, specimen)
        copies = recaller.locate(entries, specimen, request.choice)
        done = recaller.apply(specimen, copies, not imitated_domain(ledger, specimen, entries))
    missed = " A folder could not be searched." * bool(recaller.search_fault)
    return Answer(f"{_copies(done.moved)} moved to Junk, and {done.taught} taught as spam.{missed}")


def _copies(count: int) -> str:
    return counted(count, "copy", "copies")
