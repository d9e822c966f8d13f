"""Which catalogues a person can read, by CLDR's likely subtags and language distances."""

from collections.abc import Collection

# The largest CLDR distance between two names of one written language, such as `no` and `nb`.
_SAME_LANGUAGE = 1


def best_first(wanted: str, available: Collection[str]) -> list[str]:
    """The available tags of the wanted language and script, best first. Tags are in lower case."""
    ranks = {tag: rank for tag in available if (rank := _rank(wanted, tag)) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def _rank(wanted: str, tag: str) -> tuple[bool, int, int] | None:
    from langcodes import Language

    if tag == wanted:
        return False, -1, 0
    try:
        own, other = Language.get(wanted), Language.get(tag)
    except ValueError:
        return None
    full = own.maximize(), other.maximize()
    if full[0].script != full[1].script:
        return None
    # Compare only the languages, by giving both the same script and country.
    if full[0].distance(full[0].update_dict({"language": full[1].language})) > _SAME_LANGUAGE:
        return None
    # A catalogue for the whole language comes before one for another country.
    is_foreign = (other.territory or "").isalpha() and other.territory != full[0].territory
    return is_foreign, own.distance(other), len(tag)
