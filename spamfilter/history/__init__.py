"""A row for each scanned message, and what the postmaster does with the rows."""
