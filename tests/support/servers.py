"""Debian's servers, with private config. Start them only after `enter_private_network`."""

import base64
import os
import shutil
import signal
import socket
import ssl
import subprocess
import textwrap
from pathlib import Path

import dkim
import psutil
import psycopg
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.system import ROOT, end, eventually, is_listening, open_directory, run

os.environ["PATH"] += os.pathsep + os.pathsep.join(
    [
        "/usr/sbin",
        "/opt/exim/usr/sbin",
        "/opt/haraka/node_modules/.bin",
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
)

USERS = ("alice@example.org", "bob@example.org", "full@example.org", "lee@law.example")


def snippet(name):
    return (ROOT / "config" / name).read_text()


class Server:
    port = 0
    command = ()
    options = {}  # noqa: RUF012
    stop_signal = signal.SIGTERM

    def __init__(self, directory):
        self.directory = open_directory(directory)
        self.log_file = directory / "log"
        self.process = None

    def start(self):
        with self.log_file.open("ab") as log:
            command = list(map(str, self.command))
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.directory, **self.options
            )
        eventually(self._is_up, 120)
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.log_file.read_text()
        return is_listening(self.port)

    def stop(self):
        if self.process and self.process.poll() is None:
            end(self.process, self.stop_signal)
            eventually(lambda: not is_listening(self.port))


class Certificates:
    def __init__(self, directory, *names):
        authority = trustme.CA()
        self.ca, self.pem = open_directory(directory) / "ca.pem", directory / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert(*names or ("localhost", "127.0.0.1"))
        issued.private_key_and_cert_chain_pem.write_to_path(self.pem)
        self.client = ssl.create_default_context(cafile=self.ca)
        self.server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.server.load_cert_chain(self.pem)


