"""The compressed formats of mail files, including all that Dovecot writes, and those inside a zip.

Each format is a generator of small blocks, so that no more is unpacked than is read. That leaves a
bomb two ways to cost much, and each has a limit: the window that the decoder keeps in memory, and
the time that it takes to read through an mbox. Each library is loaded only when a file needs it.
"""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

WINDOW_BYTES = 128 << 20  # as zstd's highest level needs; xz -9 needs half
EXPANSION = 1000  # the most bytes unpacked for each packed byte, beyond two whole messages
LEAST_LINE_BYTES = 32  # each line counts as at least this much, since an mbox is read by lines

_BLOCK_BYTES = 1 << 16
_XZ = b"\xfd7zXZ\0"
_DOVECOT_LZ4 = b"Dovecot-LZ4\x0d\x2a\x9b\xc5"
_LZ4_CHUNK_BYTES = 1 << 21  # Dovecot writes chunks of 64 KiB, and reads up to 1 MiB
_LZMA_STATE_BYTES = 1 << 20  # that the decoder needs beside its window
_ZIP_STORED, _ZIP_DEFLATE, _ZIP_BZIP2, _ZIP_LZMA, _ZIP_ZSTD = 0, 8, 12, 14, 93  # APPNOTE 4.4.5
_ZIP_LZMA_HAS_END_MARK = 2

Blocks = Iterator[bytes]


