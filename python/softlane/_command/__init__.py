"""The `softlane` command.

A subcommand is a module whose `add_to(commands)` adds a parser, with the function that runs it as
the default of `run`. That function fails by raising one of `_FAILURES`, which becomes one line.
"""

import argparse
import signal
import sys
from typing import NoReturn

import softlane
from softlane._command import attend, llama, native, softmax

_SUBCOMMANDS = (attend, softmax, llama, native)
_FAILURES = (ImportError, MemoryError, OSError, TypeError, ValueError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"softlane: {message} (see --help)\n")


def main() -> None:
    # Python ignores this signal, and so would any program that a subcommand turns into.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    parser = _Parser("softlane", description="Softmax and attention kernels for CPUs")
    parser.add_argument("--version", action="version", version=softlane.__version__)
    commands = parser.add_subparsers(required=True, metavar="SUBCOMMAND")
    for subcommand in _SUBCOMMANDS:
        subcommand.add_to(commands)
    try:
        native.hand_over_if_named(sys.argv[1:])
        options = parser.parse_args()
        options.run(options)
    except _FAILURES as error:
        line = " ".join(str(error).split()) or type(error).__name__
        sys.exit("softlane: " + "".join(c if c.isprintable() else "?" for c in line))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
