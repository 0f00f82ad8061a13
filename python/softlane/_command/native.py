"""`softlane info`, `selftest` and `bench`, which the native program in the package runs."""

import os
from pathlib import Path
from typing import Any

from softlane import _core

PROGRAM = Path(_core.__file__).with_name("softlane-native")
_HELP = {
    "info": "show the CPU, the ISAs it has, and the one chosen",
    "selftest": "test every kernel on every ISA against the reference",
    "bench": "time each ISA beside the machine's limits and scalar code",
}


def add_to(commands: Any) -> None:
    for name, text in _HELP.items():
        commands.add_parser(name, help=text)


def hand_over_if_named(arguments: list[str]) -> None:
    """Turn this process into the native program, which parses its own options."""
    if arguments and arguments[0] in _HELP:
        if not PROGRAM.exists():
            raise OSError(f"{PROGRAM} is missing; build the target softlane_cli")
        os.execv(PROGRAM, ["softlane", *arguments])
