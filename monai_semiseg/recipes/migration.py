"""Migrations of stored recipes. Each one converts the content of one format version to the next."""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2

Content = dict[str, Any]


def _add_backbone(content: Content) -> Content:
    """Format 1 had no backbones: LR-GCF had its own network, and every other method used the V-Net."""
    return {"backbone": None if content.get("method") == "lrgcf" else "vnet"} | content


_MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _add_backbone}


def migrate_recipe(content: Content) -> Content:
    """Return ``content`` in the current format. A recipe without ``format_version`` has format 1."""
    stored_version = content.get("format_version", 1)
    if type(stored_version) is not int or not 1 <= stored_version <= FORMAT_VERSION:
        raise ValueError(
            f"format_version is {stored_version!r}, and this release reads versions 1 to {FORMAT_VERSION}"
        )
    for version in range(stored_version, FORMAT_VERSION):
        content = _MIGRATIONS[version](content)
    return content | {"format_version": FORMAT_VERSION}
