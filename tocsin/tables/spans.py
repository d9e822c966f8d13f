"""A thread's countable messages, as ranges of consecutive `seq`, which are called runs here.

The tuple is flat: `low, high, epoch` for each run, in rising order. The epoch is the one at which
the messages were written, which tells whether a person had access by then. If `seq` has no gaps and
access does not change, a thread of any length takes one run.
"""

# Past this the oldest runs are forgotten, so counts above 999 may be too low.
MAX_RUNS = 1100
_EXACT_COUNT = 999

Spans = tuple[int, ...]


def highest(spans: Spans) -> int:
    return spans[-2] if spans else 0


def added(old: Spans, seq: int, epoch: int) -> Spans:
    if old and old[-2] == seq - 1 and old[-1] == epoch:
        return (*old[:-2], seq, epoch)
    spans, end = list(old), len(old)
    while end and spans[end - 3] > seq:
        end -= 3
    if end and spans[end - 2] == seq - 1 and spans[end - 1] == epoch:
        spans[end - 2] = seq
    elif end and spans[end - 2] > seq:
        # Another message already has this seq. Split its run, so that the runs stay in order.
        high, before = spans[end - 2], spans[end - 1]
        spans[end - 2 : end] = seq, before, seq, seq, epoch, seq + 1, high, before
    elif end < len(spans) and spans[end] == seq + 1 and spans[end + 2] == epoch:
        spans[end] = seq
    else:
        spans[end:end] = seq, seq, epoch
    return tuple(spans[-3 * MAX_RUNS :])


def removed(spans: Spans, seq: int) -> Spans:
    start = _run_of(spans, seq)
    if start is None:
        return spans
    low, high, epoch = spans[start : start + 3]
    below = (low, seq - 1, epoch) if low < seq else ()
    above = (seq + 1, high, epoch) if seq < high else ()
    return (*spans[:start], *below, *above, *spans[start + 3 :])[-3 * MAX_RUNS :]


def shifted(spans: Spans, shift: int) -> Spans:
    return tuple(value - shift * (index % 3 == 2) for index, value in enumerate(spans))


def epoch_of(spans: Spans, seq: int) -> int | None:
    start = _run_of(spans, seq)
    return None if start is None else spans[start + 2]


def highest_below(spans: Spans, seq: int) -> int:
    for start in range(len(spans) - 3, -1, -3):
        if spans[start] < seq:
            return min(spans[start + 1], seq - 1)
    return 0


def count_above(spans: Spans, position: int) -> int:
    count = 0
    for start in range(len(spans) - 3, -1, -3):
        if spans[start + 1] <= position:
            break
        count += spans[start + 1] - max(spans[start] - 1, position)
    return count


def without_epochs(spans: Spans) -> list[list[int]]:
    """Return the lowest and highest `seq` of each run, newest first, while counts are exact.

    Adjacent runs are merged, because releases number epochs differently and so split runs at
    different indexes.
    """
    runs: list[list[int]] = []
    room = _EXACT_COUNT
    for start in range(len(spans) - 3, -1, -3):
        high = min(spans[start + 1], runs[-1][0] - 1) if runs else spans[start + 1]
        if (low := max(spans[start], high - room + 1)) <= high:
            room -= high - low + 1
            if runs and runs[-1][0] == high + 1:
                runs[-1][0] = low
            else:
                runs.append([low, high])
    return runs


def written_since(spans: Spans, since_epoch: int) -> list[list[int]]:
    """Return the part of `without_epochs` that was written at this epoch or later."""
    lowest = without_epochs(spans)[-1][0] if spans else 0
    runs = zip(spans[::3], spans[1::3], spans[2::3], strict=True)
    later = ((max(low, lowest), high, 0) for low, high, epoch in runs if epoch >= since_epoch)
    return without_epochs(tuple(value for run in later for value in run))


def any_above(spans: Spans, position: int, since_epoch: int) -> bool:
    end = len(spans)
    while end and spans[end - 2] > position:
        if spans[end - 1] >= since_epoch:
            return True
        end -= 3
    return False


def _run_of(spans: Spans, seq: int) -> int | None:
    for start in range(len(spans) - 3, -1, -3):
        if spans[start] <= seq:
            return start if seq <= spans[start + 1] else None
    return None
