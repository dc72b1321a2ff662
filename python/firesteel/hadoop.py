"""Stand-ins for Hadoop's `Configuration`, `Path` and `FileSystem`. The engine makes the calls, in any store."""

from __future__ import annotations

import io
import json
import posixpath
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

_EXTENSION = "firesteel/file_system"


def _context() -> Any:
    from firesteel.context import SparkContext

    return SparkContext.getOrCreate()


class Configuration(dict[str, str]):
    """One of a script's own, which has no effect."""

    def set(self, key: str, value: object) -> None:
        self[key] = str(value).lower() if isinstance(value, bool) else str(value)

    def setInt(self, key: str, value: object) -> None:
        self.set(key, value)

    setLong = setBoolean = setInt


class SharedConfiguration(Configuration):
    """A context's, whose settings all of its sessions get."""

    def __init__(self, settings: dict[str, str], sessions: Any) -> None:
        prefix = "spark.hadoop."
        super().__init__({key.removeprefix(prefix): it for key, it in settings.items() if key.startswith(prefix)})
        self._sessions = sessions
        self.changed: dict[str, str] = {}

    def set(self, key: str, value: object) -> None:
        super().set(key, value)
        self.changed[f"spark.hadoop.{key}"] = self[key]
        for session in list(self._sessions):
            session.conf.set(f"spark.hadoop.{key}", self[key])


class Path:
    """Also stands for `java.net.URI`."""

    def __init__(self, *parts: object) -> None:
        self._text = posixpath.join(*map(str, parts))

    @classmethod
    def create(cls, text: str) -> Path:
        return cls(text)

    def toString(self) -> str:
        return self._text

    __str__ = toString

    def toUri(self) -> Path:
        return self

    def getPath(self) -> str:
        return self._text.removeprefix(self._store()).removeprefix("file:")

    def getName(self) -> str:
        return posixpath.basename(self._text.rstrip("/"))

    def getParent(self) -> Path:
        return Path(posixpath.dirname(self._text.rstrip("/")))

    def getFileSystem(self, _configuration: object) -> FileSystem:
        return FileSystem(self._store())

    def _store(self) -> str:
        scheme, separator, rest = self._text.partition("://")
        return scheme + separator + rest.partition("/")[0] if separator else ""


def _status(entry: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(
        getPath=lambda: Path(entry["path"]),
        getLen=lambda: entry["length"],
        getModificationTime=lambda: entry["modified"],
        isDirectory=lambda: entry["is_folder"],
        isDir=lambda: entry["is_folder"],
        isFile=lambda: not entry["is_folder"],
    )


class _NewFile(io.BytesIO):
    """It is written when it is closed."""

    def __init__(self, system: FileSystem, path: Path) -> None:
        super().__init__()
        self._system, self._path = system, path

    def writeBytes(self, text: str) -> None:
        self.write(text.encode("latin-1", "replace"))

    def close(self) -> None:
        if not self.closed:
            self._system._call(self._path, {"write": list(self.getvalue())})
        super().close()

    def __del__(self) -> None:
        """One that was never closed is never written."""


class FileSystem:
    def __init__(self, store: str = "") -> None:
        self._store = store

    @classmethod
    def get(cls, first: object = None, *_: object) -> FileSystem:
        return first.getFileSystem(None) if isinstance(first, Path) else cls()

    def _url(self, path: Path) -> str:
        return self._store + str(path) if str(path).startswith("/") else str(path)

    def _call(self, path: Path, call: object) -> list[dict[str, Any]]:
        from pyspark.sql.connect import proto

        plan = proto.Plan()
        plan.root.extension.type_url = _EXTENSION
        plan.root.extension.value = json.dumps([self._url(path), call]).encode()
        return list(_context().session().client.to_table(plan, {})[0].to_pylist())

    def exists(self, path: Path) -> bool:
        return bool(self._call(path, "status"))

    def isDirectory(self, path: Path) -> bool:
        return any(entry["is_folder"] for entry in self._call(path, "status"))

    def isFile(self, path: Path) -> bool:
        return any(not entry["is_folder"] for entry in self._call(path, "status"))

    def mkdirs(self, path: Path) -> bool:
        self._call(path, "make_folder")
        return True

    def delete(self, path: Path, recursive: bool = True) -> bool:
        return bool(self._call(path, {"delete": {"recursive": recursive}}))

    def rename(self, source: Path, target: Path) -> bool:
        return bool(self._call(source, {"rename": self._url(target)}))

    def create(self, path: Path, overwrite: bool = True) -> _NewFile:
        if not overwrite and self.exists(path):
            raise FileExistsError(str(path))
        return _NewFile(self, path)

    def open(self, path: Path) -> io.BytesIO:
        return io.BytesIO(self._call(path, "read")[0]["content"])

    def getFileStatus(self, path: Path) -> SimpleNamespace:
        for entry in self._call(path, "status"):
            return _status(entry)
        raise FileNotFoundError(str(path))

    def listStatus(self, path: Path) -> list[SimpleNamespace]:
        return [_status(entry) for entry in self._call(path, "list")]

    def globStatus(self, pattern: Path) -> list[SimpleNamespace]:
        return [_status(entry) for entry in self._call(pattern, "glob")]

    def _files_within(self, path: Path, recursive: bool) -> Iterator[SimpleNamespace]:
        for status in self.listStatus(path):
            if status.isFile():
                yield status
            elif recursive:
                yield from self._files_within(status.getPath(), True)

    def listFiles(self, path: Path, recursive: bool) -> SimpleNamespace:
        files = deque(self._files_within(path, recursive))
        return SimpleNamespace(hasNext=lambda: bool(files), next=files.popleft)

    def getContentSummary(self, path: Path) -> SimpleNamespace:
        lengths = [status.getLen() for status in self._files_within(path, True)]
        return SimpleNamespace(getLength=lambda: sum(lengths), getFileCount=lambda: len(lengths))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"[UNSUPPORTED_FEATURE] Firesteel does not support `{name}` of Hadoop's FileSystem.")
