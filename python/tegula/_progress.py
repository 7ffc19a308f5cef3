"""The progress bar of both kinds of tuning."""

import sys


def show_progress(name: str, done: int, total: int, remark: str) -> None:
    """A terminal sees one line that changes, and a log only its first and last states."""
    width, is_terminal = 20, sys.stderr is not None and sys.stderr.isatty()
    if sys.stderr is None or not (is_terminal or done in (0, total)):
        return
    bar = ("#" * (width * done // total)).ljust(width, ".")
    start, end = ("\r\033[K", "\n" if done == total else "") if is_terminal else ("", "\n")
    line = f"tuning {name!r} [{bar}] {done}/{total} {remark}"
    print(start + line, end=end, file=sys.stderr, flush=True)
