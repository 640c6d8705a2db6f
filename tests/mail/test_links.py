from urllib.parse import quote

import pytest

from spamfilter.classifier.tokens import link_tokens
from spamfilter.classifier.words import plain
from spamfilter.mail import budgets
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.links import split_url
from tests.support.mail import extract_of


def linking(*urls, shown="here"):
    anchors = "".join(f'<a href="{url}">{shown}</a>' for url in urls)
    return extract_of(f"Content-Type: text/html; charset=utf-8\n\n{anchors}".encode())


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTP://Prize.Example.:8080/x", "prize.example"),
        ("http://bank.example:x@a@prize.example/", "prize.example"),
        ("http://prize.example\\@bank.example/", "prize.example"),
        ("http://prize.example#@bank.example/", "prize.example"),
        (" ht\ttp:\\\\pri\nze.example", "prize.example"),
        ("https:prize.example", "prize.example"),
        ("//prize.example/", "prize.example"),
        ("http://%70rize。example/", "prize.example"),
        ("http://Bücher.example/", "xn--bcher-kva.example"),
        ("http://XN--BCHER-KVA.example/", "xn--bcher-kva.example"),
        *(
            (f"http://{n}/", "10.1.2.3")
            for n in ("167838211", "0xA010203", "012.1.2.3", "10.1.515")
        ),
        ("http://[2001:DB8:0::1]:80/", "[2001:db8::1]"),
        ("mailto:a@Prize.example?subject=x", "prize.example"),
        *((url, "") for url in ("page.html", "#top", "javascript:a", "http://", "http://a b/")),
    ],
)
def test_a_host_is_read_as_a_browser_reads_it(url, host):
    assert split_url(url)[1] == host


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("www.impots.gouv.fr", "impots.gouv.fr"),
        ("a.b.prize.example", "prize.example"),
        ("www.someone.github.io", "someone.github.io"),
        ("www.shop.xn--55qx5d.cn", "shop.xn--55qx5d.cn"),
        *((host, host) for host in ("10.1.2.3", "[::1]", "co.uk", "localhost", "")),
    ],
)
def test_registered_domains(host, domain):
    assert registered_domain(host) == domain


@pytest.mark.parametrize(
    "path",
    [
        "/url?a=b&q=https://prize.example/x&c=d",
        "/?u=HTTPS%3a%2f%2fprize.example",
        "/?u=%68%74%74%70%3A%2F%2Fprize.example&v=1",
        "/?u=" + quote("https://go.example/?v=" + quote("http://prize.example/", ""), ""),
        "/?to=//prize.example/",
        "/L0/https:%2F%2Fprize.example%2F/1",
        "/#https://prize.example",
        f"/?filler={'a' * 1000}&u=https://prize.example",
    ],
)
def test_the_target_of_a_redirector_counts(path):
    found = linking(f"https://go.example{path}")
    assert found.link_hosts == ["go.example", "prize.example"]
    assert "prize.example" in link_tokens(found).hosts


def test_a_link_inside_a_link_does_not_vouch_for_the_text_shown():
    found = linking("https://prize.example/?u=https://bank.example", shown="bank.example")
    assert link_tokens(found).traits == ["shown host differs"]


@pytest.mark.parametrize(
    "urls",
    [
        [f"http://bank.example{'a' * 5000}@prize.example/"],
        [f"http://{'bank.' * 1000}prize.example/"],
        [f"http://pri{chr(0xAD) * 9000}ze.example/"],
        [f"http://{'%77' * 60}.{'%77' * 60}.prize.example/"],
    ],
)
def test_padding_does_not_push_the_host_out_of_a_link(urls):
    assert link_tokens(linking(*urls)).domains == {"prize.example"}


def test_many_links_to_one_host_do_not_push_another_out():
    filler = [f"http://bank.example/{n}" for n in range(2 * budgets.LINKS)]
    text = " ".join([*filler, "HTTP://prize.example,", "http://[::1]/", *filler])
    found = extract_of(f"Subject: x\n\n{text}".encode())
    assert found.link_hosts == ["bank.example", "prize.example", "[::1]"]
    assert len(found.links) == budgets.LINKS


@pytest.mark.parametrize(
    ("word", "seen"),
    [
        ("ΙNVOІCE", "INVOICE"),
        ("banк", "bank"),
        ("ꓑay", "Pay"),
        ("привет", "привет"),
        ("сор", "сор"),
    ],
)
def test_look_alike_letters_are_replaced_only_in_latin_words(word, seen):
    assert plain(word).decode() == seen
