"""The limit on open files and sockets: raising it, and noticing when it is reached."""

import errno
import os
import sys
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic

from tocsin.schemas.errors import Trouble

if sys.platform != "win32":
    import resource

# Several limits are tried, because macOS reports no hard limit but enforces one that depends on its
# version.
_LIMITS_TO_TRY = (1 << 20, 1 << 16, 10_240)
_SPARE = 8
# A shortage is remembered this long. The failure closes sockets and stores, so descriptors may be
# free again by the time that it is reported.
_REMEMBERED_SECONDS = 30
_EXHAUSTED = (errno.EMFILE, errno.ENFILE)

_ran_out_at = -inf


def limit() -> int:
    if sys.platform == "win32":
        return _LIMITS_TO_TRY[0]
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _LIMITS_TO_TRY[0] if soft == resource.RLIM_INFINITY else soft


def raise_limit() -> None:
    """Raise the soft limit, which is often 1,024, as far as the hard limit allows."""
    if sys.platform == "win32":
        return
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in _LIMITS_TO_TRY:
        possible = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if possible > limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (possible, hard))


def shortage(error: BaseException | None = None) -> Trouble | None:
    """Report whether this process has recently run out of file descriptors.

    It checks `error`, and tries to open a few files.
    """
    global _ran_out_at
    if _is_exhausted(error) or not _has_spare():
        _ran_out_at = monotonic()
    if monotonic() - _ran_out_at > _REMEMBERED_SECONDS:
        return None
    return Trouble(
        "open_files",
        f"too many open files: process {os.getpid()} may have {limit():,}",
        "raise its hard limit (ulimit -Hn, or LimitNOFILE), or spread the load over more processes",
    )


def explain(error: BaseException | None = None) -> str | None:
    """The shortage and its remedy in one line, if there is one."""
    trouble = shortage(error)
    return None if trouble is None else f"{trouble.message}: {trouble.remedy}"


def _is_exhausted(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _EXHAUSTED


def _has_spare() -> bool:
    with ExitStack() as opened:
        try:
            for _ in range(_SPARE):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return not _is_exhausted(error)
    return True
