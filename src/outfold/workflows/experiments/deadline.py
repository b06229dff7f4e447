"""Stopping work when its time is up."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(Exception):
    pass


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime after `seconds`. The work sees a Ctrl-C, which training and Ray already stop cleanly for."""
    if seconds <= 0:
        raise OutOfTime
    if math.isinf(seconds):
        yield
        return
    has_rung = False

    def ring(*_: object) -> None:
        nonlocal has_rung
        has_rung = True
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        if has_rung:
            raise OutOfTime from None
        raise
    finally:
        signal.signal(signal.SIGALRM, before)
