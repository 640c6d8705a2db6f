"""Measuring the filter on labelled mail, with the code that the daemon runs."""
