require ["vnd.dovecot.pipe", "copy", "imapsieve", "vnd.dovecot.imapsieve", "environment", "variables",
  "imap4flags"];

if environment :matches "imap.cause" "*" { set "cause" "${1}"; }
if environment :matches "imap.user" "*" { set "user" "${1}"; }
if environment :matches "imap.mailbox" "*" { set "folder" "${1}"; }
if environment :matches "imap.changedflags" "*" { set "changed" "${1}"; }
if environment :is "vnd.dovecot.mailbox-from" ["Junk", "INBOX.Junk", "INBOX/Junk"] {
  if string :is "${cause}" "COPY" { set "origin" "junk"; }
}

# Events that can teach nothing are not worth a process.
if not anyof (
  string :is "${folder}" ["Junk", "INBOX.Junk", "INBOX/Junk"],
  string :is "${origin}" "junk",
  allof (string :is "${cause}" "APPEND", string :matches "${folder}" ["Sent*", "INBOX?Sent*"]),
  allof (string :is "${cause}" "COPY", not string :matches "${folder}" ["Trash", "INBOX?Trash"]),
  string :contains "${changed}" ["Junk", "\\Answered", "\\Flagged"],
  # Of mail that the filter has seen: a client's move by APPEND, reading, and deleting after that.
  allof (exists "X-Spam-Stamp", anyof (string :is "${cause}" "APPEND", hasflag "\\Seen"))
) { stop; }

if hasflag ["$Junk", "Junk"] { set "flags" "${flags} $Junk Junk"; }
if hasflag ["$NotJunk", "NotJunk", "$NonJunk", "NonJunk"] {
  set "flags" "${flags} $NotJunk NotJunk $NonJunk NonJunk";
}
if hasflag "\\Answered" { set "flags" "${flags} \\Answered"; }
if hasflag "\\Flagged" { set "flags" "${flags} \\Flagged"; }
if hasflag "\\Seen" { set "flags" "${flags} \\Seen"; }
if hasflag "\\Deleted" { set "flags" "${flags} \\Deleted"; }
pipe :copy "spamfilter-spool" ["${cause}", "${user}", "${folder}", "${origin}", "${changed};${flags}"];
