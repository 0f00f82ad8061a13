"""What a call from Python costs on a 3x2 input. Exits with 1 if one takes 5 microseconds."""

import sys
import timeit

import numpy as np

import softlane

TARGET_MICROSECONDS = 5
CALLS = 5000


def main() -> int:
    names = {"softlane": softlane, "x": np.array([[1, 0], [0, 1], [1, 1]], np.float32)}
    slowest = 0.0
    for call in "softmax(x)", "attention(x, x, x)", "attention(x, x, x, causal=True)":
        seconds = timeit.repeat(f"softlane.{call}", globals=names, number=CALLS, repeat=9)
        microseconds = 1e6 * min(seconds) / CALLS
        slowest = max(slowest, microseconds)
        print(f"{microseconds:5.2f} us  {call}")
    return 0 if slowest < TARGET_MICROSECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
