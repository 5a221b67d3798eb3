"""Ends commands, and all that they started. Each command leads a session, which its descendants stay in.

Run as a program, this is the watchdog: it reads `+ID` and `-ID` lines, and when its input closes, because
its parent has died however it died, it kills the sessions still listed. It imports nothing of Attractor.
"""

import os
import signal
import sys
from contextlib import suppress


def members(sessions: set[int]) -> list[int]:
    """The processes in those sessions that are still running."""
    if sys.platform == "linux":
        listed = os.listdir("/proc")
    else:
        with os.popen("/bin/ps -A -o pid=") as listing:
            listed = listing.read().split()
    return [pid for name in listed if name.isdigit() and _is_running_in(pid := int(name), sessions)]


def with_offspring(sessions: set[int]) -> set[int]:
    """Those sessions, and any that children of their members have left to lead. Only Linux lists children."""
    found: set[int] = set()
    while sessions:
        found |= sessions
        sessions = {session for pid in members(sessions) for session in _sessions_of_children(pid)} - found
    return found


def _sessions_of_children(pid: int) -> set[int]:
    sessions: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                for child in children.read().split():
                    with suppress(OSError):
                        sessions.add(os.getsid(int(child)))
    return sessions


def _is_running_in(pid: int, sessions: set[int]) -> bool:
    try:
        if os.getsid(pid) not in sessions:
            return False
        if sys.platform != "linux":
            return True
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def send(sessions: set[int], number: int) -> bool:
    """Signal every member, and say whether any could be."""
    sent = False
    for pid in members(sessions):
        try:
            os.kill(pid, number)
            sent = True
        except OSError:
            continue
    return sent


def kill(sessions: set[int]) -> None:
    """A member may fork between the listing and the signal, so this goes round until none is left."""
    for _ in range(100):
        if not send(sessions, signal.SIGKILL):
            return


def watch() -> None:
    os.chdir("/")
    sessions: set[int] = set()
    for line in sys.stdin.buffer:
        (sessions.add if line.startswith(b"+") else sessions.discard)(int(line[1:]))
    if sessions:
        kill(with_offspring(sessions))


if __name__ == "__main__":
    watch()
