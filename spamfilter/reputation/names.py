"""Finds a person's name in a display name, whatever stands around it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from spamfilter.classifier.words import WORDS, plain
from spamfilter.mail.decoding import without_invisible
from spamfilter.mail.domains import canonical
from spamfilter.mail.sender import split_mailbox

MOST_WORDS = 16  # of a display name; a mail program shows fewer
_LONGEST_NAME = 4  # words
_LEAST_JOINED = 7  # letters; "Li Na" without its space is another name
_TITLES = frozenset(["dr", "prof", "mr", "mrs", "ms", "sir", "jr", "sr", "phd", "ceo", "cfo"])
# These are written against the name, with no space.
_ATTACHED_TITLES = re.compile(
    "代表取締役|取締役|社長|会長|部長|様|董事[长長]|[总總][经經]理|[总總]裁|先生|女士"
    "|대표이사|대표|사장|회장|님"
)
_BACKWARDS = re.compile('\u202e([^\u202c<"]*)')  # text that is shown from right to left
_AFTER_THE_NAME = re.compile(r"[,|(\[/]| [-–—@] ")
_UMLAUTS = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "ø": "oe", "å": "aa", "æ": "ae"}
)
_MISREAD = str.maketrans("01iасеёорху", "ollaceeopxy")
# A name made only of these is a job or a department, which every organisation has. Accents are
# left out, as `plain` drops them.
_ROLE_WORDS = frozenset(
    plain(
        """
        the and of our your do not no reply noreply account accounts accounting admin administration
        administrator admissions affairs alert alerts benefits billing booking bookings business
        care careers center centre client clients collections communications community compliance
        contact control credit customer customers data delivery department dept desk development
        engineering enquiries events experience facilities finance financial front general group
        help helpdesk hiring hr human info information inquiries invoice invoices invoicing it legal
        logistics mail main management manager marketing media member members membership network
        news newsletter notification notifications office online operations order orders partner
        payable payables payment payments payroll people press privacy procurement product project
        protection public purchasing quality receivable reception recruiting recruitment relations
        reservations resources returns sales security service services shipping shop store success
        support system systems talent acquisition team tech technical training web webmaster
        ap ar hello jobs ops postmaster
        abteilung buchhaltung dienst einkauf kunden kundendienst kundenservice personal rechnung
        technischer vertrieb verwaltung zentrale ihr
        achats accueil comptabilite commercial equipe facturation fournisseurs humaines ressources
        technique de des du la le les l'equipe
        administracion al atencion cliente clientes compras contabilidad cuentas departamento equipo
        facturacion humanos pagar por recursos servicio soporte tecnico ventas del el
        amministrazione assistenza clienti risorse servizio supporto ufficio umane vendite acquisti
        ao apoio atendimento contas financeiro suporte vendas
        administratie afdeling klanten klantenservice verkoop biuro dzial klienta obsluga obslugi
        отдел продаж служба поддержки поддержка техническая бухгалтерия кадров
        客户服务 客服中心 技术支持 财务部 人事部 销售部
        経理部 総務部 営業部 カスタマーサポート センター
        고객센터 고객지원 고객 지원 센터 인사팀 영업팀
        """
    )
    .translate(WORDS)
    .decode()
    .split()
)


def name_words(name: str) -> list[str]:
    """As a reader sees them: in lower case, without accents or symbols, and undisguised."""
    if not name.isascii():
        name = without_invisible(_BACKWARDS.sub(lambda text: text[1][::-1], name))
        name = " ".join(map(_plain_word, _ATTACHED_TITLES.sub(" ", name).split()))
    words = (word.strip("'") for word in name.encode().translate(WORDS).decode().split())
    return [word for word in words if any(map(str.isalnum, word))][:MOST_WORDS]


def spelled_out(text: str) -> str:
    """As a domain or an address has it: Müller is mueller."""
    return text.lower().translate(_UMLAUTS)


def _plain_word(word: str) -> str:
    """Like `plain`, but keeps a word whole in scripts that have no spaces.

    `plain` splits such a word into characters, and a name would then match any longer name that
    begins with it.
    """
    runs = groupby(plain(word).decode().split(), _is_lone_letter)
    return " ".join(("" if are_letters else " ").join(run) for are_letters, run in runs)


def _is_lone_letter(piece: str) -> bool:
    return len(piece) == 1 and unicodedata.category(piece) in ("Lo", "Lm", "Mn", "Mc")


def _pieces(words: Iterable[str]) -> list[str]:
    return plain(" ".join(words)).decode().split()


def folded_name(words: Iterable[str]) -> str:
    """The same for "Doe, Jane" and "JANE DOE", and for "山田 太郎" and "山田太郎"."""
    return " ".join(sorted(_pieces(words)))


def _without_initials(words: list[str]) -> list[str]:
    return [word for word in words if len(word) > 1 or _is_lone_letter(word)]


def is_role(words: list[str]) -> bool:
    kept = _pieces(_without_initials(words))
    return bool(kept) and _ROLE_WORDS.issuperset(kept)


def is_personal(words: list[str]) -> bool:
    """Whether the words can be a person's full name, and are not a job or a department.

    A single word such as "Kim" is not enough, except in scripts that write a full name as one word.
    """
    is_full = len(words) > 1 or any(len(word) > 1 and _is_lone_letter(word[0]) for word in words)
    return is_full and not is_role(words)


def bare_name(name: str) -> list[str]:
    """The words of a name that its owner wrote, without initials, titles, a job or a company."""
    start = _bare_words(_AFTER_THE_NAME.split(name)[0])
    return start if is_personal(start) else _bare_words(name)


def _bare_words(name: str) -> list[str]:
    return [word for word in _without_initials(name_words(name)) if word not in _TITLES]


def names_within(words: list[str]) -> Iterator[list[str]]:
    """The whole, and each part that may be a name beside a title, a middle name or a company."""
    yield words
    kept = _without_initials(words)
    for start in range(len(kept)):
        for end in range(start + 1, min(start + _LONGEST_NAME, len(kept)) + 1):
            if (run := kept[start:end]) != words:
                yield run
        if start + 2 < len(kept):
            yield [kept[start], kept[start + 2]]


class People:
    """The protected names of `site.people`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.addresses: set[str] = set()  # that these people use outside
        self._names: set[str] = set()
        self._near_names: set[str] = set()
        for name, address in map(split_mailbox, entries):
            self.addresses.update([canonical(address)] if address else [])
            for words in filter(None, map(bare_name, (name, spelled_out(name)))):
                self._add(words)

    def _add(self, words: list[str]) -> None:
        first, last = words[0], words[-1]
        for form in (words, [first, last]) if len(words) > 2 else (words,):
            self._names.add(_misread(folded_name(form)))
        is_alphabet = not _is_lone_letter(first[0])
        near = ["".join(words), "".join(reversed(words))]
        if is_alphabet and len(near[0]) < _LEAST_JOINED:
            near = []
        if is_alphabet and len(words) > 1:
            near += [f"{first[0]} {last}", f"{first} {last[0]}"]
        self._near_names.update(map(_misread, near))

    def are_named(self, words: list[str]) -> bool:
        return not self._names.isdisjoint(map(_misread, map(folded_name, names_within(words))))

    def resemble(self, words: list[str]) -> bool:
        """Whether the words hold a protected name with an initial, or with different spacing.

        This is weaker than `are_named`, since other people's names may match too.
        """
        forms = [*map("".join, names_within(words)), *map(" ".join, pairwise(words))]
        return not self._near_names.isdisjoint(map(_misread, forms))


def _misread(name: str) -> str:
    return " ".join(sorted(name.replace("rn", "m").translate(_MISREAD).split()))
