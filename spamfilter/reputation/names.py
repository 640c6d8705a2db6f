"""Finds a person's name in a display name, whatever stands around it."""

from collections.abc import Iterator

from spamfilter.classifier.words import WORDS, plain

MOST_WORDS = 16  # of a display name; a mail program shows fewer
_LONGEST_NAME = 4  # words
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
        """
    )
    .translate(WORDS)
    .decode()
    .split()
)


def name_words(name: str) -> list[str]:
    """In lower case, without accents, and with look-alike letters undisguised."""
    words = (word.strip("'") for word in plain(name).translate(WORDS).decode().split())
    return list(filter(None, words))[:MOST_WORDS]


def folded_name(words: list[str]) -> str:
    """The same for "Doe, Jane" and "JANE DOE"."""
    return " ".join(sorted(words))


def without_initials(words: list[str]) -> list[str]:
    return [word for word in words if len(word) > 1 or not word.isascii()]


def is_role(words: list[str]) -> bool:
    kept = without_initials(words)
    return bool(kept) and _ROLE_WORDS.issuperset(kept)


def names_within(words: list[str]) -> Iterator[list[str]]:
    """The whole, and each part that may be a name beside a title, a middle name or a company."""
    yield words
    kept = without_initials(words)
    for start in range(len(kept) - 1):
        for end in range(start + 2, min(start + _LONGEST_NAME, len(kept)) + 1):
            if (run := kept[start:end]) != words:
                yield run
        if start + 2 < len(kept):
            yield [kept[start], kept[start + 2]]
