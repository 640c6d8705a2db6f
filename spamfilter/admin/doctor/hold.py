"""Whether mail can be held, and whether held mail is being left to wait."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.admin.hold import OLD_DAYS, held_by_us, hold_queue
from spamfilter.admin.servers.postfix import (
    Postfix,
    PostfixProblem,
    Service,
    read_postfix,
    ways_back,
)
from spamfilter.admin.wording import counted
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.ledger.rules import copied_rules
from spamfilter.policy.case import Action
from spamfilter.protocols.smtp.relay import HOLD_NAME
from spamfilter.protocols.smtp.setup import proxy_abilities

_HELO = "smtpd_helo_restrictions"
_SUBJECT = "hold"


def examine_hold(config: Config) -> Iterator[Diagnosis]:
    rules = (*config.rules, *copied_rules(Path(config.state_dir)))
    can_hold = {
        "milter": True,
        "smtp": Action.HOLD in proxy_abilities(config).actions,
        "spamd": False,
    }
    names = [rule.name for rule in rules if rule.then == "hold" and rule.ends > time.time()]
    for listener in config.listeners if names else ():
        if not can_hold[listener]:
            text = f"the {listener} listener cannot hold here, so rule {names[0]} only marks mail"
            yield warning(_SUBJECT, text)
    if not any(map(can_hold.get, config.listeners)):
        return
    try:
        postfix = read_postfix()
    except PostfixProblem:
        return  # `examine_postfix` reports that
    if postfix and can_hold["smtp"] and "smtp" in config.listeners:
        level = failed if names else warning  # with no rule, only a stolen account's mail is held
        for service in ways_back(postfix, config):
            for option in _options_to_hold(postfix, service):
                text = f"{service.name} delivers what it should hold: give it -o {option}"
                yield level(_SUBJECT, text)
    if postfix and postfix.is_running:
        yield from _age_of_held_mail(config, bool(names))


def _options_to_hold(postfix: Postfix, service: Service) -> Iterator[str]:
    """The options that the re-injection service lacks in order to hold mail."""
    restrictions = re.sub(r"[\s,]", "", postfix.value(_HELO, service))
    if not restrictions.startswith(f"check_helo_accessinline:{{{HOLD_NAME}=HOLD"):
        yield f"{_HELO}=check_helo_access,inline:{{{HOLD_NAME}=HOLD}}"
    # Otherwise Postfix checks the HELO name before there is a message to hold.
    if postfix.value("smtpd_delay_reject", service).lower() != "yes":
        yield "smtpd_delay_reject=yes"


def _age_of_held_mail(config: Config, has_rules: bool) -> Iterator[Diagnosis]:
    """Mail stays held after its rule has gone, so the queue is read in any case."""
    if os.geteuid():  # without root, each attempt would put a fatal error into Postfix's log
        if has_rules:
            yield ok(_SUBJECT, "is set up; only root can see the age of held mail")
        return
    try:
        old = [queued for queued in hold_queue() if queued.time < time.time() - OLD_DAYS * 86400]
        count = len(list(held_by_us(config, old))) if old else 0
    except Problem as problem:
        if has_rules:
            yield warning(_SUBJECT, f"the age of held mail is not checked, since {problem}")
        return
    if count:
        text = f"{counted(count, 'message')} held for over {OLD_DAYS} days: see spamfilter held"
        yield warning(_SUBJECT, text)
    elif has_rules:
        yield ok(_SUBJECT, f"no mail is held for over {OLD_DAYS} days")
