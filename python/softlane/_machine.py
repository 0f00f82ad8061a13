"""What softlane found on this machine."""

from softlane import _core


def isa() -> str:
    """Return the instruction set that calls use: SOFTLANE_ISA if set, else the CPU's best."""
    return _core.isa()


def available_isas() -> list[str]:
    """Return the instruction sets that this CPU runs, best first."""
    return _core.available_isas()


def default_threads() -> int:
    """Return SOFTLANE_NUM_THREADS if set, else the physical cores that this process may use."""
    return _core.default_threads()


def cpu_name() -> str:
    """Return the CPU's model name."""
    return _core.cpu_name()
