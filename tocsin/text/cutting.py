"""Shortening a text without splitting what a reader sees as one character."""

from itertools import accumulate, takewhile


def cut(text: str, most: int) -> str:
    """The start of the text, in at most `most` code points. Flags and joined emoji stay whole."""
    if len(text) <= most:
        return text
    from icu4py.breakers import CharacterBreaker

    # One extra code point is enough to tell whether a character ends at the limit.
    ends = accumulate(map(len, CharacterBreaker(text[: most + 1], "und")))
    return text[: max(takewhile(most.__ge__, ends), default=0)]
