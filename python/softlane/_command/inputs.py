"""Reads the command's files. A file's name gives its format, and that format's library reads it."""

import csv
import functools
import importlib
import io
import json
import sys
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softlane._command.tables import DELIMITERS, note, read_table

_FORMATS = {".npy": "numpy", ".npz": "numpy", ".safetensors": "safetensors"}
_FORMATS |= dict.fromkeys(DELIMITERS, "text")
_UNREADABLE = (ValueError, TypeError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error)

# A file's arrays by name, each loaded when called. A file of one array has the name "".
Contents = dict[str, Callable[[], NDArray[Any]]]


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(f"this needs {module}: pip install {module}") from None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"{name}: {error.strerror or error}") from None
    except _UNREADABLE as error:
        raise ValueError(f"{name}: {error}") from None


@functools.cache
def _bytes(name: str) -> bytes:
    """A pipe can be read only once, and several arguments may name it."""
    return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()


def _text(name: str, options: Namespace) -> str:
    try:
        return _bytes(name).decode(options.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"byte {error.start} is not {options.encoding} text; pass --encoding (such as utf-16 "
            "or cp1252), or --format if this is no text file"
        ) from None


def _contents(name: str, options: Namespace, unnamed_format: str) -> Contents:
    kind = _FORMATS.get(Path(name).suffix.lower()) or options.format or unnamed_format
    if kind == "text":
        return {"": lambda: read_table(name, _text(name, options), options)}
    if kind == "safetensors":
        require("ml_dtypes")  # it gives NumPy bfloat16
        safetensors = require("safetensors")
        try:
            file = safetensors.safe_open(name, "np")
        except safetensors.SafetensorError as error:
            raise ValueError(error) from None
        return {key: functools.partial(file.get_tensor, key) for key in file.keys()}  # noqa: SIM118
    is_file = name != "-" and Path(name).is_file()
    loaded = np.load(name if is_file else io.BytesIO(_bytes(name)), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": lambda: loaded}
    return {key: functools.partial(loaded.__getitem__, key) for key in loaded}


def _load(contents: Contents, key: str) -> NDArray[Any]:
    if key not in contents:
        held = "one unnamed array" if "" in contents else ", ".join(list(contents)[:12])
        raise ValueError(f"has no array named {key!r}, but {held or 'none'}; FILE:NAME picks one")
    array = contents[key]()
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{key} is not a NumPy array; save tensors with NumPy or safetensors")
    return array


def read_array(source: str, role: str, options: Namespace) -> NDArray[Any]:
    """Return FILE:NAME, or else the file's array that is named `role`, or else its only one."""
    name, key = source, None
    if ":" in source and not Path(source).exists():
        name, key = source.rsplit(":", 1)
    with _reading(source):
        contents = _contents(name, options, "numpy" if key else "text")
        array = _load(contents, key or (next(iter(contents)) if len(contents) == 1 else role))
    is_text = (_FORMATS.get(Path(name).suffix.lower()) or options.format or "text") == "text"
    if is_text and not key:
        if role == "mask" and array.dtype != bool and np.isin(array, (0, 1)).all():
            array = array.astype(np.int64)  # text does not tell 1 from 1.0
        if role not in ("q", "k", "v") and array.shape[1] == 1:
            array = array[:, 0]  # numpy.savetxt writes a vector as a column
    return array


def read_archive(name: str, options: Namespace) -> list[NDArray[Any]]:
    """Return q, k and v from one file."""
    with _reading(name):
        contents = _contents(name, options, "numpy")
        for role in ("mask", "alibi", "sinks"):
            if role in contents and getattr(options, role) is None:
                raise ValueError(
                    f"also holds an array named {role}; pass --{role} {name} to apply it, "
                    "or name the file three times to leave it out"
                )
        return [_load(contents, role) for role in "qkv"]


def read_mask(options: Namespace) -> NDArray[Any] | None:
    """Return booleans that are true where visible, or numbers to add."""
    if options.mask is None:
        return None
    mask, kind = read_array(options.mask, "mask", options), options.mask_kind
    with _reading(options.mask):
        if mask.dtype == bool and kind == "additive":
            raise ValueError("holds true and false, which --mask-kind additive cannot add")
        only_bits = bool(((mask == 0) | (mask == 1)).all())
        is_integer = mask.dtype.kind in "iu"
        if kind is None and mask.dtype != bool:
            if not only_bits or not (is_integer or mask.any()):
                kind = "additive"
            elif is_integer and mask.any():
                note(options.mask, "read as 1 for visible and 0 for hidden (see --mask-kind)")
            else:
                raise ValueError(
                    f"holds only {'0' if is_integer else '0.0 and 1.0'}; pass --mask-kind visible "
                    "if 1 marks what is seen, hidden if it marks what is not, or additive"
                )
        if kind == "additive":
            return mask.astype(np.float32) if is_integer else mask
        if not only_bits:
            raise ValueError(f"holds more than 0 and 1, which --mask-kind {kind} needs")
    return np.asarray(mask == (0 if kind == "hidden" else 1))


def read_tokens(name: str, count: int, options: Namespace) -> list[str]:
    with _reading(name):
        text, suffix = _text(name, options), Path(name).suffix.lower()
        lines = io.StringIO(text, newline=None)
        if suffix == ".json":
            tokens = json.loads(text)
            if not isinstance(tokens, list):
                raise ValueError("is not a list of tokens")
        elif suffix == ".csv":
            tokens = [cell for row in csv.reader(lines) for cell in row]
        else:
            tokens = [line.removesuffix("\n") for line in lines]
        if len(tokens) < count or any(tokens[count:]):
            raise ValueError(f"has {len(tokens)} tokens, but {count} are needed, one on each line")
    return [str(token) for token in tokens[:count]]
