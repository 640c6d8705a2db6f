"""Runs a command as the user nobody: `unshare --mount python as_nobody.py COMMAND...`.

Python or this checkout may lie under a directory that only root can enter. In this private mount
namespace, such a directory is replaced by one that holds just them.
"""

import os
import subprocess
import sys
from pathlib import Path

needed = sorted(
    {Path(p).resolve() for p in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
)
handles = {path: os.open(path, os.O_PATH) for path in needed}
for path, handle in handles.items():
    closed = [p for p in (*reversed(path.parents),) if p.exists() and not p.stat().st_mode & 0o001]
    if closed:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed[0]], check=True)
    if not path.exists():
        path.mkdir(parents=True)
        source = f"/proc/{os.getpid()}/fd/{handle}"
        subprocess.run(["mount", "--no-canonicalize", "--bind", source, path], check=True)
os.chdir("/")
os.setgroups([])
os.setgid(65534)
os.setuid(65534)
os.execv(sys.argv[1], sys.argv[1:])
