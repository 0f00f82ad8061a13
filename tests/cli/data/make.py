"""Writes the binary files in this folder with NumPy and the safetensors package themselves.

Each readable file holds 0, 1, ..., 23 in the shape [2, 3, 4], less 12 if its type has a sign.
"""

import pickle
import zipfile
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import safetensors.numpy

FOLDER = Path(__file__).parent
UNSIGNED = np.arange(24).reshape(2, 3, 4)
SIGNED = UNSIGNED - 12


def write_npy_files() -> None:
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u8"]:
        np.save(FOLDER / f"{code}.npy", (UNSIGNED if code[0] == "u" else SIGNED).astype(code))
    for code in ["f2", "f8", "i2"]:
        np.save(FOLDER / f"big_endian_{code}.npy", SIGNED.astype(f">{code}"))
    np.save(FOLDER / "fortran.npy", np.asfortranarray(SIGNED.astype(">f4")))
    np.save(FOLDER / "bool.npy", UNSIGNED % 3 == 0)
    for major in [2, 3]:
        with (FOLDER / f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, SIGNED.astype("f4"), version=(major, 0))


def write_archives() -> None:
    q, k = SIGNED.astype("f4"), UNSIGNED.astype("u2")
    np.savez(FOLDER / "stored.npz", q=q, k=k)
    np.savez(FOLDER / "unnamed.npz", q)
    np.savez(FOLDER / "qkv.npz", q=q, k=k, v=-q)
    np.savez_compressed(FOLDER / "compressed.npz", q=q, k=k)
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 16):  # the records of an archive past 4 GiB
        np.savez(FOLDER / "zip64.npz", k=k, q=q)
    tensors = {"q": q.astype(ml_dtypes.bfloat16), "k": k, "layer.0:v": q.astype("f2")}
    safetensors.numpy.save_file(tensors, FOLDER / "tensors.safetensors", {"format": "np"})


def write_refused_files() -> None:
    np.save(FOLDER / "objects.npy", np.array([[1], [2, 3]], dtype=object))
    np.save(FOLDER / "complex.npy", np.ones(2, dtype="c8"))
    np.save(FOLDER / "records.npy", np.zeros(2, dtype=[("a", "f4")]))
    np.save(FOLDER / "bfloat16.npy", np.ones(2, dtype=ml_dtypes.bfloat16))
    (FOLDER / "array.pickle").write_bytes(pickle.dumps(np.ones(2)))


if __name__ == "__main__":
    write_npy_files()
    write_archives()
    write_refused_files()
