"""Stand-ins for the few JVM classes that scripts commonly reach through `_jvm` and `_jsc`."""

from __future__ import annotations

import glob
import logging
import os
import shutil
from types import SimpleNamespace
from typing import Any

_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50, "OFF": 100, "ALL": 1}


class Logger:
    """log4j's logger, over Python's."""

    def __init__(self, name: object = "") -> None:
        self._logger = logging.getLogger(str(name))

    def setLevel(self, level: int) -> None:
        self._logger.setLevel(level)

    def __getattr__(self, name: str) -> Any:
        if name.upper() not in _LEVELS:
            raise AttributeError(name)
        return lambda message, *_: self._logger.log(_LEVELS[name.upper()], "%s", message)


class Configuration(dict[str, str]):
    """Hadoop's configuration. Its settings tune file systems that are not read here, so they have no effect."""

    def set(self, key: str, value: object) -> None:
        self[key] = str(value)

    setInt = setLong = setBoolean = set


class Path:
    def __init__(self, *parts: object) -> None:
        self._text = os.path.join(*map(str, parts))

    def __fspath__(self) -> str:
        scheme, _, local = self._text.rpartition("://")
        if scheme not in ("", "file"):
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support {scheme}:// paths.")
        return local.removeprefix("file:")

    def toString(self) -> str:
        return self._text

    __str__ = toString

    def getName(self) -> str:
        return os.path.basename(self._text.rstrip("/"))

    def getParent(self) -> Path:
        return Path(os.path.dirname(self._text.rstrip("/")))

    def getFileSystem(self, _configuration: object) -> FileSystem:
        return FileSystem()


class FileSystem:
    """Hadoop's local file system."""

    @classmethod
    def get(cls, *_: object) -> FileSystem:
        return cls()

    def exists(self, path: Path) -> bool:
        return os.path.exists(path)

    def isDirectory(self, path: Path) -> bool:
        return os.path.isdir(path)

    def isFile(self, path: Path) -> bool:
        return os.path.isfile(path)

    def mkdirs(self, path: Path) -> bool:
        os.makedirs(path, exist_ok=True)
        return True

    def delete(self, path: Path, recursive: bool = True) -> bool:
        if not os.path.lexists(path):
            return False
        remove: Any = (
            os.unlink if os.path.islink(path) or self.isFile(path) else shutil.rmtree if recursive else os.rmdir
        )
        remove(path)
        return True

    def rename(self, source: Path, target: Path) -> bool:
        return self.exists(source) and bool(shutil.move(os.fspath(source), os.fspath(target)))

    def getFileStatus(self, path: Path | str) -> SimpleNamespace:
        status, folder = os.stat(path), os.path.isdir(path)
        return SimpleNamespace(
            getPath=lambda: Path(f"file:{os.path.abspath(path)}"),
            getLen=lambda: status.st_size,
            getModificationTime=lambda: int(status.st_mtime * 1000),
            isDirectory=lambda: folder,
            isFile=lambda: not folder,
        )

    def listStatus(self, path: Path) -> list[SimpleNamespace]:
        return (
            [self.getFileStatus(entry.path) for entry in os.scandir(path)]
            if self.isDirectory(path)
            else [self.getFileStatus(path)]
        )

    def globStatus(self, pattern: Path) -> list[SimpleNamespace]:
        return [self.getFileStatus(match) for match in sorted(glob.glob(os.fspath(pattern)))]


_LOGGERS = SimpleNamespace(getLogger=Logger, getRootLogger=Logger)
_CLASSES = {
    "org.apache.hadoop.conf.Configuration": Configuration,
    "org.apache.hadoop.fs.FileSystem": FileSystem,
    "org.apache.hadoop.fs.Path": Path,
    "java.net.URI": Path,
    **{
        f"org.apache.{log4j}.{name}": _LOGGERS
        for log4j in ("log4j", "logging.log4j")
        for name in ("Logger", "LogManager")
    },
    **{f"org.apache.{log4j}.Level": SimpleNamespace(**_LEVELS) for log4j in ("log4j", "logging.log4j")},
}


class Package:
    """A dotted name in the JVM. Any class but those above is refused by name."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, part: str) -> Any:
        name = f"{self._name}.{part}".lstrip(".")
        if part.startswith("_"):
            raise AttributeError(name)
        if part[0].isupper() and name not in _CLASSES:
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support {name}, as it has no JVM.")
        return _CLASSES.get(name) or Package(name)
