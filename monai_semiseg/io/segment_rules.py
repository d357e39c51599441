"""The syntax of ``--segments``, which selects and merges named segments."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from monai_semiseg.errors import UserError


@dataclass(frozen=True)
class SegmentRule:
    """The class ``name`` merges the segments that match ``members``, ignoring case; ``*`` is a wildcard."""

    name: str
    members: tuple[str, ...]

    def matches_segment(self, segment_name: str) -> bool:
        """Return whether ``segment_name`` matches one of ``members``, or the class's own name."""
        patterns = (self.name.replace("*", r"\*"), *self.members)
        return any(_matches_pattern(pattern, segment_name.strip()) for pattern in patterns)


def parse_segments(text: str | Sequence[str] | None) -> tuple[SegmentRule, ...] | None:
    """Parse ``--segments``, given once or several times.

    >>> parse_segments("liver, tumor=GTV1+GTV2")[1]
    SegmentRule(name='tumor', members=('GTV1', 'GTV2'))
    """
    if not text:
        return None
    option_text = text if isinstance(text, str) else ",".join(text)
    rules: list[SegmentRule] = []
    for entry in _split_unescaped(option_text, ","):
        name, *merged = _split_unescaped(entry, "=")
        members = _split_unescaped(merged[0], "+") if merged else [name]
        rule = SegmentRule(_unescape_name(name).replace(r"\*", "*"), tuple(map(_unescape_name, members)))
        if len(merged) > 1 or not all((rule.name, *rule.members)):
            raise UserError(
                f'--segments "{option_text}" has an empty name or an extra "=".\n'
                'Write it like --segments "liver,tumor=GTV1+GTV2".'
            )
        if any(rule.name.casefold() == earlier.name.casefold() for earlier in rules):
            raise UserError(f'--segments names "{rule.name}" twice.\nMerge segments as NAME=FIRST+SECOND.')
        rules.append(rule)
    return tuple(rules)


def format_segments_option(names: Sequence[str]) -> str:
    """Return a ``--segments`` option, quoted for a shell, that selects ``names`` in order."""
    distinct_names = {name.casefold(): name for name in names}.values()
    value = ",".join(re.sub(r"([,=+*])", r"\\\1", name) for name in distinct_names)
    needs_single_quotes = re.search(r'["$`!]|\\\\|\\$', value)
    return "--segments " + (shlex.quote(value) if needs_single_quotes else f'"{value}"')


def _matches_pattern(pattern: str, name: str) -> bool:
    literals = [part.replace(r"\*", "*") for part in _split_unescaped(pattern, "*")]
    return bool(re.fullmatch(".*".join(map(re.escape, literals)), name, re.IGNORECASE))


def _split_unescaped(text: str, separator: str) -> list[str]:
    return re.split(rf"(?<!\\){re.escape(separator)}", text)


def _unescape_name(text: str) -> str:
    return re.sub(r"\\([,=+])", r"\1", text).strip()
