"""Compares the words that we take as shown with those that headless Chromium paints.

Usage: python -m benchmarks.rendering INDEX...

Chromium lays out each HTML part in a window of our size, with scripts off. Every image is answered
with one plain colour. The page is photographed as it is, and again with words made transparent. A
word is visible if that changes pixels inside its layout box, and the box is high enough to read.
Words whose boxes overlap are made transparent in separate photographs. Pieces of text that touch
on one line are one word. Alternative text is taken out for both sides, since images do load.
"""

import argparse
import base64
import email
import io
import json
import os
import re
import subprocess
import unicodedata
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import print_table, read_index, sandbox
from spamfilter.mail.html import read_html
from spamfilter.mail.html.values import HEIGHT, WIDTH

TARGET = 0.98
LEAST_CHANGE = 16  # of 255, in any channel of any pixel
LEAST_HEIGHT = 5  # in pixels, of a word's box
LARGEST_PHOTOGRAPH = (3000, 30_000)
PAGE = "http://message.invalid/"

# Gives each run of non-spaces with its boxes, and a group in which no boxes overlap.
FIND_PIECES = """(() => {
  const walker = document.createTreeWalker(document, NodeFilter.SHOW_TEXT), found = [];
  const overlap = (a, b) =>
    a[0] < b[2] - 1 && b[0] < a[2] - 1 && a[1] < b[3] - 1 && b[1] < a[3] - 1;
  const groups = globalThis.groups = [];
  while (walker.nextNode())
    for (const match of walker.currentNode.data.matchAll(/\\S+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      const boxes = [...range.getClientRects()].filter(box => box.width && box.height)
        .map(box => [box.left, box.top, box.right, box.bottom]);
      if (!boxes.length) continue;
      let group = groups.findIndex(g => !g.boxes.some(a => boxes.some(b => overlap(a, b))));
      if (group < 0) group = groups.push({boxes: [], ranges: []}) - 1;
      groups[group].boxes.push(...boxes);
      groups[group].ranges.push(range);
      found.push([match[0].toWellFormed(), boxes, group]);
    }
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("::highlight(erased) {color: transparent; fill: transparent}");
  document.adoptedStyleSheets = [sheet];
  return found;
})()"""
ERASE = "CSS.highlights.set('erased', new Highlight(...groups[%d].ranges)), 0"


