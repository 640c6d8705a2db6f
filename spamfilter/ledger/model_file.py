"""The model on disk: a header, then the arrays, shared by all processes through one mapping.

The one writer changes the arrays in place, so a reader may see half of one small update. At rest
the file is sealed with a checksum. One left unsealed by a crash can still score mail, but only a
rebuild makes it exact again.
"""

import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import msgspec
from xxhash import xxh3_64

from spamfilter.errors import NewerFormat, StateProblem
from spamfilter.learning.model import VERSION, Model, ModelSpec
from spamfilter.ledger.state import open_private, sync_directory

FILE_NAME = "model"
_DRAFT_NAME = f"{FILE_NAME}.new"
FORMAT = 1

_MAGIC = b"spamfilter model"
_START = struct.Struct("<16sI32sI")  # magic, format, stamp key, length of the spec
_PROGRESS = struct.Struct("<16sQd")  # the ledger's position
_SEAL = struct.Struct("<Q")  # the checksum of all that follows it, or 0
_SEAL_AT = 64
_PROGRESS_AT = 72
_SPEC_AT = 128
_HEADER_BYTES = 1 << 16
_READ_BYTES = 1 << 18


class Position(NamedTuple):
    """A state of the ledger. `time`, of entry `seq`, exposes a restore that reused the number."""

    revision: str = ""
    seq: int = 0
    time: float = 0.0


class UnusableModel(StateProblem):
    """Missing, damaged, or made by another version: a rebuild mends it."""


class ModelFile:
    def __init__(self, path: Path, file: BinaryIO, writable: bool) -> None:
        self.path = path
        self._file = file
        self._status = os.fstat(file.fileno())
        self.stamp_key, spec = self._read_header()
        if self._status.st_size != _HEADER_BYTES + spec.layout().itemsize:
            raise UnusableModel(f"{path} is damaged: it has the wrong size")
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        self._map = mmap.mmap(file.fileno(), 0, access=access)
        self.model = Model(spec, self._map, _HEADER_BYTES, self.stamp_key)

    @classmethod
    def open(cls, state_dir: Path, writable: bool = False, name: str = FILE_NAME) -> Self:
        path = state_dir / name
        try:
            opened = cls(path, path.open("r+b" if writable else "rb", buffering=0), writable)
        except FileNotFoundError:
            raise UnusableModel(f"{path} has not been built yet") from None
        seal = opened._seal
        # If the seal has changed meanwhile, the writer is at work and the sum means nothing.
        if seal and seal != opened._checksum() and seal == opened._seal:
            raise UnusableModel(f"{path} is damaged: its checksum is wrong")
        return opened

    @classmethod
    def draft(cls, state_dir: Path, spec: ModelSpec, stamp_key: bytes) -> Self:
        """An empty model beside the one in use, until `publish`."""
        path = state_dir / _DRAFT_NAME
        path.unlink(missing_ok=True)
        file = open_private(path)
        try:
            # With holes in the file, a full disk would kill a process that touches them.
            os.posix_fallocate(file.fileno(), 0, _HEADER_BYTES + spec.layout().itemsize)
        except OSError:
            path.unlink()
            raise
        text = msgspec.json.encode(spec)
        file.write(_START.pack(_MAGIC, FORMAT, stamp_key, len(text)).ljust(_SPEC_AT, b"\0") + text)
        return cls(path, file, writable=True)

    @classmethod
    def draft_from(cls, checkpoint: Path) -> Self:
        """Like `draft`, but with all that a sealed copy holds. Raises if that is damaged."""
        source = cls.open(checkpoint.parent, name=checkpoint.name)
        if not source.is_sealed:
            raise UnusableModel(f"{checkpoint} was not written to its end")
        source.copy_to(path := checkpoint.with_name(_DRAFT_NAME), is_sealed=False)
        return cls(path, open_private(path), writable=True)

    def copy_to(self, path: Path, is_sealed: bool = True) -> None:
        """The copy is not synced: if a crash cuts it short, its seal shows that."""
        path.unlink(missing_ok=True)
        try:
            with open_private(path) as copy:
                while block := os.pread(self._file.fileno(), _READ_BYTES, copy.tell()):
                    copy.write(block)
                os.pwrite(copy.fileno(), _SEAL.pack(is_sealed and self._checksum()), _SEAL_AT)
        except OSError:
            path.unlink(missing_ok=True)
            raise

    def publish(self) -> None:
        self.seal()
        self.path = self.path.replace(self.path.with_name(FILE_NAME))
        sync_directory(self.path.parent)

    @property
    def is_replaced(self) -> bool:
        """Whether the path now leads to another file, or the file was cut short."""
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return False  # what is mapped is still good
        return (now.st_ino, now.st_size) != (self._status.st_ino, self._status.st_size)

    @property
    def position(self) -> Position:
        revision, seq, time = _PROGRESS.unpack_from(self._map, _PROGRESS_AT)
        return Position(revision.rstrip(b"\0").decode(errors="replace"), seq, time)

    @position.setter
    def position(self, position: Position) -> None:
        _PROGRESS.pack_into(self._map, _PROGRESS_AT, position.revision.encode(), *position[1:])

    @property
    def is_sealed(self) -> bool:
        return bool(self._seal)

    def unseal(self) -> None:
        """Must reach the disk before any change does."""
        if self.is_sealed:
            self._set_seal(0)

    def seal(self) -> None:
        if not self.is_sealed:
            self._map.flush()
            self._set_seal(self._checksum())

    @property
    def _seal(self) -> int:
        return int(_SEAL.unpack_from(self._map, _SEAL_AT)[0])

    def _set_seal(self, value: int) -> None:
        _SEAL.pack_into(self._map, _SEAL_AT, value)
        self._map.flush(0, mmap.PAGESIZE)

    def _checksum(self) -> int:
        # Read, not mapped: pages that scoring never needs stay out of this process's memory.
        digest = xxh3_64(self.stamp_key)
        for start in range(_PROGRESS_AT, self._status.st_size, _READ_BYTES):
            digest.update(os.pread(self._file.fileno(), _READ_BYTES, start))
        return digest.intdigest() | 1

    def _read_header(self) -> tuple[bytes, ModelSpec]:
        header = os.pread(self._file.fileno(), _HEADER_BYTES, 0).ljust(_HEADER_BYTES, b"\0")
        _refuse_newer(self.path, header)
        magic, _, stamp_key, length = _START.unpack_from(header)
        if magic != _MAGIC:
            raise UnusableModel(f"{self.path} is damaged: it does not begin as a model does")
        try:
            spec = msgspec.json.decode(header[_SPEC_AT : _SPEC_AT + length], type=ModelSpec)
        except (msgspec.DecodeError, UnicodeError):
            raise UnusableModel(f"{self.path} is damaged: its spec cannot be read") from None
        if spec.version != VERSION:
            raise UnusableModel(f"{self.path} was made by another version")
        return stamp_key, spec


def refuse_newer_model(state_dir: Path) -> None:
    """To be called before anything else in the state is changed."""
    path = state_dir / FILE_NAME
    with suppress(FileNotFoundError), path.open("rb") as file:
        _refuse_newer(path, file.read(_START.size).ljust(_START.size, b"\0"))


def _refuse_newer(path: Path, header: bytes) -> None:
    magic, file_format, _, _ = _START.unpack_from(header)
    if magic == _MAGIC and file_format > FORMAT:
        raise NewerFormat(
            f"{path} has format {file_format}, and this version reads up to {FORMAT}; "
            "upgrade spamfilter, or delete that file to have it rebuilt from the ledger"
        )
