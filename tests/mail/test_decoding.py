import pytest

from spamfilter.mail.message import Message, parameters
from spamfilter.mail.sender import read_sender
from tests.support.mail import extract_of


def read(text):
    return extract_of(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    ("encoding", "body", "text"),
    [
        ("base64", "aGVsbG8gd29ybGQ=", "hello world"),
        ("BASE64 (a comment)", "aGVs!bG8g\nd29y*bGQ", "hello world"),
        ("base64", "aGVsbG8=\nIHdvcmxk", "hello world"),
        ("base64", "aGVsbG8gd", "hello"),
        ("quoted-printable", "hel=\nlo=20w=C3=B6rld", "hello wörld"),
        ("quoted-printable", "50=% off =ZZ", "50=% off =ZZ"),
        ("x-unknown", "as it is", "as it is"),
    ],
)
def test_transfer_encodings_are_read_even_if_damaged(encoding, body, text):
    assert read(f"Content-Transfer-Encoding: {encoding}\n\n{body}").text == text


@pytest.mark.parametrize(
    ("charset", "data", "text"),
    [
        ("iso-8859-1", b"caf\xe9", "café"),
        ('"KOI8-R"', "привет".encode("koi8-r"), "привет"),
        ("cp932", "当選のお知らせ".encode("cp932"), "当選のお知らせ"),
        ("cp949", "당첨을 축하합니다".encode("cp949"), "당첨을 축하합니다"),
        ("cp936", "恭喜您中奖了".encode("gbk"), "恭喜您中奖了"),
        ('""', "Вы выиграли приз".encode("cp1251"), "Вы выиграли приз"),
        ("us-ascii", "café".encode(), "café"),
        ("iso-8859-1", "Ваш приз".encode(), "Ваш приз"),
        ("iso-8859-1", "Ваш приз ждет вас".encode("koi8-r"), "Ваш приз ждет вас"),
        ("iso-8859-1", b"\xa3 100", "£ 100"),
        ("utf-8", "Ваш приз".encode() + b"\xff", "Ваш приз\ufffd"),
        ("utf-8", "prize".encode("utf-16"), "prize"),
        ("koi8-r (a comment)", "да".encode("koi8-r"), "да"),
        ("iso-2022-kr", b"plain words", "plain words"),
        ("cp037", b"plain words", "plain words"),
        ('""', b"<meta charset=hz-gb-2312> words", "<meta charset=hz-gb-2312> words"),
        ("gb2312", "镕".encode("gbk"), "镕"),
        ("iso-2022-jp", "日本".encode("iso-2022-jp"), "日本"),
        *(
            (name, "café".encode(), "café")
            for name in ("idna", "undefined", "x\0y", "nonsense", "é")
        ),
    ],
)
def test_charsets(charset, data, text):
    assert read(f"Content-Type: text/plain; charset={charset}\n\n".encode() + data).text == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("=?utf-8?q?caf=C3=A9_cr=C3=A8me?= x", "café crème x"),
        ("=?UTF-8?B?ww==?=\n =?utf-8?b?qQ==?=", "é"),
        ("=?iso-8859-1*fr?Q?=E9?=", "é"),
        ("=?utf-8?q?never closed", "=?utf-8?q?never closed"),
    ],
)
def test_encoded_words(value, text):
    assert read(f"Subject: {value}\n\n").headers == [("subject", text)]


@pytest.mark.parametrize("charset", ["", "; charset=koi8-r", "; charset=utf-8"])
@pytest.mark.parametrize("codec", ["koi8-r", "utf-8"])
def test_raw_header_fields_are_decoded(charset, codec):
    header = f"Subject: Ваш приз ждет вас\nContent-Type: text/plain{charset}\n\n"
    assert read(header.encode(codec)).headers[0] == ("subject", "Ваш приз ждет вас")


def test_the_values_that_identities_hash_are_not_decoded():
    assert Message(b"Subject: \xf0\xd2\xc9\r\n\r\n").header.values == {"subject": "\ufffd" * 3}


@pytest.mark.parametrize("name", ["received", "authentication-results"])
def test_what_servers_write_is_not_decoded(name):
    found = read(f"{name}: =?utf-8?q?=3B?= ".encode() + b"\xe9\nTo: a\n\n")
    assert found.headers[0] == (name, "=?utf-8?q?=3B?= \ufffd")


@pytest.mark.parametrize(
    ("author", "address"),
    [
        ("=?utf-8?q?Zo=C3=AB?= <zoe@evil.example>", "zoe@evil.example"),
        ("x@evil.example =?utf-8?q?=3Cboss=40bank.example=3E?=", "x@evil.example"),
        ("<x@evil.example> =?utf-8?q?=3Cboss=40bank.example=3E?=", "x@evil.example"),
        ("=?utf-8?q?=3Cboss=40bank.example=3E?=", ""),
        ("=?utf-8?q?boss=40bank.example?=", ""),
        ("<=?utf-8?q?boss=40bank.example?=>", "=?utf-8?q?boss=40bank.example?="),
        (f"=?utf-8?q?=3Cboss=40bank.example=3E?= {'a ' * 600}<x@evil.example>", "x@evil.example"),
    ],
)
def test_an_encoded_word_cannot_pose_as_the_address(author, address):
    results = "Authentication-Results: mx; dkim=pass header.d=bank.example"
    sender = read_sender(read(f"{results}\nFrom: {author}\n\n").headers, ["mx"])
    assert (sender.address, sender.is_authenticated) == (address, False)


def test_parameters_are_joined_and_unquoted():
    value = 'x; A="b;\\"c"; other="; a=d"; name*0*=utf-8\'\'%C3%A9; name*1=".exe"'
    assert parameters(value, ("a", "name")) == {"a": 'b;"c', "name": "é.exe"}


@pytest.mark.parametrize(
    "content_type",
    [
        "multipart/mixed; boundary=b (c)",
        "(a) multipart (b) / mixed; (c) boundary (d) = (e) b",
        'multipart/mixed (a (; boundary=x) \\) "); boundary=b',
        'multipart/mixed; a="(; boundary=x"; boundary=b; c=")"',
        "multipart/mixed" + "".join(f";\n a{n}=c" for n in range(5000)) + "; boundary=b",
        "multipart/mixed" + ";\n a=c" * 14_000 + "; boundary=b\n" + "X-A: b\n" * 20_000 + "To: a",
    ],
    ids=range(6),
)
def test_comments_and_long_parameter_lists_hide_no_boundary(content_type):
    part = "Content-Transfer-Encoding: (not 7bit) base64\n\naGVsbG8="
    assert read(f"Content-Type: {content_type}\n\n--b\n{part}\n--b--\n").text.endswith("hello")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("format=flowed; delsp=yes", "> lottery win -- me"),
        ("format=flowed", "> lott > ery > win -- me"),
        ("delsp=yes", "> lott > ery > win -- me"),
    ],
)
def test_flowed_lines_are_joined(options, text):
    body = "> lott \n> ery  \n> win\n-- \nme"
    assert read(f"Content-Type: text/plain; {options}\n\n{body}").text == text
