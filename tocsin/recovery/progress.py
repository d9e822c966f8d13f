"""What a long command tells whoever runs it."""


class Progress:
    """Reports nothing. The command line has a subclass that prints."""

    def note(self, message: str) -> None:
        """A step has begun, or something needs the operator's attention."""

    def advance(self, what: str, done: int, total: int) -> None:
        """A long step has come this far."""
