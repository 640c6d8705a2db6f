"""Gmail shows a message in the folder of each of its labels, and again in All Mail.

A move between folders is what teaches, so a message counts only in the folders that it would be in
on another server. All Mail is then the archive.
"""

from imapclient import imap_utf7

from spamfilter.feedback.folders import Folder, FolderRoles, Role

CAPABILITY = "X-GM-EXT-1"
ALL_MAIL = "\\all"


def is_shown(roles: FolderRoles, folder: Folder, is_all_mail: bool, labels: set[str]) -> bool:
    own_labels = [label for label in labels if not label.startswith("\\")]
    if folder.role in (Role.SENT, Role.JUNK):
        return True
    if not labels.isdisjoint(("\\Sent", "\\Draft")):
        return False
    if is_all_mail:
        return not own_labels and "\\Inbox" not in labels
    has_category = any(roles.of(imap_utf7.decode(name.encode())).category for name in own_labels)
    return not (folder.role is Role.INBOX and has_category)
