"""Tells the encoding of a file that a user has saved: a definition, or history."""

import re

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x1f]")  # One of these in a cell would make a short file look binary.


def text_encoding(data: bytes, most: int = 2**20) -> str | None:
    """Return UTF-8, UTF-16, UTF-32 or Windows-1252 as a codec's name, or None if the `most` first bytes are none."""
    import chardet

    found = chardet.detect(
        _CONTROLS.sub(b" ", data),
        max_bytes=most,
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )
    return found["encoding"]
