"""From an extract to a score, and learning from labels. Pure: no file, socket or clock."""
