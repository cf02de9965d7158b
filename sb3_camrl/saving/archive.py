"""The saved file: a versioned zip, written atomically. docs/long-runs.md describes its entries."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from sb3_camrl.type_aliases import State
from sb3_camrl.version import __version__

File: TypeAlias = str | os.PathLike | io.BufferedIOBase

FORMAT_NAME = "sb3_camrl"
FORMAT_VERSION = 3
PARTIAL_FILES = ".*.partial"
_MANIFEST = "manifest.json"
_ARRAY = ":array:"


class DamagedFile(ValueError):
    """Cut off, corrupted or no archive of ours at all."""


@dataclass(frozen=True)
class Archive:
    """
    :param state: Nested dicts of JSON values and NumPy arrays, stored without pickle.
    :param blobs: Further entries by name.
    """

    state: State
    blobs: dict[str, bytes]
    version: int = FORMAT_VERSION


def with_suffix(path: str | os.PathLike, suffix: str) -> Path:
    """``lam0.5`` becomes ``lam0.5.zip``: only the suffix itself counts as one."""
    path = Path(path)
    return path if path.name.endswith(suffix) else path.with_name(path.name + suffix)


@contextmanager
def atomic_writer(file: File, suffix: str) -> Iterator[IO[bytes]]:
    """A stream that replaces the file once it is complete and on disk, and leaves it alone otherwise."""
    if not isinstance(file, str | os.PathLike):
        yield file  # type: ignore[misc]
        return
    path = with_suffix(file, suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_FILES.replace("*", uuid.uuid4().hex))
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where the platform and the file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_archive(file: File, archive: Archive, suffix: str = ".zip") -> None:
    with atomic_writer(file, suffix) as stream, zipfile.ZipFile(stream, "w") as entries:

        def store_array(value: np.ndarray | np.generic) -> object:
            if isinstance(value, np.generic):
                return value.item()
            name = f"arrays/{len(entries.filelist)}.npy"
            with entries.open(name, "w", force_zip64=True) as entry:
                np.save(entry, value, allow_pickle=False)
            return {_ARRAY: name}

        manifest = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "sb3_camrl_version": __version__}
        contents = {"blobs": list(archive.blobs), "state": archive.state}
        entries.writestr(_MANIFEST, json.dumps(manifest | contents, default=store_array))
        for name, blob in archive.blobs.items():
            entries.writestr(name, blob)


def read_archive(file: File, suffix: str = ".zip") -> Archive:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, "read"):
        raise TypeError(f"Expected a path or an open file, not {type(file).__name__}.")
    source = file
    if isinstance(file, str | os.PathLike):
        source = with_suffix(file, suffix)  # where a save under this name went
        if not source.is_file() and Path(file).is_file():
            source = Path(file)
    with ExitStack() as opened:
        stream = opened.enter_context(source.open("rb")) if isinstance(source, Path) else source
        try:
            entries = opened.enter_context(zipfile.ZipFile(stream))
            refusal = _refusal(entries)
            if refusal is None:
                return _read_entries(entries)
        except MemoryError:
            raise
        except Exception as error:  # every entry has a checksum, and a broken header can raise nearly anything
            raise DamagedFile(f"{source} is damaged, cut off or not a file of sb3_camrl: {error}") from error
    raise ValueError(f"{source} {refusal}")


def _refusal(entries: zipfile.ZipFile) -> str | None:
    """Why a sound zip file is not for this release to read."""
    if "_stable_baselines3_version" in entries.namelist():
        return "was not saved by sb3_camrl. Load it with its SB3 class, as an export, or give it to import_model."
    header = json.loads(entries.read(_MANIFEST))
    if header["format"] != FORMAT_NAME:
        return "was not saved by sb3_camrl."
    if header["version"] > FORMAT_VERSION:
        return (
            f"has format version {header['version']}, and sb3_camrl {__version__} reads up to {FORMAT_VERSION}. "
            f"Upgrade sb3_camrl to {header.get('sb3_camrl_version', 'a later release')}."
        )
    return None


def _read_entries(entries: zipfile.ZipFile) -> Archive:
    def load_array(value: State) -> object:
        if value.keys() != {_ARRAY}:
            return value
        return np.load(io.BytesIO(entries.read(value[_ARRAY])), allow_pickle=False)

    manifest = json.loads(entries.read(_MANIFEST), object_hook=load_array)
    return Archive(manifest["state"], {name: entries.read(name) for name in manifest["blobs"]}, manifest["version"])