class Chromium:
    """One tab, driven through the DevTools protocol over a pipe."""

    def __init__(self, profile):
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", "chromium",
             "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars",
             "--disable-dev-shm-usage", "--remote-debugging-pipe", f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
            env={"PATH": os.environ["PATH"], "HOME": str(profile)},
        )  # fmt: skip
        self.ids, self.session, self.unread = count(1), {}, b""
        self.source, self.frame, self.is_loaded = None, None, False
        picture = io.BytesIO()
        Image.new("RGB", (100, 50), (40, 150, 130)).save(picture, "PNG")
        self.picture = picture.getvalue()
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Fetch.enable")
        self.call("Emulation.setScriptExecutionDisabled", value=True)
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=WIDTH, height=HEIGHT, deviceScaleFactor=1, mobile=False,
        )  # fmt: skip

    def send(self, method, **params):
        message = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        return message["id"]

    def receive(self):
        while b"\0" not in self.unread:
            data = self.process.stdout.read1(1 << 20)
            assert data, "Chromium has ended"
            self.unread += data
        data, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(data)
        if message.get("method") == "Fetch.requestPaused":
            self.answer(message["params"])
        self.is_loaded |= message.get("method") == "Page.frameStoppedLoading" and (
            message["params"]["frameId"] == self.frame
        )
        return message

    def answer(self, request):
        status, kind, body = 204, "text/plain", b""  # so a refresh leaves the page as it is
        if request["resourceType"] == "Image":
            status, kind, body = 200, "image/png", self.picture
        elif self.source is not None:
            status, kind, body = 200, "text/html; charset=utf-8", self.source.encode()
            self.source, self.frame, self.is_loaded = None, request["frameId"], False
        self.send(
            "Fetch.fulfillRequest", requestId=request["requestId"], responseCode=status,
            responseHeaders=[{"name": "Content-Type", "value": kind}],
            body=base64.b64encode(body).decode(),
        )  # fmt: skip

    def call(self, method, **params):
        sent = self.send(method, **params)
        while (message := self.receive()).get("id") != sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def photograph(self, width, height):
        data = self.call(
            "Page.captureScreenshot", optimizeForSpeed=True, captureBeyondViewport=True,
            clip={"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
        )["data"]  # fmt: skip
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"))

    def visible_text(self, source):
        self.source = source
        self.call("Page.navigate", url=PAGE)
        while not self.is_loaded:
            self.receive()
        pieces = [
            (text, [box for box in boxes if box[3] - box[1] >= LEAST_HEIGHT], group)
            for text, boxes, group in self.evaluate(FIND_PIECES)
        ]
        corners = [box[2:] for _, boxes, _ in pieces for box in boxes]
        size = np.clip(np.max([*corners, (1, 1)], axis=0), 1, LARGEST_PHOTOGRAPH)
        size = np.ceil(size).astype(int).tolist()
        before, painted = self.photograph(*size), set()
        for erased in sorted({group for _, boxes, group in pieces if boxes}):
            self.evaluate(ERASE % erased)
            after = self.photograph(*size)
            for place, (_, boxes, group) in enumerate(pieces):
                if group == erased and any(has_changed(before, after, box) for box in boxes):
                    painted.add(place)
        return joined([pieces[place][:2] for place in sorted(painted)])


def has_changed(before, after, box):
    left, top, right, bottom = (max(0, round(edge)) for edge in box)
    change = before[top:bottom, left:right].astype(int) - after[top:bottom, left:right]
    return np.abs(change).max(initial=0) >= LEAST_CHANGE


def joined(pieces):
    text, last = [], None
    for piece, boxes in pieces:
        left, top, _, bottom = boxes[0]
        touches = last and abs(left - last[2]) < 1 and top < last[3] and last[1] < bottom
        text.append(piece if touches else f" {piece}")
        last = boxes[-1]
    return "".join(text)


def words(text):
    letters = "".join(c for c in text if unicodedata.category(c) not in ("Cf", "Mn"))
    return Counter(re.findall(r"\w+", letters.lower()))


def html_parts(path):
    for part in email.message_from_bytes(path.read_bytes()).walk():
        if part.get_content_type() == "text/html":
            data = part.get_payload(decode=True)
            try:
                source = data.decode(part.get_content_charset("utf-8"), "replace")
            except LookupError:
                source = data.decode("latin-1")
            yield re.sub(r"(?i)\balt(?=\s*=)", "data-alt", source)


def compare(browser, index):
    painted = read = common = parts = agreeing = 0
    for _, path in read_index(index):
        for source in html_parts(path):
            theirs, ours = words(browser.visible_text(source)), words(read_html(source).text)
            both = (theirs & ours).total()
            painted, read, common = painted + theirs.total(), read + ours.total(), common + both
            parts += 1
            if both >= TARGET * max(theirs.total(), ours.total()):
                agreeing += 1
            else:
                missed, extra = [*theirs - ours][:8], [*ours - theirs][:8]
                print(
                    f"{path}: of {theirs.total()} words, missed {missed}, extra {extra}", flush=True
                )
    return index.parent.name, parts, agreeing, painted, common / painted, common / read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", metavar="INDEX", type=Path, nargs="+")
    indexes = parser.parse_args().indexes
    with sandbox() as scratch:
        browser = Chromium(scratch)
        rows = [compare(browser, index) for index in indexes]
    print_table(
        ("corpus", "parts", "parts that agree", "painted words", "painted, and read by us",
         "read by us, and painted"),
        [(*row[:4], f"{row[4]:.2%}", f"{row[5]:.2%}") for row in rows],
    )  # fmt: skip
    assert all(min(row[4:]) >= TARGET for row in rows)


if __name__ == "__main__":
    main()
