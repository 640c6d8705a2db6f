"""Debian's spam filters, from an empty model and without their network checks.

Each has `score(file)`, which gives a score and whether that means spam, and `train(file, label)`.
"""

import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import Server
from tests.support.system import eventually, open_directory


def _run(*command, data=b"", codes=(0,)):
    result = subprocess.run(list(map(str, command)), input=data, capture_output=True)
    assert result.returncode in codes, (command, result.stderr)
    return result.stdout.decode(errors="replace")


def _serve(directory, port, *command):
    server = Server(directory)
    server.port, server.command = port, command
    return server.start()


class Peer:
    servers = ()

    def stop(self):
        for server in self.servers:
            server.stop()


class Bogofilter(Peer):
    """Its own defaults. "Unsure", below 0.99, counts as ham."""

    def __init__(self, directory):
        self.command = ("bogofilter", "-C", "-d", open_directory(directory))
        _run("bogoutil", "-C", "-l", directory / "wordlist.db")

    def score(self, file):
        probability = float(_run(*self.command, "-TT", "-I", file, codes=(0, 1, 2)))
        return probability, probability >= 0.99

    def train(self, file, label):
        _run(*self.command, "-s" if label == "spam" else "-n", "-I", file)


class Crm114(Peer):
    """The classifier, text length and training margin of Debian's mailfilter.cf."""

    _FLAGS, _LENGTH, _MARGIN = "<osb unique microgroom> /[[:graph:]]+/", 16000, 5

    def __init__(self, directory):
        self._directory = open_directory(directory)
        self._last = 0.0
        for label in ("spam", "ham"):
            self._learn(b"\n", label)

    def score(self, file):
        files = f"{self._directory}/spam.css | {self._directory}/ham.css"
        program = (
            f"-{{ isolate (:s:); {{ classify {self._FLAGS} ({files}) (:s:) }}; output /:*:s:/ }}"
        )
        output = _run("crm", program, data=file.read_bytes()[: self._LENGTH])
        self._last = float(re.search(r"pR: *(\S+)", output)[1])
        return self._last, self._last > 0

    def train(self, file, label):
        if (self._last if label == "spam" else -self._last) < self._MARGIN:
            self._learn(file.read_bytes()[: self._LENGTH], label)

    def _learn(self, text, label):
        _run("crm", f"-{{ learn {self._FLAGS} ({self._directory}/{label}.css) }}", data=text)


class SpamAssassin(Peer):
    """Local rules and Bayes, spam at 5. `bayes` is the last probability of Bayes alone."""

    _CONFIG = """
        loadplugin Raw {directory}/Raw.pm
        bayes_path {directory}/bayes
        bayes_min_ham_num 1
        bayes_min_spam_num 1
        bayes_auto_learn 0
        bayes_auto_expire 0
        lock_method flock
        dns_available no
        dns_server 127.0.0.1
        clear_report_template
        report _RAW_
    """
    # The stock tags round the scores, which would tie the ROC.
    _PLUGIN = """package Raw; use parent 'Mail::SpamAssassin::Plugin';
        sub check_end { my $s = $_[1]{permsgstatus};
          $s->set_tag('RAW', "$s->{score} " . ($s->{bayes_score} // 0.5)) } 1;"""
    _SPAMC = ("spamc", "-F", os.devnull, "-d", "127.0.0.1", "-x", "-s", "50000000")

    def __init__(self, directory):
        open_directory(directory, "nobody")
        site = shutil.copytree("/etc/spamassassin", directory / "site")
        (site / "local.cf").write_text(self._CONFIG.format(directory=directory))
        (directory / "Raw.pm").write_text(self._PLUGIN)
        options = (
            "-L",
            "-x",
            "--allow-tell",
            "-u",
            "nobody",
            "-i",
            "127.0.0.1",
            "-m",
            1,
            "-s",
            "null",
        )
        paths = (f"--helper-home-dir={directory}", f"--siteconfigpath={site}")
        self.servers = [_serve(directory, 783, "spamd", *options, *paths)]

    def score(self, file):
        total, self.bayes = map(
            float, _run(*self._SPAMC, "-R", data=file.read_bytes()).split()[1:3]
        )
        return round(total, 3), round(total, 3) >= 5

    def train(self, file, label):
        _run(*self._SPAMC, "-L", label, data=file.read_bytes(), codes=(0, 5, 6))


