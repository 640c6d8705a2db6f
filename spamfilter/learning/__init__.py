"""What a report teaches, and how much. Pure: the ledger stores the reports and the model."""
