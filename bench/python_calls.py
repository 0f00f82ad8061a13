"""What a call from Python costs on a 3x2 input. Exits with 1 if one takes 5 microseconds."""

import sys

import numpy as np

import softlane
from clock import best_of_batches

TARGET_MICROSECONDS = 5
CALLS = 5000


def main() -> int:
    names = {"softlane": softlane, "x": np.array([[1, 0], [0, 1], [1, 1]], np.float32)}
    slowest = 0.0
    for call in "softmax(x)", "attention(x, x, x)", "attention(x, x, x, causal=True)":
        microseconds = 1e6 * best_of_batches(f"softlane.{call}", names, CALLS, batches=9)
        slowest = max(slowest, microseconds)
        print(f"{microseconds:5.2f} us  {call}")
    return 0 if slowest < TARGET_MICROSECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
