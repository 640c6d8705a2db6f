"""How much DNS and cryptography a message may cause.

Every check has its own share of a message's queries, so no check can use up another's.
"""

# The resolver
CACHE_BYTES = 4 * 1024 * 1024  # in one worker; about 10,000 answers
CACHE_SECONDS = 3600  # whatever the TTL, so that a revoked key or a delisting shows within an hour
OPEN_QUERIES = 10_000  # in one worker, each with a socket; past it, further mail is deferred
PREFERRED_SECONDS = 60  # for which a fallback server that answered is asked first
RESEND_SECONDS = 1.0  # doubled each time; the first retransmission timeout of TCP (RFC 6298)
RESOLVER_SECONDS = 5  # until resolv.conf is read again, or the resolver's name is looked up again
ANSWER_BYTES = 16 * 1024  # several times the TXT records of a domain with many services
ANSWER_RECORDS = 50  # in all sections; 13 name servers with glue are 39
TEXT_RECORDS = 200  # replaces that for TXT other than keys: many services share SPF's name
CACHED_POLICIES = 500  # parsed SPF records in one worker, and as many of DMARC
CACHED_POLICY_CHARACTERS = 1024  # of one; the RFC of SPF advises 450

# SPF, for one message
SPF_QUERIES = 50  # ten terms (RFC 7208, section 4.6.4), four of them "mx" with ten hosts each
SPF_BYTES = 16 * 1024  # of all records; the RFC advises 450 for each of at most 11
SPF_MACROS = 30  # in all records; each can grow to hundreds of characters
SPF_TERM_CHARACTERS = 300  # a mechanism and the longest domain name

# DKIM and ARC. With these, the worst header costs less than 100 ms.
SIGNATURES = 5  # checked, those of the From domain first; one query each
SIGNATURES_READ = 50  # from the top, to find those
ARC_SETS = 8  # a longer chain does not validate; one query each, and one more
HEADER_BYTES = 128 * 1024  # as mail.budgets; no signature in a longer header counts
HEADER_FIELDS = 1000  # likewise; Postfix takes 50 Received fields for a mail loop
SIGNATURE_BYTES = 8 * 1024  # of one signature field; a 4096-bit key needs 700
TAGS = 30  # in one signature field or key record; RFC 6376 defines 14
SIGNED_NAMES = 200  # in h=; signers that oversign every field name about 60
SIGNED_BYTES = 192 * 1024  # of covered fields, over all signatures; four of 1,000 addresses in To
KEY_BYTES = 2048  # of a key record; a 4096-bit key needs 750
CACHED_KEYS = 1000  # parsed ones, in one worker; about 2 KiB each
RSA_BITS = range(1024, 4096 + 1)  # RFC 8301, section 3.2
RSA_EXPONENTS = range(3, 2**17)  # keys use 65537, and the time to verify grows with its length
BODY_BLOCK_BYTES = 64 * 1024  # hashed between two turns of the event loop

# Lists
LINK_DOMAINS = 20  # asked of each link list; SpamAssassin's uridnsbl_max_domains
LIST_TEST_SECONDS = 600  # between two checks of a list's test entries
