"""The accounts that were stopped as stolen: what to say of them, and unlocking them."""

import shlex
import time
from pathlib import Path

from spamfilter.admin.hold import Held, held_by_us, hold_queue
from spamfilter.admin.rules import remove_rule
from spamfilter.admin.servers.postfix import read_postfix
from spamfilter.admin.times import short_time
from spamfilter.config import Config
from spamfilter.errors import InputProblem
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import Stop, StoredRules
from spamfilter.ledger.submissions import Event, Journal, Submission
from spamfilter.policy.conditions import login_name
from spamfilter.reputation.aliases import id_of

_SPREAD_SECONDS = 2  # until this host's workers have dropped a rule


def stop_in_words(stop: Stop) -> str:
    return (
        f"{stop.account} was stopped on {short_time(stop.time)}, since {stop.reason}: "
        f"see spamfilter held, and spamfilter unlock {shlex.quote(stop.account)}"
    )


def find_stop(config: Config, account: str) -> Stop:
    with Ledger.open(config) as ledger:
        stops = StoredRules(ledger.database).stops()
    if stop := next((each for each in stops if each.account == login_name(account)), None):
        return stop
    raise InputProblem(f"{account} is not stopped; `spamfilter status` shows who is")


def held_for(config: Config, stop: Stop) -> list[Held]:
    queue = hold_queue() if read_postfix() else []
    return [held for held in held_by_us(config, queue) if held.rule == stop.rule]


def unlock(config: Config, stop: Stop, is_innocent: bool) -> None:
    """An innocent account is not stopped again for a day, so that its owner can finish."""
    if is_innocent:
        vouched = Submission.now(id_of(stop.account), Event.VOUCHED_FOR)
        Journal(Path(config.state_dir)).append([vouched])
    with Ledger.open(config) as ledger:
        remove_rule(config, ledger, stop.rule)
    time.sleep(_SPREAD_SECONDS)
