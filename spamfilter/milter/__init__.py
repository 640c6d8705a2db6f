"""The milter listener."""
