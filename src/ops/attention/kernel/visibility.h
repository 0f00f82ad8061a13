// Which keys of a block each row sees. Every way to hide a key ends here as one bit, so the loop
// skips, trims and masks blocks without knowing which option asked for it.
#pragma once

#include "ops/attention/kernel/dense_mask.h"

SOFTLANE_BEGIN_ISA

// What a query's position alone lets it see. Each bound rises with the position.
struct Reach {
  int64_t begin;
  int64_t end;
  int64_t global_end;

  Reach(const AttentionProblem& problem, const Rows& rows, int64_t query) {
    const int64_t position = rows.position(query);
    const int64_t limit =
        std::min(rows.sequence().keys, problem.causal ? position + 1 : kUnbounded);
    begin = std::max<int64_t>(position - problem.window_left, 0);
    end = std::min(position + problem.window_right + 1, limit);
    global_end = std::min(problem.global_tokens, limit);
  }

  // `allowed` are the keys that the block mask leaves.
  [[nodiscard]] KeyBits bits(int64_t block, KeyBits allowed) const {
    return (keys_between(begin - block, end - block) & allowed) | keys_below(global_end - block);
  }
};

inline KeyBits block_mask_bits(const AttentionProblem& problem, const Rows& rows, int64_t head,
                               int64_t query, int64_t block) {
  const Tensor& mask = problem.block_mask;
  const std::byte* flags =
      address(mask, offset_of(mask, rows.sequence().index, head, query / problem.block_queries));
  const int64_t end = std::min(block + kBlockKeys, rows.sequence().keys);
  KeyBits bits = 0;
  for (int64_t i = block / problem.block_keys; i * problem.block_keys < end; ++i) {
    if (flags[i * mask.strides[3]] == std::byte{0}) continue;
    bits |= keys_between(i * problem.block_keys - block, (i + 1) * problem.block_keys - block);
  }
  return bits;
}

// Bounds on what some rows see, found without visiting each row.
class Sight {
 public:
  Sight(const AttentionProblem& problem, const Rows& rows)
      : problem_(problem),
        rows_(rows),
        widest_(problem, rows, rows.last_query()),
        narrowest_(problem, rows, rows.first_query()) {
    std::swap(widest_.begin, narrowest_.begin);
    const Tensor& blocks = problem.block_mask;
    blocks_differ_ = present(blocks) &&
                     !(rows.heads_share(blocks) && rows.first_query() / problem.block_queries ==
                                                       rows.last_query() / problem.block_queries);
  }

  // No row sees a key outside these.
  [[nodiscard]] int64_t begin() const { return widest_.global_end > 0 ? 0 : widest_.begin; }
  [[nodiscard]] int64_t end() const { return std::max(widest_.end, widest_.global_end); }

  [[nodiscard]] bool blocks_differ() const { return blocks_differ_; }

  // The keys that the block mask leaves, where all the rows agree on that.
  [[nodiscard]] KeyBits allowed(int64_t block) const {
    if (!present(problem_.block_mask) || blocks_differ_) return ~KeyBits{0};
    return block_mask_bits(problem_, rows_, rows_.first_head(), rows_.first_query(), block);
  }
  [[nodiscard]] KeyBits at_most(int64_t block, KeyBits allowed) const {
    return widest_.bits(block, allowed);
  }
  [[nodiscard]] KeyBits at_most(int64_t block) const { return at_most(block, allowed(block)); }
  // But for the dense mask.
  [[nodiscard]] KeyBits at_least(int64_t block, KeyBits allowed) const {
    return narrowest_.bits(block, blocks_differ_ ? 0 : allowed);
  }

  [[nodiscard]] bool sees_all(int64_t block) const {
    return !present(problem_.mask) && at_least(block, allowed(block)) == ~KeyBits{0};
  }

  // The first block from `block` on that a row may see; `limit` or more if none lies below that.
  [[nodiscard]] int64_t next_block(int64_t block, int64_t limit) const {
    for (; block < limit; block += kBlockKeys) {
      if (block >= widest_.global_end) block = std::max(block, widest_.begin & -kBlockKeys);
      if (block >= limit || at_most(block) != 0) break;
    }
    return block;
  }

 private:
  const AttentionProblem& problem_;
  const Rows& rows_;
  Reach widest_;
  Reach narrowest_;
  bool blocks_differ_;
};

// One panel's view of one block.
struct Visibility {
  KeyBits any;  // some row sees these
  KeyBits all;  // every row does
  // Each row's bits, in halves that fit a lane. Set only if `rows_differ`.
  alignas(kCacheLine) uint32_t halves[2][kMaxPanelRows];
  bool rows_differ;
  DenseMask mask;
  bool mask_is_shared;  // by all the rows, so that only the first is read

  [[nodiscard]] KeyBits of_row(int row) const {
    return rows_differ ? halves[0][row] | KeyBits{halves[1][row]} << 32 : all;
  }

  void see_all() {
    any = all = ~KeyBits{0};
    rows_differ = mask.biased = false;
  }

  // Returns whether any row sees any key.
  bool find(const AttentionProblem& problem, const Rows& rows, int64_t block) {
    const Sight sight(problem, rows);
    const KeyBits allowed = sight.allowed(block);
    any = sight.at_most(block, allowed);
    if (any == 0) return false;
    all = sight.at_least(block, allowed);
    mask.biased = false;

    KeyBits of_rows[kMaxPanelRows];
    of_rows[0] = any;
    int mask_rows = 1;
    if (present(problem.mask)) {
      mask_is_shared = rows.heads_share(problem.mask) &&
                       (problem.mask.strides[2] == 0 || rows.first_query() == rows.last_query());
      mask_rows = mask.read(problem, rows, mask_is_shared ? 1 : rows.count(), block,
                            KeyRange::around(any), of_rows);
    }

    rows_differ = all != any || mask_rows > 1;
    if (!rows_differ) return (any = all = any & of_rows[0]) != 0;

    std::fill(of_rows + mask_rows, of_rows + rows.count(), of_rows[0]);
    if (all != any) {
      rows.for_each([&](int row, int64_t head, int64_t query) SOFTLANE_LAMBDA {
        const KeyBits blocks =
            sight.blocks_differ() ? block_mask_bits(problem, rows, head, query, block) : allowed;
        of_rows[row] &= Reach(problem, rows, query).bits(block, blocks);
      });
    }
    summarise(of_rows, rows.count());
    return any != 0;
  }

 private:
  void summarise(const KeyBits* of_rows, int rows) {
    KeyBits some = 0;
    KeyBits every = ~KeyBits{0};
    for (int row = 0; row < rows; ++row) {
      some |= of_rows[row];
      every &= of_rows[row];
    }
    all = every & any;
    any &= some;
    rows_differ = all != any;
    for (int row = 0; rows_differ && row < round_up(rows, kLanes); ++row) {
      const KeyBits bits = row < rows ? of_rows[row] & any : 0;
      halves[0][row] = static_cast<uint32_t>(bits);
      halves[1][row] = static_cast<uint32_t>(bits >> 32);
    }
  }
};

SOFTLANE_END_ISA
