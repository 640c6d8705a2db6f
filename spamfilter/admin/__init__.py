"""What the commands and the console's pages both do."""
