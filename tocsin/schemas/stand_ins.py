"""What takes the place of an erased person's ID, device or token in the Postgres log.

A stand-in is a hash, so that a refill can recognise the person in a base or a backup from before
the erasure. Changing one changes what users have stored.
"""

import re
from hashlib import blake2b

STAND_IN = re.compile(r"erased-[0-9a-f]{24}")
# This ending makes a token's stand-in a valid mail address too.
TOKEN_ENDING = "@erased.invalid"


def stand_in(name: str) -> str:
    return _hashed(name, b"name")


def token_stand_in(token: str) -> str:
    return _hashed(token, b"token") + TOKEN_ENDING


def _hashed(text: str, kind: bytes) -> str:
    return "erased-" + blake2b(text.encode(), digest_size=12, person=kind).hexdigest()
