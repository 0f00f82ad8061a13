"""Writes the command's results, so that a failure leaves every old file whole."""

import io
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softlane._command.tables import DELIMITERS


def encode(name: str, array: NDArray[Any]) -> bytes:
    """Return the array as float32 in the format that the name asks for."""
    delimiter = " " if name == "-" else DELIMITERS.get(Path(name).suffix.lower())
    array, file = array.astype(np.float32, copy=False), io.BytesIO()
    if delimiter is None:
        np.save(file, array)
    elif sum(size > 1 for size in array.shape[:-2]) > 0:
        raise ValueError(f"{name}: text holds one matrix, not {list(array.shape)}; write a .npy")
    else:
        # NumPy gives a float32 the fewest digits that read back as the same bits.
        matrix = array.reshape(array.shape[-2:] or 1)
        np.savetxt(file, matrix.astype(str), "%s", delimiter)
    return file.getvalue()


def write(files: list[tuple[str, bytes]]) -> None:
    """Write each file under a temporary name, and rename them once all are complete."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the drafts are removed
    drafts: dict[Path, Path] = {}
    streams = []
    with ExitStack() as folders:
        try:
            for name, data in files:
                if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
                    streams.append((name, data))
                    continue
                target = Path(name).resolve()
                if target in drafts:
                    raise ValueError(f"{name}: is named for two outputs")
                folder = tempfile.TemporaryDirectory(prefix=".softlane-", dir=target.parent)
                drafts[target] = Path(folders.enter_context(folder), "draft")
                drafts[target].write_bytes(data)
                if target.exists():
                    target.open("ab").close()  # a file that may not be written is not replaced
                    shutil.copymode(target, drafts[target])
            for name, data in streams:
                with open(os.dup(sys.stdout.fileno()) if name == "-" else name, "wb") as stream:
                    stream.write(data)
        except OSError as error:
            raise OSError(f"{name}: {error.strerror}") from None
        for target, draft in drafts.items():
            draft.replace(target)