class Postfix(Server):
    """Takes mail for example.org on port 25, and hands it to Dovecot's LMTP."""

    port = 25
    _SERVICES = """
        pickup unix n - n 60 1 pickup
        cleanup unix n - n - 0 cleanup
        qmgr unix n - n 300 1 qmgr
        rewrite unix - - n - - trivial-rewrite
        bounce unix - - n - 0 bounce
        defer unix - - n - 0 bounce
        trace unix - - n - 0 bounce
        flush unix n - n 1000? 0 flush
        proxymap unix - - n - - proxymap
        smtp unix - - n - - smtp
        lmtp unix - - n - - lmtp
        showq unix n - n - - showq
        error unix - - n - - error
        retry unix - - n - - error
        discard unix - - n - - discard
        anvil unix - - n - 1 anvil
        scache unix - - n - 1 scache
        postlog unix-dgram n - n - 1 postlogd
    """

    def __init__(self, directory, master="smtp inet n - n - - smtpd\n", main=""):
        super().__init__(directory)
        self.config = open_directory(directory / "etc")
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": open_directory(directory / "queue"),
            "data_directory": open_directory(directory / "data", "postfix"),
            "maillog_file": self.log_file,
            "maillog_file_prefixes": directory,
            "myhostname": "mx.example.org",
            "mydestination": "",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": "127.0.0.0/8",
            "smtp_dns_support_level": "disabled",
            "smtpd_peername_lookup": "no",
            "alias_maps": "",
            "local_header_rewrite_clients": "",
            "in_flow_delay": "0",
            "default_transport": "discard",
            "virtual_mailbox_domains": "example.org",
            "virtual_transport": "lmtp:inet:127.0.0.1:10026",
        }
        settings |= dict(line.split(" = ") for line in main.splitlines() if line[:1].isalpha())
        (self.config / "main.cf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        services = textwrap.dedent(self._SERVICES)
        if "\npickup " in master:
            services = services.replace("\npickup ", "\n# pickup ")
        (self.config / "master.cf").write_text(master + services)
        for name in ("main.cf", "master.cf"):
            os.utime(self.config / name, (1e9, 1e9))  # Postfix waits for fresh files to settle
        queues = "active bounce corrupt defer deferred flush hold incoming private public trace"
        for name in (*queues.split(), "maildrop", "saved"):
            open_directory(directory / "queue" / name, "postfix")
        open_directory(directory / "queue" / "pid")
        programs = Path(run("postconf", "-c", self.config, "-h", "daemon_directory").strip())
        self.command = (programs / "master", "-c", self.config)

    def queued(self):
        folders = ("incoming", "active", "deferred")
        return sum(p.is_file() for f in folders for p in (self.directory / "queue" / f).rglob("*"))

    def flush(self):
        """Tells the queue manager to try everything now, as `postqueue -f` does."""
        with socket.socket(socket.AF_UNIX) as trigger:
            trigger.connect(str(self.directory / "queue/public/qmgr"))
            trigger.sendall(b"FADI")


class DkimKey:
    def __init__(self):
        key = rsa.generate_private_key(65537, 2048)
        self._private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self.record = "v=DKIM1; k=rsa; p=" + base64.b64encode(public).decode()

    def sign(self, content, domain):
        strictest = (b"simple", b"simple")
        return (
            dkim.sign(content, b"s", domain.encode(), self._private, canonicalize=strictest)
            + content
        )

    def verifies(self, content):
        return dkim.verify(content, dnsfunc=lambda *_, **__: self.record.encode())


class OpenDkim(Server):
    """Verifies mail of one domain, with its key in a file in place of the DNS."""

    port = 8891
    stop_signal = signal.SIGKILL  # it takes five seconds over SIGTERM

    def __init__(self, directory, key, domain):
        super().__init__(directory)
        (directory / "keys").write_text(f"s._domainkey.{domain} {key.record}\n")
        (directory / "opendkim.conf").write_text(
            f"Socket inet:{self.port}@127.0.0.1\nMode v\nBackground no\nAuthservID mx.example.org\n"
            f"TestPublicKeys {directory}/keys\nNameservers 127.0.0.1\n"
        )
        self.command = ("opendkim", "-f", "-x", directory / "opendkim.conf")


class Rspamd(Server):
    """As a milter, with one rule of its own: a subject with "URGENT" is spam."""

    port = 11332
    stop_signal = signal.SIGKILL  # it takes five seconds over SIGTERM

    def __init__(self, directory):
        super().__init__(open_directory(directory, "nobody"))
        (directory / "rules.lua").write_text(
            "config.regexp = {URGENT = {re = 'Subject=/URGENT/H', score = 7}}"
        )
        (directory / "rspamd.conf").write_text(f"""
            options {{
              filters = "regexp"; tempdir = "{directory}"; disable_hyperscan = true;
              url_tld = "/usr/share/rspamd/effective_tld_names.dat";
              dns {{ nameserver = ["127.0.0.1"]; }}
            }}
            logging {{ type = console; level = info; }}
            lang_detection {{ languages_enable = ["en"]; }}
            lua = "{directory}/rules.lua";
            actions {{ add_header = 6; reject = 15; }}
            worker "rspamd_proxy" {{
              bind_socket = "127.0.0.1:{self.port}"; milter = true; count = 1;
              upstream "local" {{ default = true; self_scan = true; }}
            }}
        """)
        places = [f"--var={v}={directory}" for v in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        account = ("-u", "nobody", "-g", "nogroup")
        self.command = ("rspamd", "-f", *account, "-c", directory / "rspamd.conf", *places)

    def stop(self):
        if self.process and self.process.poll() is None:
            for worker in psutil.Process(self.process.pid).children():
                worker.kill()
        super().stop()


class Postgresql(Server):
    port = 5432
    stop_signal = signal.SIGINT
    options = {"user": "postgres"}  # noqa: RUF012
    password = "s3cr3t-w0rd"

    def __init__(self, directory):
        super().__init__(directory)
        self.data = open_directory(directory / "cluster", "postgres") / "data"
        (directory / "password").write_text(self.password)
        initdb = ("initdb", self.data, "--no-sync", "--auth=scram-sha-256", "--encoding=UTF8")
        run(*initdb, f"--pwfile={directory}/password", "--locale=C", cwd=directory, user="postgres")
        self.command = ("postgres", "-D", self.data, "-h", "127.0.0.1", "-k", "")
        self._databases = 0

    def _is_up(self):
        probe = ["pg_isready", "-q", "-h", "127.0.0.1"]
        return super()._is_up() and subprocess.run(probe).returncode == 0

    def url(self, database):
        return f"postgresql://postgres:{self.password}@127.0.0.1/{database}"

    def new_database(self, options=""):
        self._databases += 1
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE site{self._databases} {options}")
        return self.url(f"site{self._databases}")


class PgBouncer(Server):
    """In transaction mode, with each transaction on the next of its connections."""

    port = 6432
    options = {"user": "postgres"}  # noqa: RUF012

    def __init__(self, directory):
        super().__init__(directory)
        (directory / "users").write_text(f'"postgres" "{Postgresql.password}"\n')
        (directory / "pgbouncer.ini").write_text(
            "[databases]\n* = host=127.0.0.1\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            "unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        )
        self.command = ("pgbouncer", "pgbouncer.ini")


class Haraka(Server):
    """Asks spamd on port 10783, and forwards to Postfix on port 25."""

    port = 2525
    stop_signal = signal.SIGKILL

    def __init__(self, directory):
        super().__init__(directory)
        files = {
            "smtp.ini": f"listen=127.0.0.1:{self.port}\nnodes=0\n",
            "plugins": "rcpt_to.in_host_list\nspamassassin\nqueue/smtp_forward\n",
            "host_list": "example.org\n",
            "me": "front.example.org\n",
            "spamassassin.ini": "spamd_socket=127.0.0.1:10783\n",
            "smtp_forward.ini": "host=127.0.0.1\nport=25\nenable_tls=false\n",
        }
        for name, text in files.items():
            (open_directory(directory / "config") / name).write_text(text)
        shutil.copy("/opt/haraka/node_modules/Haraka/config/connection.ini", directory / "config")
        self.options = {"env": os.environ | {"HARAKA": str(directory)}}
        self.command = ("haraka", "-c", directory)


class Clamd(Server):
    """With the shipped settings, and one signature of our own, for a harmless text."""

    port = 3310
    stop_signal = signal.SIGKILL  # it takes seconds over SIGTERM
    VIRUS = b"a harmless stand-in for a virus, made up for these tests"
    NAME = "Test.Yes.StandIn.UNOFFICIAL"  # mail rules look for "yes" in X-Spam-Status

    def __init__(self, directory, **changes):
        super().__init__(directory)
        signature = f"{self.NAME.removesuffix('.UNOFFICIAL')}:0:*:{self.VIRUS.hex()}\n"
        (open_directory(directory / "signatures") / "test.ndb").write_text(signature)
        self.addresses = (f"unix:{directory}/socket", f"127.0.0.1:{self.port}")
        shipped = (line for line in snippet("clamav/clamd.conf").splitlines() if line[0] != "#")
        settings = dict(map(str.split, shipped)) | {
            "Foreground": "yes",
            "DatabaseDirectory": directory / "signatures",
            "TemporaryDirectory": directory,
            "LocalSocket": directory / "socket",
            "TCPAddr": "127.0.0.1",
            "TCPSocket": self.port,
        }
        lines = (f"{name} {value}\n" for name, value in (settings | changes).items())
        (directory / "clamd.conf").write_text("".join(lines))
        self.command = ("clamd", "-c", directory / "clamd.conf")

    def _is_up(self):
        return super()._is_up() and (self.directory / "socket").exists()
