"""One-line faults in the kernels, each of which the tests must catch."""

from typing import NamedTuple


class Mutation(NamedTuple):
    name: str
    file: str  # under src/kernels
    old: str  # occurs once in the file
    new: str


MUTATIONS = [
    Mutation("no max subtraction", "attention/scratch.h", "hn::Max(old_max, block_max)", "zero()"),
    Mutation(
        "a maximum that starts at 0",
        "attention/scratch.h",
        "splat(kLowest), max + row",
        "zero(), max + row",
    ),
    Mutation(
        "causal edge off by one", "attention/visibility.h", "? position + 1 :", "? position + 2 :"
    ),
    Mutation(
        "window edge off by one",
        "attention/visibility.h",
        "position - problem.window_left, 0",
        "position - problem.window_left + 1, 0",
    ),
    Mutation(
        "dropped tail of a tile",
        "attention/panel_product.h",
        "if (row < product.rows)",
        "if (row + 1 < product.rows)",
    ),
    Mutation(
        "skipped rescale in decode",
        "attention/rows_product.h",
        "splat(product.rescale[row])",
        "splat(1)",
    ),
    Mutation(
        "skipped rescale between segments", "attention/finish.h", "sums[i] * keep + ", "sums[i] + "
    ),
    Mutation(
        "a strip forgets the ones before it",
        "attention/key_lanes.h",
        "strip.begin == range.begin ? nullptr : so_far",
        "nullptr",
    ),
    Mutation(
        "joined heads share a copy of V",
        "attention/stored_block.h",
        "if (head != head_) start_head(head);",
        "head_ = head;",
    ),
    Mutation(
        "wrong KV head",
        "attention/stored_block.h",
        "task.kv_head, block + key",
        "task.first_head % problem.kv_heads, block + key",
    ),
    Mutation(
        "a hidden NaN leaks from a block's last key",
        "attention/stored_block.h",
        "keys &= ~checked_;",
        "keys &= ~checked_ & keys_below(63);",
    ),
    Mutation(
        "an empty row divides by 0",
        "attention/finish.h",
        "hn::Eq(sum, zero())",
        "hn::Lt(sum, zero())",
    ),
    Mutation(
        "ALiBi without the absolute value",
        "attention/score_options.h",
        "hn::Abs(distance)",
        "distance",
    ),
    Mutation(
        "another order of summation in prefill",
        "attention/query_lanes.h",
        "hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])",
        "hn::Add(sums[0], sums[2]), hn::Add(sums[1], sums[3])",
    ),
    Mutation(
        "backward ignores the soft cap's slope",
        "attention_backward/attention_backward.cpp",
        "hn::NegMulAdd(tanh, tanh, splat(1))",
        "splat(1)",
    ),
    Mutation(
        "backward lets a hidden key into grad_q",
        "attention_backward/attention_backward.cpp",
        "finite_keys_.set_aside_non_finite(range.bits());",
        "",
    ),
    Mutation(
        "softmax drops its sum's compensation",
        "softmax/terms.h",
        "return hn::Add(sum, lost);",
        "return sum;",
    ),
    Mutation(
        "matmul adds the bias of the wrong columns",
        "matmul/matmul.cpp",
        "scratch.bias + column + done",
        "scratch.bias + column",
    ),
    Mutation(
        "merge reads an empty part",
        "merge/merge.cpp",
        "if (lses.rows[row] == -kInfinity) continue;",
        "",
    ),
    Mutation(
        "RoPE takes its angles in f32",
        "position/position.cpp",
        "quarters = steps * rates[i];",
        "quarters = static_cast<float>(steps * rates[i]);",
    ),
    Mutation(
        "linear attention decays one step short",
        "linear_attention/linear_attention.cpp",
        "fade = powers()[count];",
        "fade = powers()[count - 1];",
    ),
    Mutation(
        "the int8 cache truncates",
        "kv_cache/kv_cache.cpp",
        "hn::Sub(hn::Add(x, rounder), rounder)",
        "x",
    ),
]
