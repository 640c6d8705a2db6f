"""Fits the shipped Postfix lines to this server, so that pasting them takes nothing away."""

import re
from collections.abc import Iterator

from spamfilter.admin.servers.postfix import Postfix, Service, items, leads_to, parse_services
from spamfilter.config import Address

Step = tuple[str, str]  # what to do with a text, and the text

LISTEN_PORT, RETURN_PORT, MILTER_PORT = 10024, 10025, 10027
_OVERRIDES = "receive_override_options"
_LOCAL = "non_smtpd_milters"
_IN_MAIN_CF = "Put into /etc/postfix/main.cf, in place of any lines for these settings"
_MILTER = Address("127.0.0.1", MILTER_PORT)


def port_shift(postfix: Postfix | None) -> int:
    """The offset that moves our two ports clear of another filter's, such as those of Amavis."""
    if not postfix:
        return 0
    filters = [postfix.value("content_filter", service) for service in postfix.incoming]
    others = [value for value in filters if value and not value.startswith("spamfilter:")]
    taken = {int(port) for value in others for port in re.findall(r":(\d+)$", value)}
    taken |= {service.port for service in postfix.services if others}
    shifts = (n for n in range(0, 1000, 10) if taken.isdisjoint((LISTEN_PORT + n, RETURN_PORT + n)))
    return next(shifts)


def postfix_steps(postfix: Postfix | None, position: str, snippet: str) -> list[Step]:
    shift = port_shift(postfix)
    snippet = re.sub(rf"{LISTEN_PORT}|{RETURN_PORT}", lambda m: str(int(m[0]) + shift), snippet)
    if position == "delivery":
        if (
            postfix
            and postfix.value("mailbox_transport")
            and not postfix.value("virtual_mailbox_domains")
        ):
            snippet = snippet.partition("\n")[2].replace("virtual_transport", "mailbox_transport")
        return [("Add to /etc/postfix/main.cf", snippet), *own_mail_by_milter(postfix)]
    if position == "milter":
        return list(_milter_steps(postfix, snippet))
    if not postfix or not postfix.incoming:
        title = "Put into /etc/postfix/master.cf, in place of its smtp inet entry"
        return [(f"{title} and its pickup entry", snippet)]
    return list(_proxy_steps(postfix, position, snippet))


def _milter_steps(postfix: Postfix | None, snippet: str) -> Iterator[Step]:
    if not postfix:
        yield "Add to /etc/postfix/main.cf, with any milters that it has first in the list", snippet
        return
    if _has_other_milters(postfix):
        snippet = snippet.partition("# While")[0]  # they keep their own default action
    lists = {
        "smtpd_milters": postfix.written.get("smtpd_milters", ""),
        _LOCAL: _local_milters(postfix),
    }
    for name, others in lists.items():
        line = f"\n{name} = "
        snippet = snippet.replace(f"{line}inet:{_MILTER}", line + _with_milter(others, postfix))
    yield _IN_MAIN_CF, snippet
    own_lists = [
        s for s in (*postfix.incoming, *postfix.submission) if "smtpd_milters" in s.options
    ]
    for service in own_lists:
        others = service.options["smtpd_milters"]
        yield _with_options(service, {"smtpd_milters": _with_milter(others, postfix)})


def own_mail_by_milter(postfix: Postfix | None) -> Iterator[Step]:
    """The steps that send own mail through the milter, for a position that does not see it."""
    local = _with_milter(_local_milters(postfix), postfix) if postfix else f"inet:{_MILTER}"
    text = "# In this position the filter does not see outgoing mail. Its milter does.\n"
    text += f"{_LOCAL} = {local}\n"
    if not (postfix and postfix.submission):
        text += f"# In master.cf, give each submission entry -o smtpd_milters=inet:{_MILTER}\n"
    yield _IN_MAIN_CF, text
    if not postfix:
        return
    for service in postfix.submission:
        others = (postfix.written | service.options).get("smtpd_milters", "")
        yield _with_options(service, {"smtpd_milters": _with_milter(others, postfix)})


