"""Attention step by step on three tokens, and why its scores are divided by sqrt(d)."""

import numpy as np
from numpy.typing import NDArray

import softlane


def show(title: str, matrix: NDArray[np.floating]) -> None:
    print(title, np.round(matrix, 4), "", sep="\n")


x = np.array([[1, 0], [0, 1], [1, 1]], np.float32)
show("Three token vectors. Each serves as a query, a key and a value:", x)

scores = softlane.matmul(x, x.T)
show("Scores: each query's dot product with each key.", scores)

scaled = scores / x.shape[1] ** 0.5
show("Scaled by 1 / sqrt(d):", scaled)

visible = np.tri(3, dtype=bool)
show("The causal mask hides later tokens:", np.where(visible, scaled, -np.inf))

weights = softlane.softmax(scaled, visible)
show("Weights: the softmax of each row.", weights)

show("Output: the values, mixed by those weights.", softlane.matmul(weights, x))
show("The same in one call, which never stores a score:", softlane.attention(x, x, x, causal=True))

print("Dot products of random vectors grow as sqrt(d), until one key takes all the weight.")
print("The mean largest weight of one query over 8 keys:")
print("    d  unscaled  scaled")
rng = np.random.default_rng(0)
for d in 4, 16, 64, 256, 1024:
    q = rng.standard_normal((4000, 1, d), dtype=np.float32)
    k = rng.standard_normal((4000, 8, d), dtype=np.float32)
    _, unscaled_weights = softlane.attention(q, k, k, scale=1, return_weights=True)
    _, scaled_weights = softlane.attention(q, k, k, return_weights=True)
    print(f"{d:5}  {unscaled_weights.max(-1).mean():8.3f}  {scaled_weights.max(-1).mean():6.3f}")
