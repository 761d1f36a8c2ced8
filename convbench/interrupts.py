"""Holding Ctrl-C back from code that it would leave half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """A first Ctrl-C takes effect when the block ends. A second one does not wait, in case the block is stuck."""
    if threading.current_thread() is not threading.main_thread():  # which alone is interrupted
        yield
        return
    handler, pressed = signal.getsignal(signal.SIGINT), False

    def defer(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
