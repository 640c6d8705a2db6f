"""Faults that a person can mend. The commands print their text and exit with a sysexits code."""

import os


class Problem(Exception):
    """The text says what is wrong and, where it can, what to do."""

    exit_code = os.EX_SOFTWARE


class ConfigProblem(Problem):
    exit_code = os.EX_CONFIG


class InputProblem(Problem):
    """A file that the user named holds something other than it should."""

    exit_code = os.EX_DATAERR


class StateProblem(Problem):
    """The state cannot be used. Trying again will not help."""

    exit_code = os.EX_IOERR


class NewerFormat(StateProblem):
    """A later version wrote the state, so it is left untouched."""


class Unavailable(Problem):
    """Something is down, locked or full. Trying again later may help."""

    exit_code = os.EX_TEMPFAIL
