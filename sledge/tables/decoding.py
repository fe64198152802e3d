"""Detection of a text file's encoding."""

import chardet

_DETECTED_BYTES = 2**23
"""The length of the prefix from which the encoding is detected, if that prefix has a non-ASCII byte."""
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{code_page}" for code_page in (850, 874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "mac-roman"),
)
"""What spreadsheets, R and pandas write. Rarer candidates outscore these on short files, and 7-bit ones such
as UTF-7 and ISO-2022 would reinterpret valid UTF-8."""


def detect_encoding(body: bytes | bytearray) -> str:
    """Return the name of the codec that decodes `body`. ASCII is reported as UTF-8, which extends it."""
    is_prefix_representative = body.isascii() or not body[: _DETECTED_BYTES // 2].isascii()
    max_bytes = _DETECTED_BYTES if is_prefix_representative else len(body)
    result = chardet.detect(body, max_bytes=max_bytes, include_encodings=_ENCODINGS)
    return "utf-8" if result["encoding"] in (None, "ascii") else str(result["encoding"])


def decode_text(body: bytes) -> str:
    """Decode `body` in its detected encoding, or raise `UnicodeError`."""
    return body.decode(detect_encoding(body))
