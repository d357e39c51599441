"""Patterns for the suffixes that file names add to a case name."""

import re
import unicodedata

LABEL_SUFFIX_PATTERN = re.compile(r"(^|[_\-. ])(seg|segmentation|mask|gt|label)s?$", re.IGNORECASE)
IMAGE_SUFFIX_PATTERN = re.compile(r"(^|[_\-. ])(image|img)$", re.IGNORECASE)
FIRST_CHANNEL_PATTERN = re.compile(r"_0000$")


def normalize_name(name: str) -> str:
    """Return ``name`` case-folded and in Unicode form NFC."""
    return unicodedata.normalize("NFC", name).casefold()
