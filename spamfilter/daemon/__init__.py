"""The processes of `spamfilter serve` and their wiring."""
