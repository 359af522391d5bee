"""Show users' and models' text on a terminal safely."""

import re

from rich.text import Text

# Control codes other than tab and newline, bidirectional overrides, and surrogates (which cannot be encoded).
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> Text:
    """`text` as it is: never read as markup, and with its control characters spelled out."""
    return Text(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text))
