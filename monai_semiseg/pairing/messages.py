"""Lists of bounded length for pairing messages."""

from collections.abc import Callable, Sequence

from monai_semiseg.io import MaskSource, ScanSource

MAX_LISTED = 5


def format_paths(sources: Sequence[ScanSource | MaskSource]) -> str:
    """List the paths of the first ``MAX_LISTED`` sources, and count the others."""
    listed = ", ".join(str(source.paths[0]) for source in sources[:MAX_LISTED])
    return f"{listed} and {len(sources) - MAX_LISTED} more" if len(sources) > MAX_LISTED else listed


def format_errors[T](items: Sequence[T], format_error: Callable[[T], str], summary: str) -> list[str]:
    """Return a message for each of the first ``MAX_LISTED`` items, then ``"N more <summary>."``."""
    messages = [format_error(item) for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        messages.append(f"{len(items) - MAX_LISTED} more {summary}.")
    return messages
