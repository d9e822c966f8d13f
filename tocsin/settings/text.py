"""Where the translations are."""

from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from tocsin.schemas.fields import locale_tag
from tocsin.settings.section import Section
from tocsin.text import Catalogues


class TextSettings(Section):
    """Translations."""

    catalogues: Path | None = None
    """The folder of the `LOCALE.json` files."""
    default_locale: Annotated[str, AfterValidator(locale_tag)] = "en"
    """The language for a person who has no `locale`, or for whom no catalogue has the text."""

    @cached_property
    def loaded(self) -> Catalogues:
        """Read at first use, so that a process which writes no text needs no folder."""
        return Catalogues(self.catalogues, self.default_locale)
