"""Text in the person's language. ICU is loaded only by those who need it."""

from tocsin.text.catalogues import Catalogues
from tocsin.text.cutting import cut

__all__ = ["Catalogues", "cut"]
