"""Reads a message within fixed budgets, and marks it. Only PDF and TNEF files need a process."""
