"""Lets a worker group more pairs than it can hold, by cutting them into parts whose keys do not overlap."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any

from firesteel.rdd import chunks

Pairs = Iterable[tuple[Any, Any]]

_PARTS = 64
_MOST_PAIRS_UNCHECKED = 1 << 16
_UNITS = {"k": 10, "m": 20, "g": 30, "t": 40}


def bytes_of(size: str) -> int:
    number = size.strip().lower().removesuffix("b")
    return int(number.rstrip("kmgt")) << _UNITS.get(number[-1], 20)


def _resident_bytes() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _runs(pairs: Pairs) -> Iterator[list[Any]]:
    """They start short, since one pair may be large."""
    remaining, size = iter(pairs), 64
    while run := list(islice(remaining, size)):
        yield run
        size = min(size * 2, _MOST_PAIRS_UNCHECKED)


def _read(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield from pickle.load(file)


def in_parts(limit: int, sides: Sequence[Pairs]) -> Iterator[list[Pairs]]:
    """One part with all of each side's pairs if they fit in `limit` bytes, and else many, through temporary files."""
    ceiling, runs = _resident_bytes() + limit, list(map(_runs, sides))
    held: list[list[list[Any]]] = [[] for _ in sides]
    for own, run in ((own, run) for own, side in zip(held, runs, strict=True) for run in side):
        own.append(run)
        if _resident_bytes() > ceiling:
            break
    else:
        yield [chain.from_iterable(own) for own in held]
        return
    with ExitStack() as stack:
        files = [[stack.enter_context(tempfile.TemporaryFile()) for _ in range(_PARTS)] for _ in sides]
        for own, rest, parts in zip(held, runs, files, strict=True):
            for run in chain((own.pop(0) for _ in range(len(own))), rest):
                buckets: list[list[Any]] = [[] for _ in parts]
                for pair in run:
                    # Wrapped, the hash is unrelated to the one that chose this partition.
                    buckets[hash((pair[0],)) % _PARTS].append(pair)
                for part, bucket in zip(parts, buckets, strict=True):
                    part.write(chunks.dump(bucket))
        for part_files in zip(*files, strict=True):
            yield list(map(_read, part_files))
