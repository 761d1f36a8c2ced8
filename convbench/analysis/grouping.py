"""Sorting items into groups. `itertools.groupby` would need keys that can be ordered, and lose the first-seen order."""

from collections.abc import Callable, Hashable, Iterable


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups, and the items in each, are in first-seen order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
