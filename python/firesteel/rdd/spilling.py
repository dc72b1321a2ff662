"""Lets a worker group or sort more pairs than it can hold, through temporary files."""

from __future__ import annotations

import heapq
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any

from firesteel.rdd import chunks

Pairs = Iterable[tuple[Any, Any]]

_PARTS = 64
_MOST_PAIRS_UNCHECKED = 1 << 16
# A run grows only while it takes less than this share of the limit.
_RUN_SHARE = 16
_UNITS = {"k": 10, "m": 20, "g": 30, "t": 40}


def bytes_of(size: str) -> int:
    number = size.strip().lower().removesuffix("b")
    return int(number.rstrip("kmgt")) << _UNITS.get(number[-1], 20)


def _resident_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Room:
    """Tells when this process has grown by `limit` bytes, and how many elements to take before asking again."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, _resident_bytes()
        self._ceiling = self._used + limit
        # It starts small, since one element may be large.
        self._stride, self._is_calm = 64, True
        # Python reuses freed memory and seldom gives it back, so after the first time only a count tells what fits.
        self._taken, self._capacity = 0, sys.maxsize

    def runs(self, elements: Iterable[Any]) -> Iterator[Iterator[Any]]:
        """Each must be read to its end before the next."""
        remaining = iter(elements)
        for first in remaining:
            yield chain((first,), islice(remaining, self._stride))

    def is_full(self) -> bool:
        """Asked after each run. After a yes, the caller lets go of what it holds."""
        before, self._used = self._used, _resident_bytes()
        was_calm, self._is_calm = self._is_calm, self._used - before < self._limit // _RUN_SHARE
        if was_calm and self._used - before > self._limit // 2:
            # A lone leap is an earlier step's, which has loaded a broadcast value or built a table.
            self._ceiling += self._used - before
        self._taken += self._stride
        if self._used > self._ceiling:
            self._ceiling, self._capacity = self._used + self._limit // _RUN_SHARE, self._taken
        if self._taken >= self._capacity:
            self._taken, self._stride = 0, max(1, min(self._stride, self._capacity // _RUN_SHARE))
            return True
        if self._is_calm and self._capacity == sys.maxsize:
            self._stride = min(2 * self._stride, _MOST_PAIRS_UNCHECKED)
        return False

    def fills(self, elements: Iterable[Any]) -> Iterator[list[Any]]:
        """As many elements at a time as fit. Each list is emptied when the next is asked for."""
        held: list[Any] = []
        for run in self.runs(elements):
            held += run
            if self.is_full():
                yield held
                held.clear()
        if held:
            yield held


def _read(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield from pickle.load(file)


def in_parts(limit: int, sides: Sequence[Pairs]) -> Iterator[list[Pairs]]:
    """One part with all of each side's pairs if they fit in `limit` bytes, and else many whose keys do not overlap."""
    room, rests = Room(limit), list(map(iter, sides))
    held: list[list[Any]] = [[] for _ in sides]
    for own, run in ((own, run) for own, rest in zip(held, rests, strict=True) for run in room.runs(rest)):
        own += run
        if room.is_full():
            break
    else:
        yield list(held)
        return
    with ExitStack() as stack:
        files = [[stack.enter_context(tempfile.TemporaryFile()) for _ in range(_PARTS)] for _ in sides]
        for own, parts in zip(held, files, strict=True):
            _scatter(own, parts)
            own.clear()
        for rest, parts in zip(rests, files, strict=True):
            for pairs in room.fills(rest):
                _scatter(pairs, parts)
        for part_files in zip(*files, strict=True):
            yield list(map(_read, part_files))


def _scatter(pairs: Pairs, parts: Sequence[IO[bytes]]) -> None:
    buckets: list[list[Any]] = [[] for _ in parts]
    for pair in pairs:
        # Wrapped, the hash is unrelated to the one that chose this partition.
        buckets[hash((pair[0],)) % _PARTS].append(pair)
    for part, bucket in zip(parts, buckets, strict=True):
        part.writelines(chunks.dump_all(bucket))


def sort(limit: int, key: Callable[[Any], Any], descending: bool, elements: Iterable[Any]) -> Iterator[Any]:
    """As stable as `sorted`."""
    room, files = Room(limit), []
    held: list[Any] = []
    with ExitStack() as stack:
        for run in room.runs(elements):
            held += run
            if room.is_full():
                held.sort(key=key, reverse=descending)
                files.append(stack.enter_context(tempfile.TemporaryFile()))
                files[-1].writelines(chunks.dump_all(held))
                held.clear()
        held.sort(key=key, reverse=descending)
        yield from heapq.merge(*map(_read, files), held, key=key, reverse=descending) if files else held
