// The memory of a KV cache: pages of a fixed number of tokens, which forks share until one of them
// has to write.
#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "platform/buffer.h"

namespace softlane::detail {

// The keys, or the values, of some tokens.
struct StoredRows {
  Tensor rows;    // [kv_heads, tokens, dim]
  Tensor scales;  // BF16 [kv_heads, tokens], for I8 rows only
};

class KvPages {
 public:
  // Attention takes keys in blocks of this size, so no block spans two pages.
  static constexpr int64_t kTokens = 64;

  struct Page {
    StoredRows k;
    StoredRows v;
  };

  KvPages(int64_t kv_heads, int64_t head_dim, int64_t value_dim, DType dtype);

  [[nodiscard]] KvPages fork() const;

  [[nodiscard]] DType dtype() const { return layout_.k.rows.dtype; }
  [[nodiscard]] int64_t length() const { return length_; }
  // Tokens that this adds have been written.
  void set_length(int64_t length) { length_ = length; }

  // Makes the slots from length() up to `length` this cache's own to write. If it throws, the
  // tokens held are as they were.
  void make_room(int64_t length);

  // The shapes of any page, without addresses.
  [[nodiscard]] const Page& layout() const { return layout_; }
  [[nodiscard]] Page page(int64_t index) const { return page_at(addresses_[index]); }
  [[nodiscard]] std::byte* const* addresses() const { return addresses_.data(); }

  // An I8 cache's anchor for a head, as in int8_format.h. It is set along with the first token.
  [[nodiscard]] float* anchor(int64_t head) { return &anchors_[head * layout_.k.rows.shape[2]]; }
  [[nodiscard]] const float* anchor(int64_t head) const {
    return &anchors_[head * layout_.k.rows.shape[2]];
  }

 private:
  // Not a shared_ptr, whose use_count does not order another owner's last reads before our writes.
  class SharedMemory {
   public:
    SharedMemory(std::shared_ptr<Buffer> slab, int64_t offset)
        : block_(new Block{std::move(slab), offset}) {}
    SharedMemory(const SharedMemory& other) noexcept : block_(other.block_) { ++block_->owners; }
    SharedMemory& operator=(SharedMemory other) noexcept {
      std::swap(block_, other.block_);
      return *this;
    }
    ~SharedMemory() {
      if (--block_->owners == 0) delete block_;
    }

    [[nodiscard]] bool is_shared() const { return block_->owners > 1; }
    [[nodiscard]] std::byte* data() const { return block_->slab->data() + block_->offset; }

   private:
    struct Block {
      std::shared_ptr<Buffer> slab;  // which other pages may lie in too
      int64_t offset;
      std::atomic<int64_t> owners{1};
    };
    Block* block_;
  };

  [[nodiscard]] Page page_at(std::byte* memory, int64_t* bytes = nullptr) const;
  // Replaces a page by a new one with the same tokens.
  void unshare(int64_t index);
  // Adds pages that are allocated together.
  void add_slab(int64_t count);

  Page layout_;
  int64_t page_bytes_ = 0;
  int64_t length_ = 0;
  size_t inherited_pages_ = 0;  // how many it had as a new fork
  std::vector<SharedMemory> pages_;
  std::vector<std::byte*> addresses_;  // of pages_, as attention wants them
  std::vector<float> anchors_;
};

}  // namespace softlane::detail
