"""The text of a file that someone has written by hand, in whatever editor."""

import codecs
import io
from typing import BinaryIO, TextIO


def as_text(raw: BinaryIO, errors: str = "strict") -> TextIO:
    """With any line ends, in UTF-8 or, after its mark, in UTF-16, which is what PowerShell's `>` writes."""
    buffered = io.BufferedReader(raw)  # type: ignore[type-var]
    utf16 = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(buffered, "utf-16" if utf16 else "utf-8-sig", errors)
