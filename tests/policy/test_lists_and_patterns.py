"""Rules with `regex:`, `unless` and `file:`, and the entries that are refused as mistakes."""

import re

import pytest

from spamfilter.config import load
from spamfilter.errors import ConfigProblem
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.rules import RuleSet
from tests.policy.test_rules import ALICE, ENVELOPE, SAMPLE, SHOP, SITE, action, scan
from tests.support.filter import PASSED
from tests.support.mail import ham, spam, verdict
from tests.support.system import eventually


def matches(content, **conditions):
    return bool(scan(content, conditions | {"points": 1}, envelope=ENVELOPE).decision.rules)


@pytest.mark.parametrize(
    ("key", "matching", "others"),
    [
        ("to", [r"^alice@mail\.", r"\+x@"], ["^lice"]),
        ("from", [r"^pat@.*\.example$"], ["^Pat <"]),
        ("mail_from", [r"^b-\d+@lists"], [r"^b-\d\d"]),
        ("subject", ["^посылка CAFÉ$", r"\p{Cyrillic}{7}"], ["cafe", "^café"]),
        ("text", [r"\bgift card\b", r"\(\d{3}\) \d{3}-\d{4}"], [r"\bift"]),
        ("link", [r"^https://www\.parcel\.example/"], ["^www"]),
        ("attachment", [r"^invoice-\d\.(txt|pdf)$"], [r"\.tx$"]),
        ("header", [r"^X-Spam-Other: bulk m"], ["^To: bulk"]),
    ],
)
def test_patterns(key, matching, others):
    found = [e for e in matching + others if matches(SAMPLE, **{key: f"regex:{e}"})]
    assert found == matching
    assert matches(SAMPLE, **{key: [f"regex:{e}" for e in others + matching[:1]]})


def test_a_pattern_that_backtracking_could_not_finish_is_answered():
    assert not matches(ham(1, body="a" * 5000 + "!"), text="regex:(a+)+b$")


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ({"subject": r"/invoice \d{6}/"}, "regex:PATTERN"),
        ({"subject": "regex:/invoice/i"}, "no slashes"),
        ({"header": "X-Mailer: /bulk/i"}, "regex:^Name: PATTERN"),
        ({"header": "X-Mailer: regex:bulk"}, "regex:^Name: PATTERN"),
        ({"text": r"regex:(a)\1"}, "no lookaround or backreference"),
        ({"text": "regex:(a"}, "parenthesis"),
        ({"attachment": "exe, zip"}, "one name in each entry"),
        ({"attachment": "*.exe *.zip"}, "one name in each entry"),
        ({"from": "a.example,b.example"}, "one name in each entry"),
        ({"client": "regex:^10"}, "an IP address"),
        ({"from": "file:senders"}, "a whole path"),
        ({"subject": "*", "then": "reject"}, "would reject all mail"),
        ({"from": ["a.example", "*@*"], "then": "reject"}, "would reject all mail"),
        ({"text": "regex:x*", "client": "0.0.0.0/0", "then": "reject"}, "would reject all mail"),
        ({"from": "regex:@shop", "then": "deliver"}, "any sender can write"),
        ({"to": "regex:.", "then": "deliver"}, "any sender can write"),
        ({"subject": "a", "unless": {"subject": "b"}}, "unless: it lets mail in on what any"),
        ({"subject": "a", "unless": {"sender": "b"}}, "unless: expected some of"),
        ({"subject": "a", "unless": {"client": "b"}}, "unless: client: expected an IP"),
    ],
)
def test_mistakes_are_refused_with_the_right_form(rule, advice):
    with pytest.raises(ConfigProblem, match=re.escape(advice)):
        load(None, SITE | {"rules": [{"then": "junk"} | rule]})


@pytest.mark.parametrize(
    "rule",
    [
        {"subject": "*", "to": "old@example.org"},
        {"from": "*", "unless": {"client": "192.0.2.0/24"}},
        {"attachment": "*"},
        {"subject": "..."},
        {"text": "/wp-admin/login"},
        {"attachment": "Smith, John.pdf"},
    ],
)
def test_what_only_resembles_a_mistake_is_taken(rule):
    assert load(None, SITE | {"rules": [rule | {"then": "reject"}]}).rules


def test_an_exception_that_lets_mail_in_needs_an_authenticated_sender():
    rule = {"subject": "invoice", "unless": {"from": "shop.example"}, "then": "hold"}
    assert action(ham(99, subject="invoice", sender=SHOP), rule) == "hold"
    assert action(ham(99, subject="invoice", sender=SHOP, headers=PASSED), rule) == "deliver"
    with pytest.raises(ConfigProblem, match="unless: it lets mail in on a From that nothing"):
        load(None, {"rules": [rule]})


