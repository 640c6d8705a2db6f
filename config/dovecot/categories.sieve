require ["fileinto", "mailbox", "variables"];

# The prefix of Dovecot's inbox namespace. If it is not set here, the user's Junk folder shows it.
set "prefix" "";

if not exists "X-Spam-Category" { stop; }
if not mailboxexists "${prefix}Junk" {
  if mailboxexists "INBOX.Junk" { set "prefix" "INBOX."; }
  elsif mailboxexists "INBOX/Junk" { set "prefix" "INBOX/"; }
}

if header :is "X-Spam-Category" "Newsletters" {
  fileinto :create "${prefix}Newsletters";
} elsif header :is "X-Spam-Category" "Receipts" {
  fileinto :create "${prefix}Receipts";
}
