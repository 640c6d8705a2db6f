import re
import sys

import pytest

from spamfilter.config import Config, load
from spamfilter.config.reference import as_toml
from spamfilter.errors import ConfigProblem
from tests.support.product import spamfilter
from tests.support.system import ROOT
from tools import reference


def loaded(tmp_path, text, flags=None):
    file = tmp_path / "my.toml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(file, flags)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("wokers = 2", "wokers: unknown key; expected one of state_dir, ledger, workers"),
        ("[smtp]\nListen = 1", "smtp.Listen: unknown key; expected one of listen"),
        ('workers = "2"', "workers: expected a whole number from 1 up to 64"),
        ('model.learner = "magic"', 'model.learner: expected one of "bayes", "combined"'),
        ('policy.deny = "a.example"', "policy.deny: expected a list of strings"),
        ('policy.deny = ["*.a.example"]', "policy.deny: expected an address or a domain"),
        ('policy.allow = ["a.example"]', "policy.allow: needs model.trusted_servers"),
        ('policy.subject_tag = "a\\r\\nb"', "policy.subject_tag: expected up to 64 ASCII"),
        ("policy.spam_score = nan", "policy.spam_score: expected a number from 1"),
        ('smtp.listen = "10024"', "smtp.listen: expected HOST:PORT"),
        ('smtp.next_hop = "mx:25"', "smtp.next_hop: expected smtp://HOST:PORT"),
        (
            'smtp.listen = "0.0.0.0:25"',
            "smtp.listen: 0.0.0.0:25 is not loopback, so allowed_clients",
        ),
        ('milter.listen = "[::]:25"', "milter.listen: [::]:25 is not loopback"),
        ('allowed_clients = ["lan"]', "allowed_clients: 'lan' does not appear"),
        ("policy.reject_score = 9", 'policy.reject_score: at smtp.position = "after-queue"'),
        (
            'policy.reject_score = 9\nsmtp.position = "delivery"',
            "policy.reject_score: at smtp.position",
        ),
        ("categories.Spam = []", "categories: the name 'Spam' is taken"),
        ("".join(f"categories.c{n} = []\n" for n in range(33)), "categories: expected at most 32"),
        ('[[feedback.imap]]\nhost = "h"', "feedback.imap: Object missing required field `user`"),
        ('feedback.maildirs = ["a\\u0000"]', "feedback.maildirs: expected text with no NUL"),
        ("workers = " + "[" * 5000, "not valid TOML"),
        ('state_dir = ""', "state_dir: expected a path"),
        ('site.relays = ["gateway"]', "site.relays: expected an IP address or a network"),
        ('dns.resolver = "ns.example"', 'dns.resolver: expected "system", or HOST:PORT'),
        ("[policy]\n[smtp]\n[policy]", "[policy] appears twice (at line 3"),
        (
            "history.shadow = true",
            "history.shadow: unknown key; expected one of days, megabytes; "
            "this key belongs under [policy]",
        ),
        ("smtp.listen = 25", 'smtp.listen: expected a string, as in "127.0.0.1:10024"'),
        ("workers 2", "not valid TOML"),
        ("workers = 2".encode("utf-16"), "expected UTF-8"),
    ],
)
def test_a_bad_file_names_itself_the_key_and_what_was_expected(tmp_path, text, complaint):
    with pytest.raises(ConfigProblem, match=re.escape(f"my.toml: {complaint}")):
        loaded(tmp_path, text)


def test_a_file_saved_on_windows_reads_the_same_and_flags_win(tmp_path):
    text = '\ufeff\r\nworkers = 3\r\n\r\n[smtp]\r\nlisten = "off"\r\n'
    config = loaded(tmp_path, text, {"smtp.listen": "[::1]:2525"})
    assert (config.workers, config.smtp.listen) == (3, "[::1]:2525")


def test_a_bad_flag_stops_the_start(tmp_path):
    result = spamfilter("serve", "--state-dir", tmp_path, "--listen", "192.0.2.1:25", codes=(78,))
    assert "command line: smtp.listen" in result.stderr


def test_the_shipped_file_and_the_reference_are_current(tmp_path):
    stale = [file.name for file, text in reference.files() if file.read_text() != text]
    assert stale == [], "run make reference"
    assert loaded(tmp_path, as_toml()) == Config()


def test_every_commented_setting_is_valid(tmp_path):
    text = re.sub(r"^#(?=\S)", "", as_toml({"smtp.position": "before-queue"}), flags=re.M)
    with pytest.raises(ConfigProblem, match="either password_file or token_file"):
        loaded(tmp_path, text)
    config = loaded(tmp_path, re.sub(r"\n(token_file|points = 3.0|spam_score = 8.0)", "\n#", text))
    assert (config.feedback.imap[0].port, config.rules[0].then) == (993, "junk")


def test_the_examples_in_the_manual_are_valid(tmp_path):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.S)
    assert examples
    for example in examples:
        assert loaded(tmp_path, example) != Config()


def test_stemming_without_its_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    with pytest.raises(ConfigProblem, match=r"model.stemming: .*\[stemming\]"):
        load(flags={"model.stemming": True})


def test_a_rules_action_may_be_in_any_letter_case(tmp_path):
    (file := tmp_path / "c.toml").write_text('[[rules]]\nsubject = "parcel"\nthen = "Junk"\n')
    assert load(file).rules[0].then == "junk"
