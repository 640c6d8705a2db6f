"""Whether the site's mail is signed, with keys that DNS shows."""

from collections.abc import Iterator

from spamfilter.admin.dkim import list_keys
from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.admin.servers.postfix import PostfixProblem, read_postfix, signs_elsewhere
from spamfilter.auth.keys import (
    Key,
    State,
    are_published,
)
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.mail.domains import is_within

_SUBJECT = "dkim"


def examine_signing(config: Config) -> Iterator[Diagnosis]:
    try:
        keys = [key for key in list_keys(config) if key.state is not State.RETIRED]
    except (Problem, OSError) as problem:
        yield failed(_SUBJECT, str(problem))
        return
    yield from map(_record, keys, are_published(keys, config.dns))
    has_proxy = "smtp" in config.listeners and config.smtp.position != "delivery"
    if keys and not (has_proxy or "milter" in config.listeners):
        yield warning(_SUBJECT, "only the milter can sign in this position: set milter.listen")
    ours = config.hosted.domains
    bare = [domain for domain in ours if not any(is_within(domain, key.domain) for key in keys)]
    try:
        postfix = read_postfix()
    except PostfixProblem:
        return  # `examine_postfix` reports that
    if not (bare or (postfix and not keys)) or list(config.listeners) == ["spamd"]:
        return
    names = ", ".join(bare) or "the site"
    if postfix and signs_elsewhere(postfix, config):
        yield ok(_SUBJECT, f"there is no key for {names}; another milter may sign that mail")
    else:
        yield warning(_SUBJECT, f"nothing signs the mail of {names}: run spamfilter dkim add")


def _record(key: Key, is_published: bool | None) -> Diagnosis:
    if is_published:
        return ok(_SUBJECT, f"DNS shows the key {key.name}")
    if is_published is None:
        return warning(_SUBJECT, f"the record {key.name} cannot be checked: see dns.resolver")
    advice = "publish the record that spamfilter dkim list shows"
    if key.state is State.WAITING:
        return warning(_SUBJECT, f"the new key {key.name} waits for DNS: {advice}")
    return failed(_SUBJECT, f"DNS does not show {key.name}, so its signatures fail: {advice}")
