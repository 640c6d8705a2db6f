"""What is kept on disk: the ledger, which is the truth, and the model, its cache."""
