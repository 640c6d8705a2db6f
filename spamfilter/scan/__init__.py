"""The stages of a scan, and the record that goes down them."""
