"""A message and its envelope: reading them within fixed budgets, and stamping the message."""
