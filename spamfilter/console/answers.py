"""The message that a page shows after a form. It is signed, and survives a double click."""

import hmac
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import g, redirect, request, url_for
from werkzeug import Response

from spamfilter.console.request_state import text

_REPEAT_SECONDS = 3  # within which the same form again is a double click


def answer(words: str, endpoint: str, **arguments: Any) -> Response:
    """Redirects to a page that shows these words."""
    return redirect(url_for(endpoint, told=words, by=_signed(words), **arguments), 303)


def told() -> str:
    """The words to show, if their signature is valid. Otherwise any link could put text there."""
    words = request.args.get("told", "")
    return (
        words if words and hmac.compare_digest(text("by").encode(), _signed(words).encode()) else ""
    )


def _signed(words: str) -> str:
    return hmac.new(g.get("form_token", "").encode(), words.encode(), "sha256").hexdigest()[:16]


def once(view: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a repeated form, as from a double click, get the first answer and not run again."""
    turn = threading.Lock()
    last: list[Any] = [None, 0.0, ""]  # the form, when it was answered, and where that led

    @wraps(view)
    def answered(**arguments: Any) -> Any:
        form = request.full_path, list(request.form.lists())
        with turn:
            if last[0] == form and time.monotonic() < last[1] + _REPEAT_SECONDS:
                return redirect(last[2], 303)
            response = view(**arguments)
            if isinstance(response, Response) and response.location:
                last[:] = form, time.monotonic(), response.location
            return response

    return answered
