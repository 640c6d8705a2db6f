"""Fits the shipped Postfix lines to this server, so that pasting them takes nothing away."""

import re
from collections.abc import Iterator

from spamfilter.admin.servers.postfix import Postfix, Service, items, leads_to, parse_services
from spamfilter.config import Address

Step = tuple[str, str]  # what to do with a text, and the text

LISTEN_PORT, RETURN_PORT, MILTER_PORT = 10024, 10025, 10027
_OVERRIDES = "receive_override_options"
_MILTER = Address("127.0.0.1", MILTER_PORT)


def port_shift(postfix: Postfix | None) -> int:
    """By how much to raise our two ports. Amavis, for one, has the same by default."""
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
        return [("Add to /etc/postfix/main.cf", snippet)]
    if position == "milter":
        return list(_milter_steps(postfix, snippet))
    if not postfix or not postfix.incoming:
        return [("Put into /etc/postfix/master.cf, in place of its smtp inet entry", snippet)]
    return list(_proxy_steps(postfix, position, snippet))


def _milter_steps(postfix: Postfix | None, snippet: str) -> Iterator[Step]:
    if not postfix:
        yield "Add to /etc/postfix/main.cf, with any milters that it has first in the list", snippet
        return
    written = postfix.written.get("smtpd_milters", "")
    ours = f"inet:{_MILTER}"
    if any(postfix.value("smtpd_milters", s) for s in (None, *postfix.incoming)):
        # The other milters keep their own default action.
        snippet = snippet.partition("# While")[0]
        if postfix.value("milter_default_action") != "tempfail":
            ours = f"{{ {ours}, default_action=tempfail }}"
    snippet = snippet.replace(f"inet:{_MILTER}", _with_milter(written, ours))
    if "smtpd_milters" in (local := postfix.written.get("non_smtpd_milters", "")):
        kept = re.sub(r"\$[{(]?smtpd_milters[})]?", lambda _: _with_milter(written, ""), local)
        snippet += (
            f"# Mail from this host's own programs is not filtered.\nnon_smtpd_milters = {kept}\n"
        )
    yield "Put into /etc/postfix/main.cf, in place of any lines for these settings", snippet
    if own_lists := [s for s in postfix.incoming if "smtpd_milters" in s.options]:
        for service in own_lists:
            if "$smtpd_milters" not in service.options["smtpd_milters"]:
                service.options["smtpd_milters"] = _with_milter(
                    service.options["smtpd_milters"], ours
                )
        yield _replace_entries(own_lists), "".join(map(str, own_lists))


def _with_milter(milters: str, ours: str) -> str:
    others = [milter for milter in items(milters) if not leads_to(milter, _MILTER)]
    return ", ".join(filter(None, (*others, ours)))


def _proxy_steps(postfix: Postfix, position: str, snippet: str) -> Iterator[Step]:
    shipped, *rest = parse_services(snippet)
    way_back, entries = rest[-1], []
    for service in postfix.incoming:
        options = service.options | shipped.options
        overrides = items(postfix.value(_OVERRIDES, service))
        old_filter = postfix.value("content_filter", service)
        if old_filter and not old_filter.startswith("spamfilter:"):
            # The other filter now comes after ours, and addresses are still mapped after it.
            way_back.options["content_filter"] = old_filter
            if "no_address_mappings" in overrides:
                way_back.options[_OVERRIDES] = _joined(way_back.options[_OVERRIDES], overrides)
        if _OVERRIDES in shipped.options:
            options[_OVERRIDES] = _joined(shipped.options[_OVERRIDES], overrides)
        columns = [*service.columns]
        if position == "before-queue":  # each process in front needs one on the way back
            way_back.columns[6] = columns[6]
        entries.append(Service(columns, options, service.flags))
    yield _replace_entries(postfix.incoming), "".join(map(str, entries + rest))
    if position == "before-queue" and any(postfix.value("smtpd_milters", s) for s in entries):
        yield (
            "Warning",
            "This server has milters, and before the queue they would see no message.\n"
            "Remove the new config, and run init again with --position milter.\n",
        )


def _joined(first: str, others: list[str]) -> str:
    return ",".join(dict.fromkeys(items(first) + others))


def _replace_entries(services: list[Service]) -> str:
    names = " and ".join(" ".join(service.columns[:2]) for service in services)
    return f"Put into /etc/postfix/master.cf, in place of its {names} entry"
