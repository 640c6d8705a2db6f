"""SPF, DKIM, ARC, DMARC, block lists and signing. Its libraries are large, so import it late."""