def test_all_conditions_of_an_exception_must_hold_and_one_that_keeps_mail_out_needs_no_proof():
    rule = {"to": ALICE, "then": "deliver", "unless": {"subject": "prize", "from": SHOP}}
    assert action(spam(99, subject="prize"), rule) == "deliver"
    assert action(spam(99, subject="prize", sender=SHOP), rule) == "junk"


def test_an_exempt_recipient_gets_no_other_past_the_rule():
    rule = {"subject": "invoice", "unless": {"to": "books@example.org"}, "then": "hold"}
    envelope = Envelope(recipients=("books@example.org", ALICE))
    decisions = scan(ham(99, subject="invoice"), rule, envelope=envelope).decisions
    assert [each.action.name for each in decisions] == ["DELIVER", "HOLD"]
    assert not RuleSet(load(None, SITE | {"rules": [rule]})).treat_alike(*envelope.recipients)


TABLE = """\
# from the old server

Shop.Example   REJECT Go away,
  example and never come back
sales@         550 5.7.1 No
.sub.example   # a comment
/^news\\d+@/i   DISCARD
good@mail.example OK
192.0.2.1/8/8
"""


@pytest.mark.parametrize("saved", [TABLE, "\ufeff" + TABLE.replace("\n", "\r\n")])
def test_a_file_is_read_as_maps_and_tables_are_typed(tmp_path, saved):
    (file := tmp_path / "senders").write_bytes(saved.encode())
    listed = ["a@shop.example", "sales@b.example", "a@c.sub.example", "news7@d.example"]
    senders = [*listed, "good@mail.example", "a@other.example"]
    rule = {"from": f"file:{file}"}
    assert [each for each in senders if matches(ham(1, sender=each), **rule)] == listed


def test_a_long_list_matches_as_a_short_one(tmp_path):
    (file := tmp_path / "phrases").write_text("".join(f"order #{n} now\n" for n in range(500)))
    found = [
        n for n in (7, 499, 500) if matches(ham(1, body=f"Order #{n} now"), text=f"file:{file}")
    ]
    assert found == [7, 499]


def test_no_line_of_a_file_lets_in_more_than_an_entry_could(tmp_path):
    (file := tmp_path / "friends").write_text("*\n*.example\n/shop/\nshop.example REJECT\n")
    rule, content = (
        {"from": f"file:{file}", "then": "deliver"},
        spam(99, sender=SHOP, headers=PASSED),
    )
    assert action(content, rule) == "junk"
    file.write_text("shop.example OK\n")
    assert [action(mail, rule) for mail in (content, spam(99, sender=SHOP))] == ["deliver", "junk"]


def test_the_daemon_follows_a_file_and_keeps_its_last_entries(trained):
    (file := trained.directory / "subjects").write_text("first\n")
    trained.start().run("rules", "add", "--name", "listed", "--subject", f"file:{file}")

    def is_junked(subject):
        return verdict(trained.deliver(ham(99, subject=subject))) == "spam"

    eventually(lambda: is_junked("first"))
    file.write_text("second\n")
    eventually(lambda: is_junked("second"))
    assert not is_junked("first")
    assert f"rule listed: {file} can be read" in trained.run("doctor").stdout
    file.write_bytes("third".encode("utf-16"))
    assert "not saved as UTF-8" in trained.run("doctor", codes=(69,)).stdout
    file.unlink()
    trained.stop()
    trained.start()
    assert is_junked("second")
    assert f"{file} cannot be read" in trained.run("doctor", codes=(69,)).stdout


def test_a_file_with_a_bad_line_is_refused_by_command_without_being_quoted(trained):
    (file := trained.directory / "secret").write_text("192.0.2.1\nhunter2\n")
    said = trained.run("rules", "add", "--client", f"file:{file}", codes=(65,)).stderr
    assert "line 2: expected an IP address" in said
    assert "hunter2" not in said


def test_a_trial_knows_patterns_and_exceptions(trained):
    trained.start({"history.days": 1})
    for number, to in enumerate((ALICE, ALICE, "books@example.org")):
        trained.send(ham(number, subject=f"Invoice {10 ** (5 - number % 2)}"), [to])
    trained.history(count=3)
    rule = ("add", "--subject", r"regex:invoice \d{6}", "--unless", "to=books@example.org")
    tried = trained.run("rules", *rule, "--try").stdout
    assert "matched 1 message of 3" in tried
    trained.run("rules", *rule)
    assert ", unless it is to books@example.org" in trained.run("rules", "list").stdout


@pytest.mark.parametrize("is_below", [False, True])
def test_doctor_warns_of_an_exception_below_its_rule(trained, is_below):
    held = {"name": "programs", "test": "DANGEROUS_ATTACHMENT", "then": "hold"}
    let_in = held | {"name": "builds", "client": "192.0.2.90", "then": "deliver"}
    trained.configure({"rules": [held, let_in] if is_below else [let_in, held]})
    output = trained.run("doctor", codes=(0, 69)).stdout
    assert ("rule builds: it lets nothing in, since the rule programs" in output) == is_below
