"""One stream of current mail: what an empty filter junks and warns of, and a young site's errors.

Only the fields that a message's author wrote are kept, so no server gives the label away. No DNS is
asked. The signs were chosen on `office/tuning.toml` and on the messages at even places in each
index, so the others are scored, unless --chosen-on is given.
"""

import argparse
import gzip
import re
import tomllib
from collections import Counter
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import formatdate
from pathlib import Path

import numpy as np

from benchmarks.common import on_the_wire, print_table, read_index
from benchmarks.feedback import SEEDS, shuffled, simulated
from spamfilter.classifier.features import prepare
from spamfilter.config import Config
from spamfilter.config.settings import Site
from spamfilter.evaluation.replay import LabelledMessage
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.sender import split_mailbox
from spamfilter.policy.case import Action
from tests.support.files import pdf, pdf_page, zip_of
from tests.support.filter import Filter

CORPORA = ("first-contact", "good-bulk", "lists", "more-lists", "affiliate-spam")
_AUTHORS_FIELD = re.compile(
    rb"(?:from|to|cc|reply-to|subject|date|message-id|in-reply-to|references|x-mailer|user-agent"
    rb"|mime-version|content-[\w-]+|auto-submitted|list-unsubscribe)\s*:",
    re.I,
)
_FOOTER = re.compile(
    rb"\r\n(?:-- ?|_{40,}|--=20)\r\n(?:You received this message bec|\S+ mailing list)"
)
_PICTURE = bytes.fromhex(
    "47494638396101000100000000 21f904010000 00002c0000000001000100000202440100 3b"
)
_FILES = {
    "pdf": pdf([pdf_page("A page")]),
    "zip": zip_of({"a.txt": "a"}),
    "gz": gzip.compress(b"a"),
}


def as_written(content):
    """Without the fields of servers and lists, and without a list's tag and footer."""
    head, _, body = content.partition(b"\r\n\r\n")
    values = Message(content).header.values
    fields = [each for each in re.split(rb"\r\n(?![ \t])", head) if _AUTHORS_FIELD.match(each)]
    if "list-post" in values or "x-mailing-list" in values:
        dropped = [b"list-unsubscribe"]
        address = split_mailbox(values.get("from", ""))[1]
        if address in values.get("list-post", "") and (reply_to := values.get("reply-to")):
            dropped += [b"from", b"reply-to"]  # the list has put itself in From
            author = values.get("x-original-from", reply_to)
            fields.append(b"FROM : " + author.encode(errors="replace"))
        elif split_mailbox(values.get("reply-to", "?"))[1] in values.get("list-post", ""):
            dropped.append(b"reply-to")
        fields = [each for each in fields if each.partition(b":")[0].lower() not in dropped]
        fields = [re.sub(rb"^FROM :", b"From:", each) for each in fields]
        body = _without_footers(body)
    return b"\r\n".join(fields) + b"\r\n\r\n" + body


def _with_live_links(content):
    """One corpus has defanged its links. Nothing here follows them."""
    return content.replace(b"hxxp", b"http").replace(b"[.]", b".")


def _without_footers(body):
    """Each runs to the end of its MIME part."""
    first, *others = _FOOTER.split(body)
    ends = (re.search(rb"\r\n--\S{8}", other) for other in others)
    return first + b"".join(end.string[end.start() :] for end in ends if end)


