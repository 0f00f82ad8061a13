#!/usr/bin/env python3
"""Can the tests fail? Breaks the kernels in a copy of the tree, one line at a time.

Each mutant is built for one ISA and run against the C++ test programs, the likeliest first, until
one fails. It takes some minutes, so it is not part of CI. Exits with 1 if a mutant survives.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from mutations import MUTATIONS, Mutation

ROOT = Path(__file__).resolve().parents[2]
TIME_LIMIT_SECONDS = 600


def run_or_exit(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}\n{' '.join(map(str, command))} failed")
    return done.stdout


class ScratchTree:
    def __init__(self, folder: Path, isa: str, jobs: int) -> None:
        self.folder = folder
        self.build = folder / "build" / "mutant"
        self.jobs = jobs
        listed = run_or_exit("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
        for name in filter(None, listed.split("\0")):
            self.update(name)
        # Kernels give the same bits at -O1, and compile several times sooner.
        with (folder / "CMakeLists.txt").open("a") as cmake:
            cmake.write(f"target_compile_options(softlane_{isa} PRIVATE -O1)\n")
        cache = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
        run_or_exit(
            "cmake", "-S", folder, "-B", self.build, "-GNinja", f"-DSOFTLANE_ISAS={isa}", *cache
        )

    def update(self, name: str) -> None:
        """Copies a file only if it differs, so that a second run rebuilds little."""
        source, copy = ROOT / name, self.folder / name
        if source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)

    def failing_test(self, program: str) -> str | None:
        run_or_exit("ninja", "-C", self.build, f"-j{self.jobs}", program)
        command = [str(self.build / "tests" / program), "--gtest_fail_fast"]
        try:
            done = subprocess.run(command, capture_output=True, timeout=TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "(out of time)"
        if done.returncode == 0:
            return None
        output = done.stdout.decode(errors="replace")
        # A crash leaves no verdict, only the name of the test that it ended.
        failed = re.findall(r"\[  FAILED  \] ([^\s,]+)", output)
        started = re.findall(r"\[ RUN      \] (\S+)", output)
        return str(failed[0] if failed else f"{started[-1] if started else ''} (crashed)")

    def catch(self, mutation: Mutation) -> tuple[str, str] | None:
        """The first program and test that fail with the mutation in place."""
        name = f"src/ops/{mutation.file}"
        mutant = (ROOT / name).read_text().replace(mutation.old, mutation.new)
        (self.folder / name).write_text(mutant)
        try:
            for program in programs_for(mutation):
                if test := self.failing_test(program):
                    return program, test
            return None
        finally:
            self.update(name)


def programs_for(mutation: Mutation) -> list[str]:
    operation = mutation.file.split("/")[0]
    programs = sorted(path.stem for path in (ROOT / "tests").glob("*_test.cpp"))
    return sorted(
        programs,
        key=lambda name: (
            name != f"{operation}_test",
            not name.startswith(operation),
            "backward" in name,
        ),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--isa", default="avx2")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    chosen = [mutation for mutation in MUTATIONS if re.search(arguments.only, mutation.name)]
    if not chosen:
        sys.exit(f"no mutation's name matches '{arguments.only}'")
    for mutation in chosen:
        if (ROOT / "src/ops" / mutation.file).read_text().count(mutation.old) != 1:
            sys.exit(f"{mutation.name}: '{mutation.old}' must occur once in {mutation.file}")

    tree = ScratchTree(ROOT / "build" / "mutation", arguments.isa, arguments.jobs)
    catches = []
    for mutation in chosen:
        catch = tree.catch(mutation)
        print(f"{mutation.name:44} {catch[1] if catch else 'SURVIVED'}", flush=True)
        if catch:
            catches.append(catch[0])
    # A program that fails anyway has caught nothing.
    for program in sorted(set(catches)):
        if test := tree.failing_test(program):
            sys.exit(f"{test} in {program} fails without any mutation")
    print(f"{len(catches)} of {len(chosen)} mutants caught")
    return 0 if len(catches) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
