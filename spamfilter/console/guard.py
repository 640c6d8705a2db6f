"""What every request needs: the right client and Host, a session, and for a change a token."""

import hashlib
import hmac
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from flask import Blueprint, abort, current_app, g, redirect, request
from werkzeug import Response

from spamfilter.admin.wording import printable
from spamfilter.config.addresses import LOOPBACK, is_in
from spamfilter.console.passes import LINK, SECONDS, SESSION, Passes
from spamfilter.console.request_state import config

_POLICY = "Content-Security-Policy"
HEADERS = {
    _POLICY: "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with "no-referrer", browsers hide a form's Origin
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
WITH_OUR_SCRIPT = {_POLICY: f"{HEADERS[_POLICY]}; script-src 'self'"}
_ASKED = "asked"  # the cookie that remembers the page requested before signing in
# Browsers read a second slash, or a backslash, as the start of another host's name.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]{0,2000}")

guard = Blueprint("guard", __name__)


@guard.before_app_request
def admit() -> Response | None:
    options = config().console
    if options.proxy and not is_in(request.remote_addr or "", (options.proxy,)):
        return _refusal(403, "This console is served through its reverse proxy only.")
    if _host_name() not in options.host_names:
        return _refusal(400, "This is not the console's name. Set console.url if it should be.")
    if request.endpoint == "guard.sign_in" and request.method == "GET":
        return None
    session = request.cookies.get(_cookie(SESSION), "")
    if not _passes().is_valid(SESSION, session):
        return _ask_to_sign_in()
    g.form_token = hmac.new(session.encode(), b"form", "sha256").hexdigest()
    if request.method not in ("GET", "HEAD"):
        _refuse_other_sites()
    return None


@guard.after_app_request
def add_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers[name] = response.headers.get(name, value) if name == _POLICY else value
    return response


@guard.get("/sign-in")
def sign_in() -> Response:
    if request.method != "GET" or not _passes().use_up(LINK, request.args.get("token", "")):
        return _refusal(403, f"This link has been used, or has expired. {_how_to_sign_in()}")
    asked = request.cookies.get(_cookie(_ASKED), "")  # any server on this host can set it
    response = redirect(asked if _OWN_ADDRESS.fullmatch(asked) else "/", 303)
    _set_cookie(response, SESSION, _passes().issue(SESSION), SECONDS[SESSION])
    if asked:
        response.delete_cookie(_cookie(_ASKED))
    return response


@guard.post("/sign-out")
def sign_out() -> Response:
    _passes().use_up(SESSION, request.cookies[_cookie(SESSION)])
    response = Response(f"You are signed out. {_how_to_sign_in()}\n", mimetype="text/plain")
    response.delete_cookie(_cookie(SESSION))
    return response


def _ask_to_sign_in() -> Response:
    response = _refusal(403, f"You are not signed in. {_how_to_sign_in()}")
    asked = f"{quote(request.path)}?{quote(request.query_string, '%&=+')}".removesuffix("?")
    is_page = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    if is_page and request.endpoint and _OWN_ADDRESS.fullmatch(asked):
        _set_cookie(response, _ASKED, asked, SECONDS[LINK])
    return response


def _how_to_sign_in() -> str:
    """A stranger on another machine is not told the paths of this one."""
    is_near = not config().console.proxy and is_in(request.remote_addr or "", LOOPBACK)
    flags = printable(current_app.config["FLAGS"])
    if is_near or "form_token" in g or not flags:
        how = f"`spamfilter console{flags}` on the filter's host"
    else:
        how = "`spamfilter console` on the filter's host, with the daemon's --config or --state-dir"
    return f"Run {how}, and open the link that it prints."


def _cookie(kind: str) -> str:
    """The cookie's name. It differs for each console, since all ports of a host share cookies."""
    place = f"{request.host} {config().console.origin}".encode()
    return f"spamfilter-{kind}-{hashlib.sha256(place).hexdigest()[:8]}"


def _set_cookie(response: Response, kind: str, value: str, seconds: int) -> None:
    response.set_cookie(
        _cookie(kind),
        value,
        seconds,
        secure=config().console.origin.startswith("https:"),
        httponly=True,
        samesite="Lax",  # "Strict" would drop the cookie on a link that is opened from another page
    )


def _refuse_other_sites() -> None:
    own = (None, config().console.origin, f"{request.scheme}://{request.host}")
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if not is_ours or request.origin not in own:
        abort(403, "Another site sent this form, so nothing was changed.")
    if not hmac.compare_digest(request.form.get("token", "").encode(), g.form_token.encode()):
        abort(403, "This form is from another session. Go back, reload the page and try again.")


def _host_name() -> str | None:
    try:
        return urlsplit(f"//{request.headers.get('Host', '')}").hostname
    except ValueError:
        return None


def _passes() -> Passes:
    return Passes(Path(config().state_dir))


def _refusal(status: int, text: str) -> Response:
    """Plain text, since a stranger gets no page and no style sheet."""
    return Response(f"{text}\n", status, mimetype="text/plain")
