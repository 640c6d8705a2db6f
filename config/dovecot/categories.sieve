require ["fileinto", "mailbox"];

if header :is "X-Spam-Category" "Newsletters" {
  fileinto :create "Newsletters";
} elsif header :is "X-Spam-Category" "Receipts" {
  fileinto :create "Receipts";
}
