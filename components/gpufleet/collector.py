"""Python's garbage collector, tuned for a short process that imports very large SDKs."""

import atexit
import gc


def collect_seldom() -> None:
    """For a process of our own. The collector would otherwise walk every SDK class over and over, and again at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
