"""Prints a C file that asserts what the headers in INCLUDE_DIR compile into their users.

abidiff does not see the values of constants, and overlooks other changes to a struct that it has
been told may grow.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PRELUDE = "#include <softlane/softlane.h>\n"
MACROS = """\
#define VALUE(name, value) _Static_assert((name) == (value), #name)
#define FIELD(record, name, type, offset)                                       \\
  _Static_assert(offsetof(record, name) == (offset) &&                          \\
                     __builtin_types_compatible_p(__typeof__(((record*)0)->name), type), \\
                 #record "." #name)
"""


def facts(headers: str) -> list[tuple[str, str]]:
    """Pairs of an assertion that lacks its last argument, and the expression that gives it."""
    code = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    names = re.findall(r"(SOFTLANE_\w+) =", code)
    found = [(f"VALUE({name}", name) for name in names]
    found.append(("VALUE(sizeof(softlane_tensor)", "sizeof(softlane_tensor)"))
    for record, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, flags=re.DOTALL):
        for kind, name, extent in re.findall(r"(\w[\w *]*) (\w+)(\[\w+\])?;", body):
            found.append((f"FIELD({record}, {name}, {kind}{extent}", f"offsetof({record}, {name})"))
    # A reserved field may be given a name and a meaning later.
    return [fact for fact in found if ", reserved," not in fact[0]]


def main() -> None:
    include = Path(sys.argv[1])
    found = facts("".join(path.read_text() for path in sorted(include.glob("softlane/*.h"))))
    prints = "".join(f'printf("%lld\\n", (long long)({value}));' for _, value in found)
    source = f"{PRELUDE}#include <stdio.h>\nint main(void) {{{prints}}}"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", f"-I{include}", "-xc", "-", "-o", f"{folder}/values"]
        subprocess.run(command, input=source, text=True, check=True)
        values = subprocess.check_output([f"{folder}/values"], text=True).split()
    print(f"/* Written by `scripts/abi update`. */\n/* clang-format off */\n{PRELUDE}\n{MACROS}")
    for (assertion, _), value in zip(found, values, strict=True):
        print(f"{assertion}, {value});")


if __name__ == "__main__":
    main()
