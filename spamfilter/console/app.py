"""Puts the pages together, and says what to do when one fails."""

from flask import Flask, render_template
from werkzeug.exceptions import HTTPException, NotFound, RequestEntityTooLarge

from spamfilter.admin.assistant import is_assisted
from spamfilter.admin.sentences import reporter, sender_of
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import (
    LABEL_WORDS,
    brief,
    counted,
    printable,
    source_in_words,
    verdict_word,
)
from spamfilter.checks import describe
from spamfilter.config import Config
from spamfilter.console import (
    campaign,
    held,
    messages,
    overview,
    reports,
    review,
    rules,
    search,
    trying,
)
from spamfilter.console.answers import told
from spamfilter.console.guard import guard
from spamfilter.console.request_state import close_ledger
from spamfilter.errors import InputProblem, Problem
from spamfilter.logs import log, where

_FORM_BYTES = 64 * 1024  # around a message of the largest size
_OVERSIZE = (
    4  # up to so many times that size, a file is refused without losing the rest of its form
)


def create_app(config: Config, flags: str) -> Flask:
    app = Flask(__package__)
    app.config.update(
        SPAMFILTER=config,
        FLAGS=flags,
        MAX_CONTENT_LENGTH=_OVERSIZE * config.limits.message_bytes + _FORM_BYTES,
        MAX_FORM_MEMORY_SIZE=config.limits.message_bytes + _FORM_BYTES,
    )
    app.jinja_env.filters |= {
        "printable": printable,
        "brief": brief,
        "counted": counted,
        "time": short_time,
        "reporter": reporter,
        "source": source_in_words,
        "sender": sender_of,
        "describe": describe,
        "label": lambda name: LABEL_WORDS.get(name, name),
        "verdict": verdict_word,
        "number": "{:,}".format,
    }
    app.jinja_env.globals |= {
        "settings": config,
        "flags": flags,
        "told": told,
        "rules_in_words": rules.rules_in_words,
        "is_assisted": lambda: is_assisted(config),
    }
    app.register_blueprint(guard)
    for module in (overview, search, messages, campaign, review, held, reports, rules, trying):
        app.register_blueprint(module.pages)
    app.teardown_request(close_ledger)
    app.register_error_handler(Exception, lambda error: _failure(error, config, flags))
    return app


def _failure(error: Exception, config: Config, flags: str) -> tuple[str, int]:
    check = f"Run `spamfilter doctor{flags}` to see whether mail is affected"
    if isinstance(error, RequestEntityTooLarge):
        status, title = 413, "That is too large"
        advice = (
            f"A message may have {config.limits.message_bytes:,} bytes: see limits.message_bytes."
        )
    elif isinstance(error, NotFound):
        status, title, advice = 404, "There is no such page", "Start again from the menu."
    elif isinstance(error, HTTPException):
        status, title, advice = error.code or 400, "That did not work", error.description or ""
    elif isinstance(error, InputProblem):
        status, title, advice = 404, "That is not here", f"Sorry, {error}. Search for it again."
    elif isinstance(error, Problem | OSError):
        status, title = 503, "The filter's data cannot be read"
        advice = f"{error}. {check}, mend what it finds, and reload."
    else:
        log.error("console failed", fault=where(error))
        status, title = 500, "The console has a bug"
        advice = f'Please report the "console failed" line of the log. {check}.'
    return render_template("failure.html", title=title, advice=advice), status
