"""The places that reports come from."""

from collections.abc import Callable
from functools import partial

from spamfilter.config import Config
from spamfilter.feedback.sources.base import MailboxSource, Source
from spamfilter.feedback.sources.spool import Spool
from spamfilter.feedback.sources.teaching_folders import TeachingFolders

NewSource = Callable[[], Source]


def mailbox_sources(config: Config) -> list[Callable[[], MailboxSource]]:
    # Imported here: IMAPClient takes memory that a site without these sources need not spend.
    sources: list[Callable[[], MailboxSource]] = []
    if config.feedback.maildirs:
        from spamfilter.feedback.sources.maildirs import Maildirs

        sources.append(partial(Maildirs, config))
    if config.feedback.imap:
        from spamfilter.feedback.sources.imap import Imap

        sources += [partial(Imap, config, account) for account in config.feedback.imap]
    return sources


def all_sources(config: Config) -> list[NewSource]:
    sources: list[NewSource] = [*mailbox_sources(config)]
    if TeachingFolders(config).patterns:
        sources.append(partial(TeachingFolders, config))
    if config.feedback.spool:
        sources.append(partial(Spool, config))
    return sources
