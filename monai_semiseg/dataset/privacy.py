"""Pseudonyms, and detection of the patient identifiers of DICOM headers in text."""

import hmac
import os
import re
import secrets
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import typer
from filelock import FileLock

from monai_semiseg.errors import UserError
from monai_semiseg.files import write_atomically
from monai_semiseg.io.name_patterns import normalize_name

KEY_VARIABLE = "SEMISEG_KEY_FILE"
_KEY_BYTES = 32
_MIN_IDENTIFIER_LENGTH = 3
_MIN_SUBSTRING_LENGTH = 6


class Pseudonyms:
    """A keyed hash of patient ids. The key stays with the user, so a dataset alone cannot confirm a guess."""

    def __call__(self, identifier: str) -> str:
        return "patient-" + hmac.new(self._key, identifier.strip().encode(), "sha256").hexdigest()[:12]

    def ensure_pseudonym(self, identifier: str) -> str:
        """Return the pseudonym of ``identifier``, or ``identifier`` itself if it is a pseudonym."""
        return identifier if is_pseudonym(identifier) else self(identifier)

    @cached_property
    def _key(self) -> bytes:
        path = Path(os.environ.get(KEY_VARIABLE) or Path(typer.get_app_dir("monai-semiseg"), "pseudonym.key"))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    with write_atomically(path) as temporary_path:
                        temporary_path.touch(mode=0o600)
                        temporary_path.write_text(secrets.token_hex(_KEY_BYTES))
        key = path.read_bytes().strip()
        if len(key) < _KEY_BYTES:
            raise UserError(
                f"{path} is too short to be a pseudonym key. Restore it, or delete it for a new one."
            )
        return key


def is_pseudonym(name: str) -> bool:
    return bool(re.fullmatch(r"patient-[0-9a-f]{12}", name))


def holds_identifier(text: str, identifiers: Iterable[str]) -> bool:
    """Return whether ``text`` contains one of ``identifiers``, ignoring case and punctuation."""
    words = _split_words(text)
    for identifier in identifiers:
        whole = "".join(_split_words(identifier))
        if len(whole) >= _MIN_SUBSTRING_LENGTH and whole in "".join(words):
            return True
        parts = ["".join(_split_words(part)) for part in re.split(r"[\^= ]", identifier)]
        if any(
            len(part) >= _MIN_IDENTIFIER_LENGTH and _contains_word_sequence(words, part) for part in parts
        ):
            return True
    return False


def _split_words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)))


def _contains_word_sequence(words: list[str], part: str) -> bool:
    ends = range(len(words) + 1)
    return any("".join(words[start:stop]) == part for start in ends for stop in ends[start:])
