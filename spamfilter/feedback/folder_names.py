"""The usual names of special folders, in the languages and programs that people use."""

import unicodedata


def _names(text: str) -> frozenset[str]:
    return frozenset(folded(name) for name in text.split(","))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


JUNK = _names("""
    junk, spam, junk e-mail, junk email, junk mail, junk-e-mail, bulk mail, spamverdacht,
    unerwünscht, indésirables, courrier indésirable, pourriel, pourriels, correo no deseado,
    no deseado, posta indesiderata, indesiderata, lixo eletrônico, lixo eletrónico, ongewenst,
    ongewenste e-mail, skräppost, uønsket post, uønsket mail, søppelpost, roskaposti,
    wiadomości-śmieci, nevyžádaná pošta, levélszemét, gereksiz, önemsiz, спам,
    нежелательная почта, ανεπιθύμητα, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸, 스팸함, 정크 메일
""")
TRASH = _names("""
    trash, bin, deleted, deleted items, deleted messages, deleted mail, recycle bin, wastebasket,
    rubbish, expunged, papierkorb, gelöscht, gelöschte elemente, gelöschte objekte, corbeille,
    éléments supprimés, messages supprimés, papelera, elementos eliminados, eliminados, paperera,
    cestino, posta eliminata, elementi eliminati, lixeira, lixo, reciclagem, itens excluídos,
    itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg, papperskorgen,
    borttaget, borttagna objekt, papirkurv, slettet post, slettede elementer, roskakori, poistetut,
    kosz, elementy usunięte, koš, kôš, odstraněná pošta, kuka, lomtár, törölt elemek,
    coș de gunoi, elemente șterse, smeće, otpad, prügikast, šiukšlinė, miskaste, çöp, çöp kutusu,
    silinmiş öğeler, корзина, удаленные, удалённые, кошик, видалені, кошче, κάδος απορριμμάτων,
    διαγραμμένα, απορρίμματα, אשפה, פריטים שנמחקו, المهملات, سلة المهملات, العناصر المحذوفة,
    ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 废纸篓, 垃圾桶, 垃圾箱, 刪除的郵件,
    휴지통, 지운 편지함, ถังขยะ, thùng rác, sampah, skraldespand
""")
SENT = _names("""
    sent, sent items, sent messages, sent mail, gesendet, gesendete elemente, gesendete objekte,
    envoyés, éléments envoyés, enviados, elementos enviados, itens enviados, posta inviata, inviata,
    verzonden, verzonden items, skickat, sendt, wysłane, отправленные, 送信済み, 送信済みアイテム,
    已发送, 보낸 편지함
""")
UNSENT = _names("""
    drafts, draft, outbox, templates, notes, entwürfe, brouillons, borradores, rascunhos, bozze,
    concepten, utkast, черновики, 下書き, 草稿
""")
ARCHIVE = _names("""
    archive, archives, archiv, archivo, archivio, archief, arkiv, arkisto, arquivo, archiwum, arşiv,
    архив, アーカイブ, 归档, 封存, 보관함
""")
NOT_JUNK = frozenset(("not", "no", "non", "kein", "ham"))  # as a word beside a name of Junk
