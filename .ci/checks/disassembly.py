"""Reads the functions in an object file or archive, with objdump."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Instruction:
    address: int
    code: str  # its bytes, in hexadecimal
    text: str


@dataclass
class Function:
    name: str
    instructions: list[Instruction] = field(default_factory=list)


def disassemble(objdump: str, file: Path) -> list[Function]:
    command = [objdump, "--disassemble", "--demangle", "--insn-width=16", str(file)]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    functions: list[Function] = []
    for line in listing.splitlines():
        if label := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            functions.append(Function(label[1]))
        elif parts := re.fullmatch(r" *([0-9a-f]+):\t([0-9a-f ]+)\t(.*)", line):
            text = " ".join(parts[3].split())
            functions[-1].instructions.append(Instruction(int(parts[1], 16), parts[2], text))
    return functions
