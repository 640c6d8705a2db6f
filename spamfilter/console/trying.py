"""Try a message: see how it is read and scored, and teach it."""

import io
import secrets
import threading
from itertools import islice

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from spamfilter.admin.inspection import Inspector
from spamfilter.admin.sentences import parts_of, sentences
from spamfilter.admin.training import teach
from spamfilter.classifier.reports import CONSOLE, Report
from spamfilter.console.request_state import config, label, ledger, text
from spamfilter.mailboxes import read_stream
from spamfilter.mailboxes.messages import SKIP_TEXTS

MOST_HELD = 20  # messages that were tried last, and can still be taught

pages = Blueprint("trying", __name__)
_held: dict[str, Report] = {}
_one_at_a_time = threading.Lock()  # bounds the memory and the CPU that uploads take


@pages.get("/try")
def form() -> str:
    return render_template("try.html")


@pages.post("/try")
def result() -> tuple[str, int]:
    with _one_at_a_time:
        try:
            content = _given_message()
        except ValueError as error:
            return render_template("try.html", fault=str(error)), 400
        with Inspector(config()) as inspector:
            inspection = inspector.inspect(content, text("recipient"))
        key = secrets.token_hex(16)
        _held[key] = inspection.mail.report("", CONSOLE)
        for old in list(_held)[:-MOST_HELD]:
            del _held[old]
    page = render_template(
        "tried.html",
        row=inspection.row,
        sentences=sentences(inspection.row, ledger()),
        parts=parts_of(inspection.row),
        reading=inspection.reading,
        key=key,
    )
    return page, 200


@pages.post("/try/teach")
def teach_tried() -> Response:
    if not (held := _held.get(text("key"))):
        abort(410, "That message is no longer held. Try it again, and then teach it.")
    return redirect(url_for("reports.reports", done=teach(ledger(), held, label())), 303)


def _given_message() -> bytes:
    """Raises `ValueError`, with a text for the page."""
    upload, limit = request.files.get("file"), config().limits.message_bytes
    data = upload.read() if upload else request.form.get("text", "").encode()
    if len(data) > limit:
        abort(413)
    if not data.strip():
        raise ValueError("Paste a message, or choose a file that holds one.")
    saved, *others = islice(read_stream(io.BufferedReader(io.BytesIO(data)), "", limit, False), 2)
    if others:
        raise ValueError("That is a mailbox. Give one message, or use spamfilter train.")
    if saved.skipped:
        raise ValueError(f"That is {SKIP_TEXTS[saved.skipped]}. Give it as an .eml file.")
    return saved.content
