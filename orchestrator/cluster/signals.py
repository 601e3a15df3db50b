"""Makes a scheduler's stop, or a closed terminal, end a sweep as Ctrl-C does."""

import os
import signal
import stat
import sys


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _on_hangup)


def _on_hangup(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell may send another
    # Writing to a terminal that has gone fails, which would cut the clean-up short.
    for stream in (sys.stdout, sys.stderr):
        if stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise KeyboardInterrupt
