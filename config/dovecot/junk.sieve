require ["fileinto", "ihave", "mailbox", "variables"];

# The prefix of Dovecot's inbox namespace. If it is not set here, the user's Junk folder shows it.
set "prefix" "";

if header :is "X-Spam-Flag" "YES" {
  if not mailboxexists "${prefix}Junk" {
    if mailboxexists "INBOX.Junk" { set "prefix" "INBOX."; }
    elsif mailboxexists "INBOX/Junk" { set "prefix" "INBOX/"; }
  }
  fileinto :create "${prefix}Junk";
  stop;
}

# The tag breaks DKIM signatures, so it is added only here, to mail that stays in this mailbox.
# An answer in a thread already has it.
if allof (exists "X-Spam-Warning", ihave ["editheader", "regex"]) {
  set "subject" "";
  if header :matches "Subject" "*" { set "subject" "${1}"; }
  if not string :regex "${subject}" "^.{0,50}[[]Caution]" {
    deleteheader "Subject";
    addheader :last "Subject" "[Caution] ${subject}";
  }
}
