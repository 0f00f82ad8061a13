"""Compiles and runs each c, cpp and python block of the given Markdown pages."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^( *)```(c|cpp|python)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
COMPILERS = {"c": ["cc", "-std=c99", "-fopenmp"], "cpp": ["c++", "-std=c++20"]}


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    source: str


def examples_in(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    examples = []
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start()) + 1
        source = re.sub(f"^{block[1]}", "", block[3], flags=re.MULTILINE)
        examples.append(Example(f"{page}:{line}", block[2], source))
    return examples


def passes(example: Example, build: Path) -> bool:
    if example.language == "python":
        file = "example.py"
        commands = [[sys.executable, file]]
    else:
        file = f"example.{example.language}"
        flags = ["-Wall", "-Werror", f"-I{CHECKOUT}/include", f"-L{build}", "-lsoftlane", "-lm"]
        commands = [
            [*COMPILERS[example.language], file, *flags, f"-Wl,-rpath,{build}"],
            ["./a.out"],
        ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(example.source, encoding="utf-8")
        Path(folder, "examples").symlink_to(CHECKOUT / "examples")
        for command in commands:
            result = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=600
            )
            if result.returncode != 0:
                print(f"FAILED {example.place}\n{result.stdout}{result.stderr}", flush=True)
                return False
    print(f"ok {example.place}", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds libsoftlane.so")
    parser.add_argument("pages", type=Path, nargs="+")
    options = parser.parse_args()
    examples = [example for page in options.pages for example in examples_in(page)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda example: passes(example, options.build.resolve()), examples))
    print(f"docs: {results.count(True)} passed, {results.count(False)} failed")
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
