"""Keeps the garbage collector off the imported modules while an engine starts, and only then.

Each full collection would take most of a second, and copy every page that it touches. To leave them frozen
would spare a running engine pauses that a plain one has.
"""

import gc
import signal

THAW_SIGNAL = signal.SIGURG  # processes that do not expect it ignore it


def freeze() -> None:
    gc.collect()
    gc.freeze()


def thaw_on_signal() -> None:
    """Unless the engine has frozen this process's heap itself by then."""
    real_freeze = gc.freeze
    is_frozen_by_engine = False

    def freeze_for_good() -> None:
        nonlocal is_frozen_by_engine
        is_frozen_by_engine = True
        real_freeze()

    def thaw(*_: object) -> None:
        signal.signal(THAW_SIGNAL, signal.SIG_DFL)
        gc.freeze = real_freeze
        if not is_frozen_by_engine:
            gc.unfreeze()
            gc.collect()  # or the collector, which thinks the heap small, would do so in a measured round

    gc.freeze = freeze_for_good
    signal.signal(THAW_SIGNAL, thaw)
