"""Compressed mail is read whole, and a bomb is refused before it costs much."""

import bz2
import io
import lzma
import random
import struct
import tracemalloc
import zipfile
import zlib

import pytest
import zstandard

from spamfilter.mailboxes import read_stream
from tests.support.files import PACKERS, zip_of
from tests.support.mail import ham, mbox, spam, write_folder
from tests.support.system import eventually

LIMIT = 1 << 20
MBOX_START = b"From a\nFrom: a@b\n\n"


def read(content, name="box"):
    found = read_stream(io.BufferedReader(io.BytesIO(content)), name, LIMIT, False)
    return [each.skipped or each.content.strip() for each in found]


def read_with_peak(content, name="box"):
    tracemalloc.start()
    try:
        return read(content, name), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_field(archive, offset, form, value):
    """Changes a field of the central directory's first entry (APPNOTE 4.3.12)."""
    changed = bytearray(archive)
    struct.pack_into(form, changed, archive.index(b"PK\1\2") + offset, value)
    return bytes(changed)


@pytest.mark.parametrize("name", PACKERS)
def test_an_mbox_is_read_whole_and_past_a_message_that_is_too_big(name):
    noise = random.Random(1).randbytes(LIMIT // 8).hex()
    messages = [ham(1, body=noise), ham(2, body=noise + "a" * LIMIT), ham(3)]
    expected = [messages[0].strip(), "too-big", messages[2].strip()]
    content = b"".join(b"From a\n%b\n" % message for message in messages)
    assert read(PACKERS[name](content), name) == expected


@pytest.mark.parametrize("name", PACKERS)
def test_no_more_is_unpacked_than_a_message_may_hold(name):
    found, peak = read_with_peak(PACKERS[name](b"Subject: a\n\n".ljust(24 * LIMIT, b"a")), name)
    window = 8 * LIMIT if name == "lzma.zip" else LIMIT
    assert found == ["too-big"]
    assert peak < 2 * LIMIT + window


def test_an_mbox_is_split_and_unquoted_with_few_copies():
    found, peak = read_with_peak((MBOX_START + b"a" * 2 * LIMIT + b"\n") * 3)
    assert (found, peak < 3 * LIMIT) == (["too-big"] * 3, True)
    count = LIMIT // 8
    found, peak = read_with_peak(MBOX_START + b">From a\n" * count)
    assert (found[0].count(b"\nFrom a"), peak < 5 * LIMIT) == (count, True)


@pytest.mark.parametrize("name", ["a.bz2", "a.xz", "a.zst"])
def test_an_endless_mbox_is_given_up(name):
    pack = PACKERS[name]
    content = pack(mbox([ham(1), ham(2), ham(3)])) + pack(b"a" * 4 * LIMIT) * 5000
    stream = io.BufferedReader(io.BytesIO(content))
    found = [each.skipped for each in read_stream(stream, name, LIMIT, False)]
    assert found == ["", "bomb"]
    assert stream.tell() < len(content) / 2


def test_blank_lines_count_for_the_time_that_they_take():
    assert read(bz2.compress(MBOX_START + b"\n" * LIMIT)) == ["bomb"]


def test_the_members_of_a_zip_share_what_it_may_unpack_to():
    content = zip_of({f"{n:02}.eml": b"a" * 2 * LIMIT for n in range(10)}, zipfile.ZIP_BZIP2)
    found = read(content, "a.zip")
    assert (found[0], found[-1]) == ("too-big", "bomb")


@pytest.mark.parametrize(("bits", "expected"), [(27, ham().strip()), (28, "bomb")])
def test_a_window_may_be_as_large_as_the_highest_level_makes_it(bits, expected):
    xz = bytearray(lzma.compress(ham(), preset=0))
    xz[16] = 2 * (bits - 12)
    xz[20:24] = struct.pack("<I", zlib.crc32(xz[12:20]))
    zst = bytearray(zstandard.ZstdCompressor(write_content_size=False).compress(ham()))
    zst[5] = (bits - 10) << 3
    zipped = bytearray(zip_of({"a": ham()}, zipfile.ZIP_LZMA))
    zipped[36:40] = struct.pack("<I", 1 << bits)
    assert read(xz) == read(zst) == read(zipped, "a.zip") == [expected]


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_is_checked_against_its_checksum(method):
    assert read(with_field(zip_of({"a": ham()}, method), 16, "<I", 0), "a.zip") == ["damaged"]


def test_zstd_in_a_zip_and_a_method_that_is_unknown():
    stored = zip_of({"a": zstandard.compress(ham())}, zipfile.ZIP_STORED)
    stored = with_field(stored, 16, "<I", zlib.crc32(ham()))
    assert read(with_field(stored, 10, "<H", 93), "a.zip") == [ham().strip()]
    assert read(with_field(stored, 10, "<H", 98), "a.zip") == ["damaged"]


def test_train_and_a_teaching_folder_refuse_a_bomb_and_learn_the_rest(site, scratch):
    folder = write_folder(scratch / "teach", [spam(1)])
    (folder / "bomb.bz2").write_bytes(bz2.compress(MBOX_START) + bz2.compress(b"a" * LIMIT) * 100)
    site.configure({"limits.message_bytes": LIMIT})
    output = site.run("train", "--spam", folder).stdout
    assert "learned 1 " in output
    assert "may be a bomb" in output
    site.start({"feedback.spam_folders": [folder]})
    eventually(lambda: site.metric("feedback_skipped_total", reason="bomb"))
