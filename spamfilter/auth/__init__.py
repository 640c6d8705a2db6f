"""All that asks the DNS. Import it only if `dns.resolver` is set: its libraries are large."""
