"""Checks that no x86 instruction is in a function that a CPU without it could reach.

A function may use an ISA's instructions if it is private to that ISA's object file, or if it lives
in that ISA's namespace. Any other, such as an inline function that the linker may merge with
another file's copy, or a static initialiser, must keep to plain x86-64.
"""

import re
import subprocess
import sys
from pathlib import Path

from disassembly import Instruction, disassemble

BASELINE, SSE4, AVX2, AVX512 = range(4)
LEVELS = {"objects": BASELINE, "portable": BASELINE, "sse4": SSE4, "avx2": AVX2, "avx512": AVX512}
NAMESPACES = {SSE4: "sse4|N_SSE4", AVX2: "avx2|N_AVX2", AVX512: "avx512|N_AVX3"}

PREFIXES = r"(?:(?:66|67|f0|f2|f3|2e|3e|26|36|64|65|4[0-9a-f]) )*"
# In 64-bit code, 62 begins an EVEX instruction and c4 or c5 a VEX one. Everything from SSSE3 to
# SSE4.2 is in the opcode maps 0f 38 and 0f 3a.
ENCODINGS = {
    AVX512: re.compile(PREFIXES + "62"),
    AVX2: re.compile(PREFIXES + "c[45]"),
    SSE4: re.compile(PREFIXES + "0f 3[8a]"),
}
MNEMONICS = {
    AVX512: re.compile(r"k[a-z]+ "),
    AVX2: re.compile(r"lzcnt|movbe"),
    SSE4: re.compile(r"popcnt|addsubp|h(add|sub)p|lddqu|movddup|movs[hl]dup|fisttp"),
}


def level_of(instruction: Instruction) -> int:
    for level in (AVX512, AVX2, SSE4):
        if ENCODINGS[level].match(instruction.code) or MNEMONICS[level].match(instruction.text):
            return level
    return BASELINE


def private_functions(file: Path) -> set[str]:
    symbols = subprocess.run(["nm", "-C", file], check=True, capture_output=True, text=True).stdout
    names = re.findall(r"^\w+ t (.*)$", symbols, re.MULTILINE)
    return {name for name in names if not re.search("_GLOBAL__sub_I|initialization|_init$", name)}


def check(file: Path, file_level: int) -> tuple[int, list[str]]:
    """The widest level in the file, and what is wrong with it."""
    private = private_functions(file)
    widest = BASELINE
    leaks = []
    for function in disassemble("objdump", file):
        in_namespace = file_level != BASELINE and re.search(
            rf"::({NAMESPACES[file_level]})::", function.name
        )
        allowed = file_level if function.name in private or in_namespace else BASELINE
        instruction = max(function.instructions, key=level_of)
        widest = max(widest, level_of(instruction))
        if level_of(instruction) > allowed:
            leaks.append(f"{file}: '{instruction.text}' in {function.name}")
    return widest, leaks


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: wide_instructions.py BUILD_DIR")
    leaks: list[str] = []
    files = 0
    for target, level in LEVELS.items():
        objects = Path(sys.argv[1]).glob(f"CMakeFiles/softlane_{target}.dir/**/*.o")
        results = [check(file, level) for file in objects]
        files += len(results)
        leaks += (leak for _, found in results for leak in found)
        # Not finding an ISA's instructions in its own kernels would mean that this check is blind.
        if max((widest for widest, _ in results), default=-1) < level:
            leaks.append(f"softlane_{target} is not built, or uses none of its instructions")
    if leaks:
        sys.exit("\n".join(leaks))
    print(f"No wide instruction is in shared code, in {files} object files.")


if __name__ == "__main__":
    main()
