"""Where reports come from, and what the actions of users mean."""
