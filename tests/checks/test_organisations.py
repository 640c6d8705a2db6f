"""What one organisation has and does changes nothing for another."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamfilter.config import load
from spamfilter.config.organisations import Organisation
from spamfilter.config.settings import Site
from spamfilter.errors import ConfigProblem
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.sender import Authentication
from spamfilter.policy.direction import may_speak_for
from tests.support.mail import ham
from tests.support.office import Office

LEE, LAW = "lee@lawyers.example", Organisation("law", ("lawyers.example",), ("Lee Partner",))
NAMES = ("Jane Doe", "Omar Haddad", "Lee Partner")
DOMAINS = ("bakery.example", "bakerry.example", "supplier.example", "suppiier.example", "gmail.com")
ADDRESSES = st.sampled_from([f"{local}@{d}" for local in ("jane", "lee") for d in DOMAINS])
LETTERS = st.tuples(st.sampled_from(NAMES), ADDRESSES, st.booleans())


def letter(number, name, address, **parts):
    body = f"See the agenda at <a href='https://elsewhere.example/'>bakery.example</a> {number}"
    headers = "Content-Type: text/html\nIn-Reply-To: <ham.100@mail.example>\n"
    return ham(number, sender=f"{name} <{address}>", body=body, headers=headers, **parts)


def findings(office, letters, to=LEE):
    scans = (
        office.receive(letter(n, name, address), to, None if is_proven else Authentication())
        for n, (name, address, is_proven) in enumerate(letters, 900)
    )
    return [([each.name for each in s.cases[0].counted], s.cases[0].is_stranger) for s in scans]


@settings(max_examples=40)
@given(
    st.booleans(),
    st.sets(st.sampled_from(NAMES)),
    st.lists(st.tuples(st.sampled_from(["write", "keep", "rescue", "junk"]), LETTERS), max_size=8),
    st.lists(LETTERS, min_size=3, max_size=6),
)
def test_names_domains_and_mail_of_one_change_no_finding_for_another(named, people, deeds, letters):
    own = {"domains": ("bakery.example",), "people": tuple(sorted(people))}
    site, others = (Site(), (Organisation("b", **own),)) if named else (Site(**own), ())
    shared, baker = Office(site, organisations=(LAW, *others)), "lee@bakery.example"
    for number, (deed, (name, address, _)) in enumerate(deeds, 100):
        for _ in range(3):
            shared.day += 1
            if deed == "write":
                shared.send(ham(number, sender=f"{name} <{baker}>"), baker, address)
            else:
                getattr(shared, deed)(shared.receive(letter(number, name, address), baker))
    alone = Office(Site(LAW.domains, LAW.people))
    assert findings(shared, letters) == findings(alone, letters)


def test_each_organisation_has_what_a_site_of_its_own_would_have():
    letters = [("Omar Haddad", "omar@gmail.com", True), ("Sales", "lee@supplier.example", True)]
    letters += [("Sales", "lee@suppiier.example", True), ("Lee Partner", LEE, False)]
    results = []
    for office in (Office(Site(LAW.domains, LAW.people)), Office(Site(), organisations=(LAW,))):
        sent = ham(100, sender="Omar Haddad <omar@lawyers.example>")
        office.send(sent, "omar@lawyers.example", "lee@supplier.example")
        results.append(findings(office, letters))
    assert results[0] == results[1]
    names = {name for tests, _ in results[1] for name in tests}
    assert names >= {"BORROWED_NAME", "LOOK_ALIKE_DOMAIN", "FORGED_DOMAIN"}


def test_a_logins_mail_is_incoming_only_in_another_organisation():
    office = Office(Site(("bakery.example",)), organisations=(LAW,))
    baker, recipients = "jo@bakery.example", ("al@bakery.example", LEE, "pat@example.net")
    scan = office.send(ham(1, sender=f"Lee Partner <{baker}>"), baker, *recipients)
    assert [case.is_own for case in scan.cases] == [True, False, True]
    assert [each.action.name for each in scan.decisions] == ["DELIVER", "WARN", "DELIVER"]
    forged = office.send(ham(2, sender="boss@lawyers.example"), baker, LEE)
    assert "FORGED_DOMAIN" in forged.decision.test_names
    assert office.send(ham(3, sender="form@lawyers.example"), "www", LEE).cases[0].is_own


def test_a_login_gets_signatures_only_of_its_own_organisation():
    tables = [{"name": "law", "domains": ["Lawyers.example", "bücher.example"]}]
    config = load(None, {"site.domains": ["bakery.example"], "organisations": tables})
    domains = ("lawyers.example", "xn--bcher-kva.example", "bakery.example")
    allowed = [may_speak_for(domain, Envelope(login=LEE), config) for domain in domains]
    assert allowed == [True, True, False]


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ({"name": "LAW", "domains": ["b.example"]}, "the name is taken"),
        ({"domains": ["b.example"]}, "expected a name"),
        ({"name": "b"}, "at least one domain"),
        ({"name": "b", "domains": ["b.example, c.example"]}, "expected a domain"),
        ({"name": "b", "domains": ["Law.example"]}, "law.example belongs to 'b' already"),
        ({"name": "b", "domains": ["eu.law.example"]}, "eu.law.example belongs to 'law' already"),
        ({"name": "b", "domains": ["host.example"]}, "site.domains: host.example belongs to 'b'"),
    ],
)
def test_an_unclear_owner_is_refused(second, complaint):
    tables = [{"name": "law", "domains": ["law.example", "law.host.example"]}, second]
    with pytest.raises(ConfigProblem, match=re.escape(complaint)):
        load(None, {"site.domains": ["host.example"], "organisations": tables})
