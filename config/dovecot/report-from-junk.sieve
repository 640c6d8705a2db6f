# The filter decides what the move means: one into a trash folder teaches nothing.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

if environment :matches "imap.user" "*" { set "user" "${1}"; }
if environment :matches "imap.mailbox" "*" { set "folder" "${1}"; }
pipe :copy "spamfilter-spool" ["COPY", "${user}", "${folder}", "junk", ";"];
