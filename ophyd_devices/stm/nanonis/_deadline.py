"""One deadline over many socket calls."""

import time


def remaining_s(deadline_s: float) -> float:
    """Return a socket's time-out, given a deadline on `time.monotonic()`. 0 would mean non-blocking."""
    if (left_s := deadline_s - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return left_s
