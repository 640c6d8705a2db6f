"""The helper process, which opens files within limits. `helper` has the protocol.

It imports little, since a scan waits for its start, and it is forked for each document.
"""

import ctypes
import json
import os
import resource
import signal
import sys
from typing import Any, NoReturn

from spamfilter.mail import budgets
from spamfilter.mail.attachments import openers
from spamfilter.mail.attachments.walk import Piece, Walk

_LIMITS = {
    resource.RLIMIT_AS: budgets.HELPER_MEMORY_BYTES,
    # Without this one, py7zr reads /proc/meminfo, which the systemd unit hides.
    resource.RLIMIT_DATA: budgets.HELPER_MEMORY_BYTES,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_FSIZE: 0,
}
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def main() -> None:
    for kind, limit in _LIMITS.items():
        resource.setrlimit(kind, (limit, limit))
    for number in (signal.SIGPROF, signal.SIGCHLD):  # whoever started us may have ignored them
        signal.signal(number, signal.SIG_DFL)
    while line := sys.stdin.buffer.readline():
        seconds, request = json.loads(line)
        content = b"".join(iter(_read_block, b""))
        openers.prepare(request["ways"], request["reads_qr_codes"])
        if not (child := os.fork()):
            _walk_and_exit(request, content, seconds)
        del content
        _, status, usage = os.wait4(child, 0)
        seconds_left = seconds - usage.ru_utime - usage.ru_stime
        if os.waitstatus_to_exitcode(status) == -signal.SIGPROF:
            seconds_left = 0.0
        _send({"seconds_left": seconds_left, "has_failed": status != 0})


def _walk_and_exit(request: dict[str, Any], content: bytes, seconds: float) -> NoReturn:
    try:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        # The timer counts CPU time, and its signal ends the process even inside native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        Walk(_send, request["reads_qr_codes"]).open(request["name"], request["ways"], content)
        os._exit(0)
    finally:  # the parsers raise errors of every kind on a damaged file
        os._exit(1)


def _read_block() -> bytes:
    return sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))


def _send(piece: Piece) -> None:
    sys.stdout.buffer.write(json.dumps(piece, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
