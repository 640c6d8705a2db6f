"""What the site remembers of senders and users. Pure, like the classifier."""
