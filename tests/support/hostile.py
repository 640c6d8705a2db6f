"""Messages that make common parsers crash, hang or run out of memory."""

MEGABYTE = 1 << 20
_HTML = "Content-Type: text/html\n\n"


def _nested(depth):
    opening = (f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(depth))
    return "".join(opening) + "\ntext\n"


def _subject(text):
    return f"Subject: {text}\n\ntext\n"


SHAPES = {
    "1,000 deep": lambda: _nested(1000),
    "15,000 deep": lambda: _nested(15_000),
    "50,000 deep": lambda: _nested(50_000),
    "10,000 parts": lambda: "Content-Type: multipart/mixed; boundary=b\n\n" + "--b\n\ntext\n" * 10_000,
    "50,000 attached messages": lambda: "Content-Type: message/rfc822\n\n" * 50_000,
    "1 MB subject": lambda: _subject("a " * (MEGABYTE // 2)),
    "1 MB of encoded words": lambda: _subject("=?utf-8?q?a?= " * (MEGABYTE // 14)),
    "96 KB of unclosed encoded words": lambda: _subject("=?a?q?" * 16_000),
    "1 MB of semicolons in a parameter": lambda: f'Content-Type: text/plain; a="{";" * MEGABYTE}"\n\n',
    "a 48 KB line": lambda: _subject("x") + "a" * 48_677 + "\n",
    "4 MB of empty lines": lambda: _subject("x") + "\n" * (2 * MEGABYTE),
    "4 MB of dots": lambda: _subject("x") + ".\n" * (4 * MEGABYTE // 3),
    "100,000 forged headers": lambda: "X-Spam-Flag: NO\n" * 100_000 + _subject("x"),
    "charsets that raise": lambda: "Content-Type: text/plain; charset=idna\nSubject: =?undefined?q?a?=\n\nxn--\n",
    "50,000 nested divs": lambda: _HTML + "<div>" * 50_000,
    "1 MB of nesting": lambda: _HTML + "<b>" * (MEGABYTE // 3),
    "50,000 attributes": lambda: _HTML + "<p " + " ".join(f"a{n}=1" for n in range(50_000)) + ">",
    "unclosed formatting, then paragraphs": lambda: _HTML + "".join(f"<b a={n}>" for n in range(2000)) + "<p>x" * 4000,
    "30 KB of unclosed tags": lambda: _HTML + "<a " * 10_000,
    "unmatched end tags": lambda: _HTML + "<i>" * 20_000 + "</b>" * 25_000,
    "unclosed comments and styles": lambda: _HTML + "<!--<style " * 50_000,
    "distinct hidden links": lambda: _HTML + "".join(f"<a hidden href={n}>" for n in range(50_000)),
    "a 5,000-digit reference": lambda: _HTML + f"&#{'1' * 5000};",
    "spaces after href": lambda: _HTML + "".join(f"<a href={' ' * (4000 + n)}>" for n in range(100)),
    "combining marks": lambda: _subject("x") + "".join(chr(0x36F - n * n % 101) for n in range(20_000)),
    "expanding characters": lambda: _subject("x") + "\ufdfa" * 100_000,
    "long dotted names": lambda: _HTML + "".join(f"<a href=h{n}>{'a.' * 99}1</a>" for n in range(2000)),
}  # fmt: skip
