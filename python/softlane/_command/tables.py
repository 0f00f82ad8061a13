"""A matrix in a CSV or text file. A cell that is no number is an error, never a guess."""

import csv
import io
import itertools
import math
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_TRUTHS = {"true": True, "false": False}
_NUMBER_START = re.compile(r"[-+\u2212]?[.,]?\d|[-+]?(inf|infinity|nan)$|true$|false$", re.I)
# What pandas writes above its index: nothing, and "Unnamed: 0" once the file was read and saved.
_ABOVE_AN_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")

Row = tuple[int, list[str]]  # a line's number, and its cells


def note(name: str, text: str) -> None:
    print(f"softlane: note: {name}: {text}", file=sys.stderr)


def read_table(name: str, text: str, options: Namespace) -> NDArray[Any]:
    """Return booleans if the cells are true and false, and float64 otherwise."""
    delimiter = options.delimiter or DELIMITERS.get(Path(name).suffix.lower(), " ")
    if delimiter == "," and options.decimal == "comma" and not options.delimiter:
        delimiter = ";"
    rows = _split(text, delimiter)
    if options.header is None:
        header = _header(rows)
    else:
        header = [row for row in rows if row[0] <= options.header]
    body = rows[len(header) :]
    if not body:
        raise ValueError("holds no numbers")
    width = max(len(cells) for _, cells in body)
    if header and options.header is None and delimiter != " ":
        width = max(width, len(header[-1][1]))  # pandas writes a column of NaN as empty cells
    body = [(line, cells + [""] * (width - len(cells))) for line, cells in body]
    labels = _label_columns(header, body) if options.labels is None else options.labels
    if labels >= width:
        raise ValueError(f"--labels {labels} leaves none of its {width} columns")

    first = body[0][1][labels]
    parse = _truth if first.lower() in _TRUTHS else _number
    values = []
    for line, cells in body:
        for column, cell in enumerate(cells[labels:], labels + 1):
            try:
                values.append(parse(cell, options.decimal))
            except ValueError:
                raise ValueError(f"line {line}, column {column}: {_fault(cell)}") from None
    table = np.array(values).reshape(len(body), -1)

    if (header and options.header is None) or (labels and options.labels is None):
        lines = header[-1][0] if header else 0
        note(name, f"read with --header {lines} --labels {labels}")
    elif options.header is None and delimiter != " ":
        _mention_doubts(name, body, table, options.decimal is None and delimiter == ",")
    return table


def _split(text: str, delimiter: str) -> list[Row]:
    """Return the rows that hold anything, without their trailing empty cells."""
    file = io.StringIO(text, newline=None)
    if delimiter == " ":
        rows = [(number, line.split()) for number, line in enumerate(file, 1)]
    else:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row[1]]


def _counts_columns(cells: list[str]) -> bool:
    return len(cells) > 1 and cells == [str(column) for column in range(len(cells))]


def _header(rows: list[Row]) -> list[Row]:
    """Return the titles, and the names of the columns. Words below those names are bad data."""
    header = list(itertools.takewhile(_is_heading, rows[:-1]))
    for count, (_, cells) in enumerate(header, 1):
        if len(cells) == len(rows[-1][1]) > 1 and not cells[0].startswith("#"):
            return header[:count]
    return header


def _is_heading(row: Row) -> bool:
    cells = row[1]
    named = list(itertools.dropwhile(_ABOVE_AN_INDEX.fullmatch, cells))
    is_comment = cells[0].startswith("# ") or (cells[0] == "#" and row[0] == 1)
    from_pandas = named != cells and _counts_columns(named)
    return is_comment or from_pandas or not any(map(_NUMBER_START.match, cells))


def _label_columns(header: list[Row], body: list[Row]) -> int:
    """Return how many of the first columns are an index, hold only words, or are empty."""
    width = len(body[0][1])
    names = header[-1][1] if header else []

    def holds_labels(column: int) -> bool:
        cells = [row[column] for _, row in body]
        if len(names) == width and _ABOVE_AN_INDEX.fullmatch(names[column]):
            return True
        is_blank = not any(cells) and len(names) != width
        return is_blank or (all(cells) and not any(map(_NUMBER_START.match, cells)))

    count = len(list(itertools.takewhile(holds_labels, range(width - 1))))
    if count == 0 and len(names) == width - 1 > 1 and not names[0].startswith("#"):
        raise ValueError(
            f"line {header[-1][0]} has one cell fewer than the rows; "
            "pass --labels 1 if they begin with a label, or --labels 0"
        )
    return count


def _truth(cell: str, _decimal: str | None) -> float:
    if cell.lower() not in _TRUTHS:
        raise ValueError
    return _TRUTHS[cell.lower()]


def _number(cell: str, decimal: str | None) -> float:
    if "_" in cell or (decimal == "comma" and "." in cell):
        raise ValueError
    value = float((cell.replace(",", ".") if decimal == "comma" else cell).replace("\u2212", "-"))
    if math.isinf(value) and "inf" not in cell.lower():
        raise ValueError
    return value


def _fault(cell: str) -> str:
    if not cell:
        return "is empty or missing"
    advice = "--header and --labels skip the first lines and columns"
    if mark := next((mark for mark in ";\t|, " if mark in cell), None):
        decimal = ", and --decimal comma if that is its decimal mark" if "," in cell else ""
        advice = f"pass --delimiter {mark!r} if that parts the columns{decimal}; {advice}"
    return f"{cell[:40]!r} is not a number; {advice}"


def _mention_doubts(name: str, body: list[Row], table: NDArray[Any], any_decimal: bool) -> None:
    line, cells = body[0]
    if len(body) > 1 and _counts_columns(cells):
        doubt = f"line {line} may be pandas' column numbers; pass --header {line} if so"
        if (table != np.round(table)).any():
            raise ValueError(f"{doubt}, or --header 0")
        note(name, f"every line was read as data, but {doubt}")
        return
    may_be_decimals = all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for _, row in body)
    if any_decimal and may_be_decimals and np.abs(table).max() > 1:
        note(name, f"{','.join(cells)} was read as two numbers (see --decimal)")
