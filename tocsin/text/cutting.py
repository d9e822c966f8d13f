"""Shortening a text without splitting what a reader sees as one character."""

from itertools import accumulate, takewhile


def cut(text: str, most: int) -> str:
    """The start of the text, in at most so many code points. Flags and joined emoji stay whole."""
    if len(text) <= most:
        return text
    from icu4py.breakers import CharacterBreaker

    # Whether a character ends at a place depends on just one code point after it.
    ends = accumulate(map(len, CharacterBreaker(text[: most + 1], "und")))
    return text[: max(takewhile(most.__ge__, ends), default=0)]
