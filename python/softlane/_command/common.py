"""What `attend` and `softmax` share: their options, and the check against the reference."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import softlane


def file(text: str) -> str:
    if not text:  # an unset shell variable must not pass for an option that was left out
        raise ArgumentTypeError("is empty")
    return text


def count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise ArgumentTypeError(f"{text!r} is not a whole number in range")
    return int(text)


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError as error:
        raise ArgumentTypeError(error) from None
    return text


def delimiter(text: str) -> str:
    mark = "\t" if text in ("tab", r"\t") else text
    if len(mark) != 1:
        raise ArgumentTypeError(f"{text!r} is not one character, or tab")
    return mark


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=file, metavar="FILE", help=".npy, .csv, .tsv or .txt; else printed")
    add("--mask", type=file, metavar="FILE", help="true or 1 is visible; other numbers are added")
    add("--mask-kind", choices=["visible", "hidden", "additive"], help="what true or 1 means")
    add("--scale", type=float, metavar="S", help="multiplies the scores")
    add("--check", action="store_true", help="print the error against the f64 reference")
    add("--isa", metavar="NAME", help="one of the ISAs that info lists, or reference")
    add("--threads", type=count, metavar="N", help="the most threads to use")
    add = parser.add_argument_group(
        "input files",
        "They are .npy, .npz, .safetensors, .csv, .tsv or text. FILE:NAME is one array of an "
        "archive, and - is the standard input.",
    ).add_argument
    add("--format", choices=["text", "numpy", "safetensors"], help="where the name does not tell")
    add("--encoding", type=encoding, default="utf-8", metavar="NAME", help="default: utf-8")
    add("--delimiter", type=delimiter, metavar="MARK", help="default: by the file's name")
    add("--decimal", choices=["point", "comma"], help="default: point")
    add("--header", type=count, metavar="N", help="the lines above the numbers")
    add("--labels", type=count, metavar="N", help="the columns to the left of the numbers")


def require_together(options: Namespace, **needs: str) -> None:
    for option, other in needs.items():
        if getattr(options, option) and not getattr(options, other):
            raise ValueError(f"--{option.replace('_', '-')}: needs --{other}")


def numbers(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Return an operand in a type that holds it exactly, and that gives results in full."""
    if array.dtype.kind not in "fiu" and "float" not in array.dtype.name:
        raise TypeError(f"{name}: must hold real numbers, but holds {array.dtype.name}")
    return array.astype(np.float32) if array.dtype.itemsize < 4 else array


def print_error(result: NDArray[Any], exact: NDArray[Any], options: Namespace, busy: bool) -> None:
    """Print to the standard error if results keep the standard output `busy`."""
    with np.errstate(all="ignore"):
        # A log-softmax can lie below the lowest float32, and is then rightly infinite.
        same = (np.isinf(result) & (result == exact.astype(np.float32))) | (
            np.isnan(result) & np.isnan(exact)
        )
        error = np.where(same, 0, np.abs(result.astype(np.float32) - exact))
    error[np.isnan(error)] = np.inf
    rms = np.sqrt(np.square(error).sum() / max(error.size, 1))
    print(
        f"{options.isa or softlane.isa()} against the f64 reference: "
        f"largest error {error.max(initial=0):.2e}, RMS error {rms:.2e}",
        file=sys.stderr if busy else sys.stdout,
    )