def office_mail(file):
    for number, spec in enumerate(tomllib.loads(file.read_text())["mail"]):
        mail = EmailMessage(SMTPUTF8)
        if "text" in spec or "html" not in spec:
            mail.set_content(spec.get("text", ""))
        if html := spec.get("html"):
            (mail.add_alternative if "text" in spec else mail.set_content)(html, "html")
            for name in set(re.findall(r'cid:([^"\s>]+)', html)):
                page = mail.get_body(("related", "html"))
                page.add_related(_PICTURE, "image", "gif", cid=f"<{name}>")
        for name in spec.get("attachments", ()):
            content = _FILES.get(name.rpartition(".")[2].lower(), b"Its content.")
            mail.add_attachment(content, "application", "octet-stream", filename=name)
        fields = [
            f"{name.title()}: {spec[name]}" for name in ("from", "to", "subject") if name in spec
        ]
        fields += [f"Date: {formatdate(1_798_000_000 + 3600 * number)}", *spec.get("headers", ())]
        yield "\r\n".join([*fields, f"Message-ID: <{number}@mail.example>", ""]).encode() + bytes(
            mail
        )


def sets(folder, is_chosen_on):
    """The messages under each name and label."""
    file = Path(__file__).with_name("office") / f"{'tuning' if is_chosen_on else 'held-out'}.toml"
    found = {("office", "ham"): list(office_mail(file))}
    for name in CORPORA:
        for label, path in read_index(folder / name / "index")[not is_chosen_on :: 2]:
            found.setdefault((name, label), []).append(
                as_written(_with_live_links(on_the_wire(path)))
            )
    return found


def posing_as_reply(content):
    return b"In-Reply-To: <1@example.org>\r\nReferences: <1@example.org>\r\n" + content


def posing_as_bounce(content):
    return _with_from(content, lambda name, address: (name, f"postmaster@{address.split('@')[-1]}"))


def named_after_its_domain(content):
    def renamed(_, address):
        return registered_domain(address.split("@")[-1]).partition(".")[0].title(), address

    return _with_from(content, renamed)


def _with_from(content, change):
    def changed(field):
        name, address = change(*split_mailbox(" ".join(field[1].decode(errors="replace").split())))
        return f'From: "{name}" <{address}>\r\n'.encode()

    return re.sub(rb"(?im)^From:(.*\n(?:[ \t].*\n)*)", changed, content, count=1)


def first_day(messages, site, mail_filter=Filter(0)):  # noqa: B008
    """The percentages that are junked, and that are junked or warned of."""
    config, envelope = Config(site=site), Envelope()
    actions = Counter(mail_filter.scan(each, config, envelope).decision.action for each in messages)
    shares = np.cumsum([actions[Action.JUNK], actions[Action.WARN]]) * 100 / len(messages)
    return "{:.1f}; {:.1f}".format(*shares)


def labelled(label, content):
    report = ReturnedMail(content, None).report(label, "train")
    return LabelledMessage("", report, prepare(report.extract, Config().model))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder that holds NAME/index for each")
    parser.add_argument("--chosen-on", action="store_true", help="score the other half")
    arguments = parser.parse_args()
    found, rows = sets(arguments.corpora, arguments.chosen_on), []
    for (name, label), messages in sorted(found.items(), key=lambda each: each[0][1]):
        site = Site(domains=("example.org",) * (name == "office"))
        poses = (posing_as_reply, posing_as_bounce, named_after_its_domain)
        cells = [
            first_day([*map(pose, messages)], site) if label == "spam" else "" for pose in poses
        ]
        rows.append((f"{name}, {len(messages):,} {label}", first_day(messages, site), *cells))
    heads = "junked; junked or warned of", "as it is", "as a reply", "as a bounce", "named"
    print_table(heads, rows)
    # The lists' mail is thinned out, or it would be most of the stream.
    stream = [
        labelled(label, content)
        for (_, label), messages in found.items()
        for content in shuffled(messages, 0)[:500]
    ]
    cells = [
        "{:.2f} / {:.1f}".format(
            *np.mean([simulated(shuffled(stream, seed), seed, *how) for seed in SEEDS], axis=0)
        )
        for how in ((False,), (True,), (False, 10))
    ]
    heads = (
        "ham marked / spam missed",
        "users correct and keep",
        "only correct",
        "with 10 in 100 reviewed",
    )
    print_table(heads, [(f"all {len(stream):,} in one stream", *cells)])


if __name__ == "__main__":
    main()
