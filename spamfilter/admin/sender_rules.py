"""The rule that lets the sender of a message in, or blocks them, if there is a safe one.

Anyone can forge From. So the rule names From alone only if it was authenticated, and otherwise also
names the client. It always names one address, never a domain, which may be a free mail host's.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from spamfilter.checks.authentication import ARC_SEALED, FORWARDED_OWN_DOMAIN
from spamfilter.checks.base import Kind
from spamfilter.checks.impersonation import BORROWED_NAME, FORGED_NAME
from spamfilter.config import Config
from spamfilter.config.addresses import LOOPBACK, is_in
from spamfilter.config.rules import Rule, rule_faults
from spamfilter.history.row import TEXT_CHARACTERS, HistoryRow
from spamfilter.mail.envelope import network_of
from spamfilter.mail.masking import PRIVATE, gateways, may_be_mask
from spamfilter.policy.case import Action, Case
from spamfilter.policy.conditions import login_name
from spamfilter.policy.decision import decide
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.senders import SENDER_WARNINGS

# In a rule, a * is a wildcard, and an entry with nothing before its @ is a whole domain.
_ONE_ADDRESS = re.compile(r"[^*@\s]+@[^*@\s]+\.[^*@\s]+")
_ONE_HOST = {4: 32, 6: 128}
_BY_CONTENT = "A rule on its subject or on a link may serve instead."
_BY_TEACHING = "Teach the message as good mail instead."


class Suggestion(NamedTuple):
    rule: Rule | None  # None if no rule is safe
    why: str


def suggest_allow(config: Config, row: HistoryRow) -> Suggestion:
    if row.virus or row.has_payload:
        why = "The message has a virus or a dangerous file, which no rule for a sender lets in."
        return Suggestion(None, why)
    if row.login:
        why = "A login sent it. A rule that lets a login's mail in also lets a thief send freely."
        return Suggestion(None, why)
    instead = remedy_by_settings(config, row) or _BY_TEACHING * _teaching_helps(row)
    if not _has_one_address(row):
        return Suggestion(None, f"From has no address that a rule could name. {instead}")
    name = _name("allow", row.address)
    if row.is_authenticated and config.can_authenticate:
        why = "The sender was authenticated. The rule counts only for mail that is authenticated."
        return _checked(config, Rule(name, from_=row.address, then="deliver"), why)
    unproven = "Nothing authenticates the From address"
    doubt = _doubt_of_client(config, row.client)
    if is_free_mail(domain := row.address.rpartition("@")[2]):
        doubt = f"{domain} sends everybody's mail through many hosts"
    if doubt:
        return Suggestion(None, f"{unproven}, and {doubt}. {instead}")
    why = (
        f"{unproven}, so the rule also asks for the host that sent the message. Anyone who sends "
        "through that host could use the address: add the rule only if you trust it."
    )
    if may_be_mask(row.client, config.site):
        why += f" Make sure that {row.client} is the sender's own host, and no proxy or NAT."
    rule = Rule(name, from_=row.address, client=_host(row.client), then="deliver")
    return _checked(config, rule, why)


def remedy_by_settings(config: Config, row: HistoryRow) -> str:
    """Advice on `site.people`, for mail that only the tests of its sender's identity stop.

    Empty for any other mail.
    """
    case, name = row.case_for(0), row.sender_name
    about_name = {FORGED_NAME.name, BORROWED_NAME.name}.intersection(row.test_names)
    if not about_name or not name or not _passes(case, without=SENDER_WARNINGS):
        return ""
    organisation = config.hosted.of(next(iter(row.recipients), "")).name
    setting = f"the people of {organisation}" if organisation else "site.people"
    listing = f'If that address is really theirs, add "{name} <{row.address}>" to {setting}.'
    if not config.can_authenticate:
        return f"{listing} Set dns.resolver too, or anyone could forge it."
    if row.is_authenticated:
        return listing
    return (
        "Neither SPF nor DKIM confirms this message, so it cannot be told from a forgery. "
        f"Its sender must use their provider's own server. {listing}"
    )


def _teaching_helps(row: HistoryRow) -> bool:
    """Whether the message would pass without the points that teaching changes: text and signs."""
    case = row.case_for(0)
    signs = {
        each.name for each in case.findings if each.test.kind is Kind.SIGN and not each.test.reason
    }
    return _passes(case._replace(text_points=0.0), without=signs)


def _passes(case: Case, without: Container[str]) -> bool:
    findings = tuple(each for each in case.findings if each.name not in without)
    return decide(case._replace(findings=findings)).action is Action.DELIVER


def suggest_block(config: Config, row: HistoryRow) -> Suggestion:
    if row.login:
        why = "A login sent it. The rule defers all mail of that login until you unlock it."
        login = login_name(row.login)
        return _checked(config, Rule(_name("block", login), login=login, then="defer"), why)
    if not _has_one_address(row):
        return Suggestion(None, f"From has no address that a rule could name. {_BY_CONTENT}")
    name = _name("block", row.address)
    if row.is_authenticated:
        why = "The sender was authenticated. The rule names this one address, not its domain."
        return _checked(config, Rule(name, from_=row.address, then="junk"), why)
    unproven = "The From address may be forged"
    doubt = _doubt_of_client(config, row.client)
    is_forwarded = not {ARC_SEALED.name, FORWARDED_OWN_DOMAIN.name}.isdisjoint(row.test_names)
    if not doubt and (is_forwarded or is_in(row.client, (*config.site.networks, *PRIVATE))):
        doubt = "its owner's real mail may come through the same host"
    if doubt:
        return Suggestion(None, f"{unproven}, and {doubt}. {_BY_CONTENT}")
    why = (
        f"{unproven}, so the rule also asks for the host that sent the message. "
        "Mail that the address's owner sends through other hosts still gets in."
    )
    rule = Rule(name, from_=row.address, client=_host(row.client), then="junk")
    return _checked(config, rule, why)


def _has_one_address(row: HistoryRow) -> bool:
    address = row.address
    is_whole = len(address) < TEXT_CHARACTERS
    return is_whole and address.isprintable() and bool(_ONE_ADDRESS.fullmatch(address))


def _doubt_of_client(config: Config, client: str) -> str:
    """Why the client does not tell this sender from others. Empty if it does."""
    if not _host(client):
        return "the host that sent the message is not known"
    if is_in(client, (*LOOPBACK, *config.site.relays)):
        return f"anybody's mail may come through {client}"
    if is_in(client, gateways()) and may_be_mask(client, config.site):
        return f"{client} is this host's gateway, and may stand for anybody"
    return ""


def _host(client: str) -> str:
    """As a rule spells it. Empty if the text is no IP address."""
    return network_of(client, _ONE_HOST).partition("/")[0]


def _name(kind: str, sender: str) -> str:
    return re.sub(r"[^\w.@+-]", "_", f"{kind}-{sender}")[:100]


def _checked(config: Config, rule: Rule, why: str) -> Suggestion:
    if fault := next(rule_faults(rule, config.policy.spam_score, config.can_authenticate), ""):
        return Suggestion(None, f"No rule can name this sender: {fault}.")
    return Suggestion(rule, why)
