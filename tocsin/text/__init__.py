"""Text in the person's language. ICU is imported only when it is first needed."""

from tocsin.text.catalogues import Catalogues
from tocsin.text.cutting import cut

__all__ = ["Catalogues", "cut"]
