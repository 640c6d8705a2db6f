import shutil
import signal

import pytest

from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from tests.support.history import add_rows, row
from tests.support.mail import ham, spam, verdict, write_folder
from tests.support.product import Site, spamfilter
from tests.support.servers import Certificates, PgBouncer, Postgresql
from tests.support.system import eventually, run


def host(scratch, running, name, url, settings=()):
    site = running(Site(scratch / name))
    site.folders = {label: write_folder(site.directory / label, []) for label in ("spam", "ham")}
    folders = {f"feedback.{label}_folders": [path] for label, path in site.folders.items()}
    return site.configure({"ledger": url, **folders, **dict(settings)})


def drop(site, label, numbers):
    for number in numbers:
        (site.folders[label] / str(number)).write_bytes({"ham": ham, "spam": spam}[label](number))


def test_three_hosts_end_with_one_model(postgresql, taught, scratch, running):
    url = postgresql.new_database()
    hosts = first, second, third = [
        host(scratch, running, "first", url),
        host(scratch, running, "second", url),
        host(scratch, running, "third", url, {"smtp.listen": "off"}),
    ]
    taught.run("backup", scratch / "backup")
    first.run("restore", scratch / "backup")
    for site in hosts:
        assert site.start().metric("learned_messages") == 80

    delivered = first.deliver(ham(99))
    second.deliver(ham(98))
    (third.folders["spam"] / "mistake").write_bytes(delivered)
    eventually(lambda: second.check(ham(99))["verdict"] == "spam")
    assert third.reports()[-1]["verdict"] == "ham"  # so the first host's stamp verified
    for site in hosts:
        eventually(lambda site=site: site.metric("live_messages", outcome="false_negative") == 1)
        eventually(lambda site=site: site.metric("live_messages", outcome="true_negative") == 1)

    for round_, fault in enumerate((lambda: second.stop(signal.SIGKILL), postgresql.stop)):
        for index, site in enumerate(hosts):
            start = 1000 + 100 * index + 10 * round_
            drop(site, "spam", range(start, start + 8))
            drop(site, "ham", range(start, start + 3))
        eventually(lambda n=round_: first.metric("learned_messages") > 81 + 33 * n)
        fault()
    postgresql.start()
    second.start()
    second.run("forget", "-", stdin=spam(0))
    for site in hosts:
        eventually(lambda site=site: site.metric("learned_messages") == 81 + 66 - 1)
    eventually(lambda: all(site.status()["model_is_current"] for site in hosts))
    assert len({site.model_bytes() for site in hosts}) == 1

    first.run("backup", scratch / "back down")
    alone = Site(scratch / "alone")
    alone.run("restore", scratch / "back down")
    assert alone.model_bytes() == first.model_bytes()


def test_without_the_database_mail_is_scored_and_feedback_waits(
    postgresql, taught, scratch, running
):
    url = postgresql.new_database()
    old, new = (host(scratch, running, name, url) for name in ("old", "new"))
    taught.run("backup", scratch / "backup")
    old.run("restore", scratch / "backup")
    postgresql.stop()
    drop(old, "spam", [99])
    assert verdict(old.start().deliver(spam(98))) == "spam"
    assert old.check(spam(98))["verdict"] == "spam"
    eventually(lambda: old.metric("ledger_lag_seconds") > 1 and not old.metric("ledger_up"))
    new.start(wait=False)
    eventually(lambda: new.events("learning waits") and new.get("/readyz")[0] == 503)
    outputs = [old.run("status", codes=(75,)).stderr, old.run("doctor", codes=(69,)).stdout]
    postgresql.start()
    eventually(lambda: new.get("/readyz")[0] == 200 and new.metric("learned_messages") == 81)
    outputs += [old.run("status").stdout, old.log_file.read_text(), new.log_file.read_text()]
    assert all("postgresql://127.0.0.1/site1" in text for text in outputs)
    assert not any(postgresql.password in text for text in outputs)


def test_a_database_restored_to_an_earlier_point_is_noticed(postgresql, scratch, running):
    site = host(scratch, running, "host", postgresql.new_database()).start()
    site.run("train", "--ham", "-", stdin=ham())
    postgresql.stop()
    run("cp", "-a", postgresql.data, scratch / "earlier")
    postgresql.start()
    site.run("train", "--spam", "-", stdin=spam())
    postgresql.stop()
    shutil.rmtree(postgresql.data)
    (scratch / "earlier").rename(postgresql.data)
    postgresql.start()
    eventually(lambda: site.metric("learned_messages", label="spam") == 0)
    assert site.events("model needs a rebuild")[-1]["cause"] == "the ledger went back in time"


@pytest.mark.parametrize(
    "url",
    ["postgresql://u:hunter2%zz@localhost/d", "postgresql://u:p@hunter2@localhost/d",
     "postgresql://u:hunter2/x@localhost/d", "postgresql://u:hunter2@[::1/d", "mysql://u:hunter2@h/d"],
)  # fmt: skip
def test_a_malformed_url_does_not_show_its_password(scratch, url):
    result = spamfilter("status", "--state-dir", scratch, "--ledger", url, codes=(78,))
    assert "hunter2" not in result.stderr


def test_sql_ascii_behind_pgbouncer(need, postgresql, taught, scratch, running):
    need("pgbouncer")
    url = postgresql.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    running(PgBouncer(scratch / "pgbouncer")).start()
    site = host(scratch, running, "host", url.replace(".1/", ".1:6432/"), {"history.days": 1})
    taught.run("backup", scratch / "backup")
    site.run("restore", scratch / "backup")
    site.start().send(ham(99, subject="Привет"))
    site.run(
        "train", "--user", "zoë", "--spam", write_folder(scratch / "f", map(spam, range(50, 60)))
    )
    eventually(lambda: site.metric("learned_messages") == 90)
    assert site.reports()[-1]["user"] == "zoë"
    assert site.history("--subject", "привет", count=1)[0]["subject"] == "Привет"
    assert not site.events("learning waits")


def test_the_manuals_url_trusts_the_systems_authorities(need, site, scratch, running, monkeypatch):
    need("postgres")
    server, tls = running(Postgresql(scratch / "postgresql")), Certificates(scratch / "tls")
    shutil.chown(tls.pem, "postgres")
    tls.pem.chmod(0o600)
    server.command += ("--ssl=on", f"--ssl_cert_file={tls.pem}", f"--ssl_key_file={tls.pem}")
    site.configure({"ledger": f"{server.start().new_database()}?sslmode=verify-full"})
    assert "verify failed" in site.run("status", codes=(75,)).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
    assert site.status()["learned"] == {"ham": 0, "spam": 0}


def test_the_history_is_narrowed_to_an_organisation(postgresql, site):
    law = {"name": "law", "domains": ["law.example"]}
    site.configure({"ledger": postgresql.new_database(), "organisations": [law]})
    with Ledger.open(load(site.config)) as ledger:
        add_rows(ledger, row(), row(recipients=["lee@eu.law.example"]))
    assert len(site.history("--organisation", "law")) == 1
    assert site.objects("summary", "--organisation", "law")[0]["totals"]["messages"] == 1
    assert site.objects("review", "--organisation", "law") == []