class Rspamd(Peer):
    """The modules that work offline, and Bayes in Redis. Spam at "add header", which is 6."""

    _PLUGINS = ("forged_recipients", "hfilter", "maillist", "mid", "mime_types", "phishing", "trie")
    _CONFIG = """
        options { .include "$CONFDIR/options.inc"
                  .include(priority=10) "$DBDIR/options.inc" }
        logging { type = file; filename = "$DBDIR/rspamd.log"; level = info; }
        worker "normal" { bind_socket = "127.0.0.1:11333"; count = 1; }
        worker "controller" { bind_socket = "127.0.0.1:11334"; secure_ip = "127.0.0.1"; }
        .include "$CONFDIR/actions.conf"
        .include "$CONFDIR/groups.conf"
        .include "$CONFDIR/statistic.conf"
        lua = "$RULESDIR/rspamd.lua";
        .include "$CONFDIR/composites.conf"
    """
    _DNS = """
        spf { spf_cache_size = 2k; }
        dkim { dkim_cache_size = 2k; }
        dmarc { }
        rbl { rbls { clients { rbl = "%s"; checks = ["from"]; }
                     links { rbl = "%s"; checks = ["urls"]; } } }
    """
    _OVERRIDES = (
        ("classifier-bayes", 'servers = "127.0.0.1"; min_learns = 1; autolearn = false;'),
        ("phishing", "phishtank_enabled = false;"),
        ("hfilter", "helo_enabled = false; hostname_enabled = false; from_enabled = false;"),
    )

    def __init__(self, directory, dns_lists=None, signing=None):
        """With the zones of a client list and a link list, it also checks SPF, DKIM and DMARC.

        With a key's file and its selector, it takes all mail for Alice's, and signs it.
        """
        self._login = {"User": "alice@example.org", "From": "alice@example.org"} if signing else {}
        open_directory(directory, "nobody")
        for name, text in self._OVERRIDES:
            (open_directory(directory / "override.d") / f"{name}.conf").write_text(text)
        config = self._CONFIG
        for name in (*self._PLUGINS, "chartable", "regexp"):
            stock = Path(f"/etc/rspamd/modules.d/{name}.conf").read_text()
            config += re.sub(r".*https?://.*", "", stock) + "\n"  # without the remote maps
        plugins, filters = self._PLUGINS, "chartable,regexp"
        if dns_lists:
            config += self._DNS % dns_lists
            plugins, filters = (*plugins, "spf", "dmarc", "rbl"), f"{filters},dkim"
        if signing:
            config += 'dkim {{ }}\ndkim_signing {{ path = "{}"; selector = "{}"; }}\n'.format(
                *signing
            )
            plugins, filters = (*plugins, "dkim_signing"), f"{filters},dkim"
        paths = "".join(f'path = "$PLUGINSDIR/{name}.lua";' for name in plugins)
        (directory / "rspamd.conf").write_text(f"{config}modules {{ {paths} }}\n")
        (directory / "options.inc").write_text(
            f'filters = "{filters}"; tempdir = "{directory}";dns {{ nameserver = ["127.0.0.1"]; }}'
        )
        redis = _serve(
            directory / "redis", 6379, "redis-server", "--bind", "127.0.0.1", "--save", ""
        )
        places = [f"--var={v}={directory}" for v in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        command = ("rspamd", "-f", "-u", "nobody", "-g", "nogroup", "-c", directory / "rspamd.conf")
        log = directory / "rspamd.log"
        # Twice, or its memory would include compiling the regular expressions.
        for is_last in (False, True):
            log.unlink(missing_ok=True)
            self.servers = [_serve(directory, 11333, *command, *places), redis]
            eventually(lambda: b"full hyperscan database" in log.read_bytes(), 300)
            if not is_last:
                self.servers[0].stop()

    def score(self, file, envelope=()):
        reply = self._post(
            11333, "/checkv2", file, {"Pass": "all", **self._login, **dict(envelope)}
        )
        self.symbols = set(reply["symbols"])
        # DATE_IN_PAST compares with today's clock, so it hits all archived mail.
        total = round(reply["score"] - reply["symbols"].get("DATE_IN_PAST", {}).get("score", 0), 6)
        return total, total >= 6

    def train(self, file, label):
        # Without "bulk", it skips mail that it is already sure of.
        self._post(11334, f"/learn{label}", file, {"Learn-Type": "bulk"})

    def _post(self, port, path, file, headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", path, file.read_bytes(), headers)
        text = connection.getresponse().read().decode(errors="replace")
        connection.close()
        return json.loads(text or "{}", strict=False)
