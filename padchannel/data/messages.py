"""Pieces of error messages."""

from collections.abc import Sequence


def some(names: Sequence[object], limit: int = 5) -> str:
    """The first few of many names."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def reason(error: Exception) -> str:
    """What went wrong, for a sentence that already names the file."""
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")
