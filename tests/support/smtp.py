"""Both ends of SMTP at the level of bytes: a client, and a next hop that can misbehave."""

import socket
import socketserver
import threading
from contextlib import suppress

EXTENSIONS = (
    *("PIPELINING", "SIZE 100000000", "8BITMIME", "SMTPUTF8", "DSN", "AUTH PLAIN"),
    "XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE",
)
HANG_UP, STALL, SILENCE = "hang up", "stall", "silence"


class Client:
    def __init__(self, address, greet=b"EHLO client.example", source=None):
        if isinstance(address, int):
            self.socket = socket.create_connection(("127.0.0.1", address), 60, source)
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(str(address))
        self._lines = self.socket.makefile("rb")
        self.banner = self.reply()
        self.offers = self.ask(greet) if greet else ""

    def reply(self):
        """Empty if the server has hung up."""
        lines = [self._lines.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self._lines.readline())
        return b"".join(lines).decode().strip()

    def ask(self, command):
        self.socket.sendall(command + b"\r\n")
        return self.reply()

    def begin(self, recipients=(b"alice@example.org",), sender=b"<sender@example.com>"):
        """Up to the 354."""
        commands = [b"MAIL FROM:" + sender, *(b"RCPT TO:<%b>" % to for to in recipients), b"DATA"]
        replies = [self.ask(command) for command in commands]
        assert replies[-1].startswith("354"), replies
        return self

    def send(self, content, **envelope):
        return self.begin(**envelope).ask(
            (b"\r\n" + content).replace(b"\r\n.", b"\r\n..")[2:] + b"."
        )

    def start_tls(self, context):
        self.socket = context.wrap_socket(self.socket, server_hostname="localhost")
        self._lines = self.socket.makefile("rb")

    def close(self):
        self._lines.close()
        self.socket.close()


class NextHop(socketserver.ThreadingTCPServer):
    """`script` maps the start of a command, "greeting" or "." to a reply or a mishap above."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Conversation)
        self.url = f"smtp://{host}:{self.server_address[1]}"
        self.extensions = EXTENSIONS
        self.script = {}
        self.tls = None
        self.commands, self.messages, self.connections = [], [], 0
        self.go_on = threading.Event()  # ends a stall
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Conversation(socketserver.StreamRequestHandler):
    def handle(self):
        hop = self.server
        hop.connections += 1
        with suppress(OSError):
            self._answer("greeting", "220 hop.example ESMTP")
            while line := self.rfile.readline().removesuffix(b"\r\n"):
                hop.commands.append(line)
                self._obey(line.decode(errors="replace"))

    def _obey(self, command):
        hop = self.server
        if command[:4] in ("EHLO", "LHLO"):
            offers = ["hop.example", *hop.extensions, *["STARTTLS"] * bool(hop.tls)]
            self._answer(command, "".join(f"250-{offer}\r\n" for offer in offers) + "250 HELP")
        elif command == "STARTTLS":
            self._answer(command, "220 Go ahead")
            self.connection = hop.tls.wrap_socket(self.connection, server_side=True)
            self.rfile = self.connection.makefile("rb")
        elif command.upper() != "DATA":
            self._answer(command, "250 2.0.0 Fine")
        elif self._answer(command, "354 Go ahead").startswith("354"):
            lines = []
            # Like the laxest of servers, this one lets a bare LF end a line.
            while (line := self.rfile.readline()).rstrip(b"\r\n") != b".":
                if not line:
                    raise ConnectionError
                lines.append(line.removeprefix(b"."))
            hop.messages.append(b"".join(lines))
            self._answer(".", "250 2.0.0 Queued as 42")

    def _answer(self, command, usual):
        script = self.server.script
        reply = next((v for key, v in list(script.items()) if command.startswith(key)), usual)
        if reply == STALL:
            self.server.go_on.wait()
            reply = usual
        if reply not in (HANG_UP, SILENCE):
            self.connection.sendall(reply.removesuffix(HANG_UP).encode() + b"\r\n")
        if reply.endswith(HANG_UP):
            raise ConnectionError
        return reply
