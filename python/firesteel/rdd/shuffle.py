"""What workers do with pairs before and after a shuffle: combine, route, group and join them."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from pyspark.resultiterable import ResultIterable

from firesteel.rdd import chunks, idioms
from firesteel.rdd.spilling import Pairs, Room, in_parts

Merge = Callable[[Any, Any], Any]
# Adds some elements to a table of keys.
Filler = Callable[[dict[Any, Any], Iterable[Any]], None]

# How much a worker holds of pairs that it only passes on.
_ROUTED_BYTES, _MOST_ROUTED_PAIRS = 16 << 20, 1 << 18
_ABSENT = object()


def portable_hash(x: Any) -> int:
    """A hash that is the same in every worker, which Python's is not for `None`."""
    if x is None:
        return 0
    if not isinstance(x, tuple):
        return hash(x)
    mixed = reduce(lambda bits, item: ((bits ^ portable_hash(item)) * 1000003) & sys.maxsize, x, 0x345678) ^ len(x)
    return -2 if mixed == -1 else int(mixed)


@dataclass(frozen=True)
class Partitioner:
    numPartitions: int
    partitionFunc: Callable[[Any], int]

    def __call__(self, key: Any) -> int:
        return self.partitionFunc(key) % self.numPartitions


def _route(partitioner: Partitioner, keys: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    """`keys` is read more than once."""
    count, place = partitioner.numPartitions, partitioner.partitionFunc
    if place is portable_hash and set(map(type, keys)) <= {int, str, float, bytes}:
        place = hash
    buckets: dict[int, list[Any]] = defaultdict(list)
    for code, key, value in zip(map(place, keys), keys, values, strict=True):
        buckets[code % count] += key, value
    for target, flat in buckets.items():
        yield from ((int(target), data) for data in chunks.dump_pairs(flat))


def route_pairs(partitioner: Partitioner, _index: int, pairs: Pairs) -> Iterator[tuple[int, bytes]]:
    remaining, size = iter(pairs), 256
    while held := list(islice(remaining, size)):
        routed = list(_route(partitioner, [key for key, _ in held], [value for _, value in held]))
        yield from routed
        size = max(1, min(size * 8, _MOST_ROUTED_PAIRS, size * _ROUTED_BYTES // sum(len(data) for _, data in routed)))


def route_combined(
    partitioner: Partitioner, limit: int, fill: Filler, _index: int, elements: Iterable[Any]
) -> Iterator[tuple[int, bytes]]:
    for table in combined(limit, fill, elements):
        yield from _route(partitioner, table, table.values())


def combined(limit: int, fill: Filler, elements: Iterable[Any]) -> Iterator[dict[Any, Any]]:
    """One table, or several that may share keys if one would not fit."""
    room = Room(limit)
    table: dict[Any, Any] = {}
    for run in room.runs(elements):
        fill(table, run)
        if room.is_full():
            yield table
            table.clear()
    yield table


def filler(create: Callable[[Any], Any] | None, merge: Merge) -> Filler:
    """With no `create`, a key's first value stands as it is."""
    return _add if create is None and idioms.adds(merge) else partial(_merge, create, merge)


def _merge(create: Callable[[Any], Any] | None, merge: Merge, table: dict[Any, Any], pairs: Pairs) -> None:
    get, absent = table.get, _ABSENT
    for key, value in pairs:
        known = get(key, absent)
        table[key] = merge(known, value) if known is not absent else value if create is None else create(value)


def _add(table: dict[Any, Any], pairs: Pairs) -> None:
    get, absent = table.get, _ABSENT
    for key, value in pairs:
        known = get(key, absent)
        table[key] = value if known is absent else known + value


def count_keys(table: Any, keys: Iterable[Any]) -> None:
    """`Counter` counts in C, and into a plain dictionary too."""
    Counter.update(table, iter(keys))


def note_keys(table: dict[Any, Any], keys: Iterable[Any]) -> None:
    table.update(dict.fromkeys(keys))


def note_first(table: dict[Any, Any], pairs: Pairs) -> None:
    note_keys(table, map(itemgetter(0), pairs))


def merged(fill: Filler, sides: list[Pairs]) -> Pairs:
    table: dict[Any, Any] = {}
    fill(table, sides[0])
    return table.items()


def within_memory(limit: int, merge: Callable[[list[Pairs]], Pairs], sides: list[Pairs]) -> Pairs:
    return chain.from_iterable(map(merge, in_parts(limit, sides)))


def _group(pairs: Pairs) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def group(sides: list[Pairs]) -> Pairs:
    groups = _group(sides[0])
    return zip(groups, map(ResultIterable, groups.values()), strict=True)


def cogroup(sides: list[Pairs]) -> Pairs:
    groups = list(map(_group, sides))
    return ((key, tuple(ResultIterable(side.get(key, [])) for side in groups)) for key in dict.fromkeys(chain(*groups)))


def join(keeps_left: bool, keeps_right: bool, sides: list[Pairs]) -> Pairs:
    left, right = map(_group, sides)
    unmatched = [None] if keeps_left else []
    matched = ((key, (a, b)) for key, values in left.items() for a in values for b in right.get(key, unmatched))
    rest = ((key, (None, b)) for key, values in right.items() if key not in left for b in values)
    return chain(matched, rest) if keeps_right else matched
