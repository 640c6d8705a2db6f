require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables", "imap4flags"];

if environment :matches "imap.cause" "*" { set "cause" "${1}"; }
if environment :matches "imap.user" "*" { set "user" "${1}"; }
if environment :matches "imap.mailbox" "*" { set "folder" "${1}"; }
if environment :matches "imap.changedflags" "*" { set "changed" "${1}"; }

# The commonest events teach nothing, so they are not worth a process.
if anyof (
  string :is "${folder}" "Trash",
  allof (string :is "${cause}" "APPEND", not string :is "${folder}" "Junk"),
  allof (
    string :is "${cause}" "FLAG",
    not string :contains "${changed}" ["Junk", "\\Answered", "\\Flagged"]
  )
) { stop; }

if hasflag ["$Junk", "Junk"] { set "flags" "${flags} $Junk Junk"; }
if hasflag ["$NotJunk", "NotJunk", "$NonJunk", "NonJunk"] {
  set "flags" "${flags} $NotJunk NotJunk $NonJunk NonJunk";
}
if hasflag "\\Answered" { set "flags" "${flags} \\Answered"; }
if hasflag "\\Flagged" { set "flags" "${flags} \\Flagged"; }
pipe :copy "spamfilter-spool" ["${cause}", "${user}", "${folder}", "", "${changed};${flags}"];
