"""Mail that the filter writes: notices to the postmaster, and digests to users."""
