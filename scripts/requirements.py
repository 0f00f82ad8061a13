"""Prints what building and running the Python package needs, with the extras named as arguments."""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
print(*settings["build-system"]["requires"], *settings["project"]["dependencies"], sep="\n")
for extra in sys.argv[1:]:
    print(*settings["project"]["optional-dependencies"][extra], sep="\n")