def _has_other_milters(postfix: Postfix) -> bool:
    lists = [
        postfix.value("smtpd_milters", s) for s in (None, *postfix.incoming, *postfix.submission)
    ]
    milters = items(" ".join([*lists, postfix.value(_LOCAL)]))
    return not all(leads_to(milter, _MILTER) for milter in milters)


def _local_milters(postfix: Postfix) -> str:
    """non_smtpd_milters with $smtpd_milters expanded, or our milter would be listed twice."""
    for_smtp, local = (postfix.written.get(name, "") for name in ("smtpd_milters", _LOCAL))
    return re.sub(r"\$[{(]?smtpd_milters[})]?", lambda _: for_smtp, local)


def _with_milter(milters: str, postfix: Postfix | None) -> str:
    ours = f"inet:{_MILTER}"
    if (
        postfix
        and _has_other_milters(postfix)
        and postfix.value("milter_default_action") != "tempfail"
    ):
        ours = f"{{ {ours}, default_action=tempfail }}"
    others = [milter for milter in items(milters) if not leads_to(milter, _MILTER)]
    return ", ".join((*others, ours))


def _proxy_steps(postfix: Postfix, position: str, snippet: str) -> Iterator[Step]:
    shipped, pickup, *rest = parse_services(snippet)
    way_back, entries = rest[-1], []
    for service in postfix.incoming:
        overrides = items(postfix.value(_OVERRIDES, service))
        if old_filter := _other_filter(postfix, service):
            # The other filter now comes after ours, and addresses are still mapped after it.
            way_back.options["content_filter"] = old_filter
            if "no_address_mappings" in overrides:
                way_back.options[_OVERRIDES] = _joined(way_back.options[_OVERRIDES], overrides)
        entries.append(_fitted(postfix, service, shipped.options))
    yield _replace_entries(postfix.incoming), "".join(map(str, entries + rest))
    if position == "before-queue" and any(postfix.value("smtpd_milters", s) for s in entries):
        yield (
            "Warning",
            "This server has milters, and before the queue they would see no message.\n"
            "Remove the new config, and run init again with --position milter.\n",
        )
    for service in (*postfix.submission, *postfix.pickups):
        options = pickup.options
        if service.command == "smtpd":
            # Its milters would see no message before the queue.
            options = (pickup if postfix.value("smtpd_milters", service) else shipped).options
            options = {"smtpd_sasl_authenticated_header": "yes"} | options
            if postfix.value("smtpd_hide_client_session", service) == "yes":
                options["smtpd_hide_client_session"] = "no"
        if _other_filter(postfix, service) in ("", way_back.options["content_filter"]):
            yield _replace_entries([service]), str(_fitted(postfix, service, options))
        else:
            yield (
                "Warning",
                f"The {service.name} entry has its own content filter, which ours would replace.\n"
                "To keep it, remove the new config, and run init again with --position milter.\n",
            )


def _other_filter(postfix: Postfix, service: Service) -> str:
    value = postfix.value("content_filter", service)
    return "" if value.startswith("spamfilter:") else value


def _fitted(postfix: Postfix, service: Service, ours: dict[str, str]) -> Service:
    options = service.options | ours
    if _OVERRIDES in ours:
        options[_OVERRIDES] = _joined(ours[_OVERRIDES], items(postfix.value(_OVERRIDES, service)))
    return service._replace(options=options)


def _with_options(service: Service, options: dict[str, str]) -> Step:
    return _replace_entries([service]), str(service._replace(options=service.options | options))


def _joined(first: str, others: list[str]) -> str:
    return ",".join(dict.fromkeys(items(first) + others))


def _replace_entries(services: list[Service]) -> str:
    names = " and ".join(" ".join(service.columns[:2]) for service in services)
    return f"Put into /etc/postfix/master.cf, in place of its {names} entry"
