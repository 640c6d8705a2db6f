require ["fileinto", "mailbox", "variables"];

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
