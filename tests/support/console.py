"""A plain HTTP client for the console, which sends just what it is told to."""

import html
import http.client
import re
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Console:
    def __init__(self, site, tls=None, source=None):
        self._site, self._tls, self._source = site, tls, source
        self.port = int(site.settings["console.listen"].rpartition(":")[2])
        self.headers = {}

    def link(self):
        return self._site.run("console").stdout.strip()

    def sign_in(self):
        link = urlsplit(self.link())
        self.headers["Host"] = link.netloc
        self.cookie = self.get(f"{link.path}?{link.query}").headers["Set-Cookie"]
        self.headers["Cookie"] = self.cookie.partition(";")[0]
        self.token = re.search(r'name="token" value="(\w+)"', self.get("/try").text)[1]
        return self

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, headers=None, **fields):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        body = urlencode({"token": self.token} | fields)
        return self.request("POST", path, body, form | (headers or {}))

    def submit(self, path, **fields):
        """The page to which the form leads."""
        return self.get(self.post(path, **fields).headers["Location"])

    def request(self, method, path, body=None, headers=None):
        options = {"timeout": 60, "source_address": self._source and (self._source, 0)}
        if self._tls:
            client = http.client.HTTPSConnection(
                "127.0.0.1", self.port, context=self._tls, **options
            )
        else:
            client = http.client.HTTPConnection("127.0.0.1", self.port, **options)
        client.request(method, path, body, self.headers | (headers or {}))
        with client.getresponse() as response:
            return Reply(response.status, response.headers, response.read().decode())


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", reply.text)).split())


def link(reply, name):
    found = re.search(rf'href="([^"]*)">{name}<', reply.text)
    return found and html.unescape(found[1])


def hidden(reply):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.text))