class CannotUnpack(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason  # a key of `SKIP_TEXTS`

    @staticmethod
    @contextmanager
    def on_error() -> Iterator[None]:
        """Turns any library's error on bad data into `CannotUnpack`. Disk errors pass unchanged."""
        try:
            yield
        except Exception as error:
            if isinstance(error, CannotUnpack) or (isinstance(error, OSError) and error.errno):
                raise
            # Only the error's text shows whether lzma or zstandard met too large a window, or
            # damage.
            is_bomb = any(words in str(error) for words in ("Memory usage", "too much memory"))
            raise CannotUnpack("bomb" if is_bomb else "damaged") from error


class Allowance:
    """How much more one file may unpack to. The members of a zip share it."""

    def __init__(self, message_bytes: int, file_bytes: int = 0) -> None:
        self._left = 2 * message_bytes + EXPANSION * file_bytes

    def earning(self, packed: Blocks) -> Blocks:
        for block in packed:
            self._left += EXPANSION * len(block)
            yield block

    def spending(self, unpacked: Blocks) -> Blocks:
        while self._left >= 0:
            if (block := next(unpacked, None)) is None:
                return
            self._left -= max(len(block), LEAST_LINE_BYTES * block.count(b"\n"))
            yield block
        raise CannotUnpack("bomb")


@contextmanager
def decompressed(stream: io.BufferedReader, message_bytes: int) -> Iterator[IO[bytes]]:
    """By the first bytes, since a Maildir's names do not tell. Reading may raise `CannotUnpack`."""
    start = stream.peek(len(_DOVECOT_LZ4))
    if unpack := next((unpack for magic, unpack in _FORMATS if start.startswith(magic)), None):
        allowance = Allowance(message_bytes)  # earned while reading, since a pipe has no size
        with CannotUnpack.on_error():
            yield _file(allowance.spending(unpack(_file(allowance.earning(_blocks(stream))))))
    else:
        yield stream


@contextmanager
def unzipped(archive: "ZipFile", member: "ZipInfo", allowance: Allowance) -> Iterator[IO[bytes]]:
    """Reading may raise `CannotUnpack`."""
    with CannotUnpack.on_error():
        yield _file(allowance.spending(_zip_member(archive, member)))


def _zip_member(archive: "ZipFile", member: "ZipInfo") -> Blocks:
    if member.compress_type in (_ZIP_STORED, _ZIP_DEFLATE):
        with archive.open(member) as stream:
            yield from _blocks(stream)
        return
    # With the other methods zipfile unpacks all that it has read, however little is asked for.
    # So it is told that the member is stored, and hands over the packed bytes.
    methods: dict[int, Callable[[IO[bytes]], Blocks]]
    methods = {_ZIP_BZIP2: _bzip2, _ZIP_LZMA: partial(_zip_lzma, member), _ZIP_ZSTD: _zstd}
    packed, checksum = copy(member), 0
    packed.compress_type, packed.file_size = _ZIP_STORED, member.compress_size
    del packed.CRC
    with archive.open(packed) as stream:
        for block in methods[member.compress_type](stream):
            checksum = zlib.crc32(block, checksum)
            yield block
    if checksum != member.CRC:
        raise CannotUnpack("damaged")


def _gzip(stream: IO[bytes]) -> Blocks:
    return _blocks(import_module("gzip").open(stream))


def _bzip2(stream: IO[bytes]) -> Blocks:
    return _blocks(import_module("bz2").open(stream))


def _zstd(stream: IO[bytes]) -> Blocks:
    decoder = import_module("zstandard").ZstdDecompressor(max_window_size=WINDOW_BYTES)
    return _blocks(decoder.stream_reader(stream, read_across_frames=True))


def _xz(stream: IO[bytes]) -> Blocks:
    return _lzma(b"", stream)


def _zip_lzma(member: "ZipInfo", stream: IO[bytes]) -> Blocks:
    """Turns the header (APPNOTE 5.8.8) into that of a .lzma file: the properties, and the size."""
    size = -1 if member.flag_bits & _ZIP_LZMA_HAS_END_MARK else member.file_size
    return _lzma(stream.read(9)[4:] + size.to_bytes(8, "little", signed=True), stream)


def _lzma(start: bytes, stream: IO[bytes]) -> Blocks:
    """`lzma.open` takes no limit on memory."""
    from lzma import LZMADecompressor

    while True:
        decoder = LZMADecompressor(memlimit=WINDOW_BYTES + _LZMA_STATE_BYTES)
        yield decoder.decompress(start, _BLOCK_BYTES)
        while not decoder.eof:
            packed = stream.read(io.DEFAULT_BUFFER_SIZE) if decoder.needs_input else b""
            if decoder.needs_input and not packed:
                raise EOFError
            yield decoder.decompress(packed, _BLOCK_BYTES)
        start = decoder.unused_data
        start += stream.read(len(_XZ)) if len(start) < len(_XZ) else b""
        if not start.startswith(_XZ):  # or else another stream was appended
            return


def _dovecot_lz4(stream: IO[bytes]) -> Blocks:
    """Not the LZ4 frame format: a header with the chunk size, then blocks, each with its length."""
    from cramjam import lz4

    def read_size() -> int:
        if (size := int.from_bytes(stream.read(4))) > _LZ4_CHUNK_BYTES:
            raise ValueError
        return size

    stream.read(len(_DOVECOT_LZ4))
    chunk = bytearray(read_size())
    while size := read_size():
        if len(block := stream.read(size)) < size:
            raise EOFError
        yield bytes(chunk[: lz4.decompress_block_into(block, chunk, output_len=len(chunk))])


_FORMATS: tuple[tuple[bytes | tuple[bytes, ...], Callable[[IO[bytes]], Blocks]], ...] = (
    (b"\x1f\x8b", _gzip),
    (tuple(b"BZh%d1AY&SY" % n for n in range(1, 10)), _bzip2),
    (_XZ, _xz),
    (b"\x28\xb5\x2f\xfd", _zstd),
    (_DOVECOT_LZ4, _dovecot_lz4),
)


def _blocks(stream: Any) -> Blocks:
    return iter(partial(stream.read1, _BLOCK_BYTES), b"")


def _file(blocks: Blocks) -> IO[bytes]:
    return io.BufferedReader(_BlockReader(blocks))


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = filter(None, blocks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._blocks, b""))
        taken, self._unread = unread[: len(buffer)], unread[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
