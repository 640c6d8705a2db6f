import socket
import sqlite3
import struct
import sys
import zipfile

import pytest

from spamfilter.admin.setup import BLOCK_LISTS, POSITIONS
from spamfilter.cli import spamfilter as command_group
from spamfilter.config import load
from tests.support.mail import ham, write_folder
from tests.support.product import spamfilter
from tests.support.system import ROOT, free_port, run


@pytest.mark.parametrize("name", ["ledger.db", "model"])
def test_state_of_a_newer_format_is_refused_untouched(trained, taught, scratch, name):
    taught.run("backup", scratch / "backup")
    if name == "model":
        with (trained.state / name).open("r+b") as file:
            file.write(b"spamfilter model" + struct.pack("<I", 99))
    else:
        with sqlite3.connect(trained.state / name) as database:
            database.execute("UPDATE ledger SET format = 99")
        database.close()
    before = [(trained.state / file).read_bytes() for file in ("ledger.db", "model")]
    for command in (
        ["serve"],
        ["check"],
        ["train", "--ham", "-"],
        ["rebuild"],
        ["restore", scratch / "backup"],
    ):
        assert "format 99" in trained.run(*command, stdin=ham(99), codes=(74,)).stderr
    assert [(trained.state / file).read_bytes() for file in ("ledger.db", "model")] == before


@pytest.mark.parametrize("position", POSITIONS)
def test_init_writes_a_config_once_and_prints_the_rest(scratch, position):
    arguments = ("init", "--config", scratch / "etc/my.toml", "--position", position)
    output = spamfilter(*arguments).stdout
    assert (ROOT / POSITIONS[position].snippet).read_text() in output
    assert f"serve --config {scratch}/etc/my.toml" in output
    assert list(load(scratch / "etc/my.toml").listeners) == {
        "milter": ["milter"],
        "spamd": ["spamd"],
        "delivery": ["smtp", "milter"],
    }.get(position, ["smtp"])
    assert load(scratch / "etc/my.toml").dns.resolver == "system"
    assert load(scratch / "etc/my.toml").history.days == 30
    assert load(scratch / "etc/my.toml").policy.warning_tag == ""
    assert "turns on DNS queries" in output
    assert "keeps a history of 30 days" in output
    (scratch / "etc/my.toml").write_text("# mine")
    spamfilter(*arguments, codes=(73,))
    assert (scratch / "etc/my.toml").read_text() == "# mine"


def test_init_writes_block_lists_by_name_with_their_terms(scratch):
    output = spamfilter(
        "init", "--config", scratch / "a", "--lists", ",".join(BLOCK_LISTS).upper()
    ).stdout
    zones = {entry.zone for entry in load(scratch / "a").dns.lists}
    assert {"zen.spamhaus.org", "bl.spamcop.net", "multi.surbl.org", "multi.uribl.com"} < zones
    assert "non-commercial" in output and "No DNS block list" not in output
    assert "No DNS block list" in spamfilter("init", "--config", scratch / "b").stdout
    refused = spamfilter("init", "--config", scratch / "c", "--lists", "spamhouse", codes=(64,))
    assert "spamhaus" in refused.stderr and not (scratch / "c").exists()


@pytest.mark.parametrize("domain", ["a.example,b.example", "postmaster@a.example"])
def test_init_writes_no_config_that_would_be_refused(scratch, domain):
    result = spamfilter("init", "--config", scratch / "my.toml", "--domain", domain, codes=(64,))
    assert "takes one domain" in result.stderr and not (scratch / "my.toml").exists()


def test_init_works_from_a_wheel(scratch):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=ROOT)
    zipfile.ZipFile(next(scratch.glob("*.whl"))).extractall(scratch / "installed")
    (scratch / "installed/spamfilter/shipped/systemd/spamfilter.sysusers").write_text(
        "from the wheel"
    )
    output = run(
        sys.executable,
        "-m",
        "spamfilter",
        "init",
        "--config",
        scratch / "c",
        cwd=scratch / "installed",
    )
    assert "from the wheel" in output


def test_doctor_passes_a_sound_set_up_and_delivers_nothing(trained, hop, scratch):
    trained.start(
        {"smtp.next_hop": hop.url, "feedback.ham_folders": [write_folder(scratch / "f", [])]}
    )
    assert {line.split()[0] for line in trained.run("doctor").stdout.splitlines()} == {"ok"}
    assert {command[:4] for command in hop.commands} <= {b"EHLO", b"QUIT"}


def test_doctor_says_what_to_do_about_each_failure(site, scratch):
    site.run("rebuild")
    site.state.chmod(0o755)
    site.configure(
        {
            "smtp.next_hop": f"smtp://127.0.0.1:{free_port()}",
            "feedback.spam_folders": [scratch / "no"],
        }
    )
    with socket.create_server(("127.0.0.1", site.port)):
        output = site.run("doctor", codes=(69,)).stdout
    advice = (
        "chmod 700",
        "another program has",
        "correct smtp.next_hop",
        "20 more good",
        "no: No such file",
    )
    assert [text for text in advice if text not in output] == []
    site.configure({"smtp.next_hop": f"smtp://127.0.0.1:{site.port}"})
    assert "mail loop" in site.run("doctor", codes=(69,)).stdout


@pytest.mark.parametrize("name", command_group.list_commands(None))
def test_every_command_has_an_example_and_a_place_in_the_manual(name):
    assert f"Example:\n    spamfilter {name} " in spamfilter(name, "--help").stdout
    assert f"`{name}" in (ROOT / "docs/reference/commands.md").read_text()
