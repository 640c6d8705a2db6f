"""Try a message: see how it is read and scored, and teach it.

Each form leads on to an address of its own, so that Back and reload work. What was given is kept in
memory under the key in that address.
"""

import codecs
import io
import re
import secrets
import threading
from itertools import islice
from typing import NamedTuple

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin.inputs import recipient_named
from spamfilter.admin.inspection import Inspector
from spamfilter.admin.prediction import prediction_of_file, wait_until_learned
from spamfilter.admin.sentences import parts_of, sentences
from spamfilter.admin.teaching import teach
from spamfilter.classifier.reports import CONSOLE
from spamfilter.console.answers import answer, once, told
from spamfilter.console.request_state import config, label, ledger, number, text
from spamfilter.errors import InputProblem
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.mailboxes import read_stream
from spamfilter.mailboxes.messages import SKIP_TEXTS, only_if_mail

MOST_KEPT = 20  # messages that were tried last, and can still be taught
MOST_KEPT_BYTES = 64 << 20  # of them all; the last one is kept whatever its size
_FORWARD_SUBJECT = re.compile(r"(?:fwd?|wg|tr|rv|enc) ?:", re.I)


class _Given(NamedTuple):
    content: bytes  # the message, or what was pasted if it is refused
    recipient: str
    fault: str = ""


pages = Blueprint("trying", __name__)
_kept: dict[str, _Given] = {}
_one_at_a_time = threading.Lock()  # bounds the memory and the CPU that uploads take


@pages.get("/try")
def form() -> str:
    return render_template("try.html")


@pages.post("/try")
def take() -> Response:
    key, pasted = secrets.token_hex(16), request.form.get("text", "")
    with _one_at_a_time:
        try:
            _kept[key] = _Given(_given_message(pasted), _given_recipient())
        except InputProblem as fault:
            _kept[key] = _Given(pasted.encode(), text("recipient"), str(fault))
        for old in list(_kept)[:-1]:
            size = sum(len(given.content) for given in _kept.values())
            if len(_kept) > MOST_KEPT or size > MOST_KEPT_BYTES:
                del _kept[old]
    return redirect(url_for(".result", key=key), 303)


@pages.get("/try/<key>")
def result(key: str) -> str:
    content, recipient, fault = _given(key)
    if fault:
        return render_template("try.html", fault=fault, text=content.decode(), recipient=recipient)
    with _one_at_a_time, Inspector(config()) as inspector:
        messages, part = _messages_in(content)
        inspection = inspector.inspect(messages[part].content, recipient)
        row = inspection.row
        return render_template(
            "tried.html",
            row=row,
            sentences=sentences(row, ledger()),
            parts=parts_of(row),
            reading=inspection.reading,
            key=key,
            subjects=[mail.subject for mail in messages],
            part=part,
            is_quoting=len(messages) == 1 and _FORWARD_SUBJECT.match(row.subject),
            prediction=prediction_of_file(inspection, ledger()) if told() else None,
        )


@pages.post("/try/<key>")
@once
def teach_tried(key: str) -> Response:
    content, _, fault = _given(key)
    if fault:
        abort(400, fault)
    with _one_at_a_time:
        messages, part = _messages_in(content)
        report = messages[part].report("", CONSOLE)
    done = teach(ledger(), report, label())
    wait_until_learned(config(), ledger())
    return answer(done, ".result", key=key, part=part)


def _given(key: str) -> _Given:
    if not (given := _kept.get(key)):
        abort(410, "That message is no longer kept. Try it again, and then teach it.")
    return given


def _messages_in(content: bytes) -> tuple[list[ReturnedMail], int]:
    """The given message and those attached to it, and the index of the one to show."""
    whole = ReturnedMail(content, ledger().stamp_key())
    messages = [whole, *whole.attached()]
    if (part := number("part")) is None:
        meant = (whole.meant(config()) or messages)[0]
        part = [mail.content for mail in messages].index(meant.content)
    if part >= len(messages):
        abort(404)
    return messages, part


def _given_message(pasted: str) -> bytes:
    upload, limit = request.files.get("file"), config().limits.message_bytes
    if upload and pasted.strip():
        raise InputProblem(
            f"You gave both a text and the file {upload.filename}. Score the text below, "
            "or clear it and choose the file again."
        )
    if not upload and not pasted.strip():
        raise InputProblem("Paste a message, or choose a file that holds one.")
    name = (upload.filename or "") if upload else ""
    # The byte-order mark tells `read_stream` that the text is already decoded.
    data = upload.read(limit + 1) if upload else codecs.BOM_UTF8 + pasted.encode()
    what = f"The file {name}" if upload else "That text"
    if len(data) > limit:
        raise InputProblem(f"{what} has over {limit:,} bytes: see limits.message_bytes.")
    messages = read_stream(io.BufferedReader(io.BytesIO(data)), name, limit, is_single=False)
    found = list(islice(messages, 2))
    if len(found) > 1:
        raise InputProblem(f"{what} is a mailbox. Give one message, or use spamfilter train.")
    if skipped := only_if_mail(found[0]).skipped if found else "empty":
        advice = "Save the message as an .eml file." if upload else "Paste the whole source."
        raise InputProblem(f"{what} is {SKIP_TEXTS[skipped]}. {advice}")
    return found[0].content


def _given_recipient() -> str:
    recipient = recipient_named(text("recipient"))
    if " " in recipient and "@" not in recipient:
        raise InputProblem(f"Give the recipient's address or login, not the name {recipient}.")
    return recipient
