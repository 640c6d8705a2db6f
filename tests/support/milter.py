"""A mail server's side of the milter protocol, written apart from the product's codec."""

import socket
import struct


def packet(command, *strings, data=b""):
    data += b"".join(text + b"\0" for text in strings)
    return struct.pack(">I", len(data) + 1) + command + data


def negotiation(options=0x1FFFFF):
    return packet(b"O", data=struct.pack(">III", 6, 0x1FF, options))


class MilterClient:
    def __init__(self, address, options=0x1FFFFF):
        self.socket = socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(("127.0.0.1", address) if isinstance(address, int) else str(address))
        self._stream = self.socket.makefile("rb")
        self._is_modern = bool(options)
        self.socket.sendall(negotiation(options))
        assert self.read()[0] == b"O"
        self.connect_from("192.0.2.1")

    def connect_from(self, address):
        self.tell(packet(b"C", data=b"mail.example\x004\x00\x19%b\0" % address.encode()))
        self.tell(packet(b"H", b"helo.example"))

    def read(self):
        data = self._stream.read(int.from_bytes(self._stream.read(4)))
        return data[:1], data[1:]

    def tell(self, data):
        self.socket.sendall(data)
        if not self._is_modern:
            assert self.read()[0] == b"c"

    def recipient(self, address="alice@example.org"):
        self.socket.sendall(packet(b"R", f"<{address}>".encode()))
        return self.read()

    def begin(self, content, login=b"", recipients=("alice@example.org",)):
        head, _, body = content.partition(b"\r\n\r\n")
        self.socket.sendall(packet(b"D", b"{auth_authen}", login, data=b"M"))
        self.tell(packet(b"M", b"<a@example.com>"))
        for address in recipients:
            assert self.recipient(address) == (b"c", b"")
        for line in head.split(b"\r\n"):
            self.tell(packet(b"L", *line.split(b":" if self._is_modern else b": ", 1)))
        self.tell(packet(b"N"))
        for start in range(0, len(body), 65535):
            self.tell(packet(b"B", data=body[start : start + 65535]))

    def send(self, content, login=b"", recipients=("alice@example.org",)):
        """The answers to the end of the message."""
        self.begin(content, login, recipients)
        self.socket.sendall(packet(b"E"))
        answers = [self.read()]
        while answers[-1][0] in (b"i", b"m", b"q"):
            answers.append(self.read())
        return answers


def added_headers(answers):
    fields = [data[4:-1].split(b"\0") for command, data in reversed(answers) if command == b"i"]
    return b"".join(b"%b: %b\r\n" % (name, value.strip()) for name, value in fields)
