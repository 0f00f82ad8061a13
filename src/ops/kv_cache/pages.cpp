#include "ops/kv_cache/pages.h"

#include <algorithm>
#include <cstring>

namespace softlane::detail {
namespace {

// A cache that has grown large takes its pages in slabs, which can lie on huge pages: decode reads
// them much faster. A fork starts small again, or every beam would pin a slab for a few tokens.
constexpr int64_t kSlabBytes = int64_t{4} << 20;
constexpr int64_t kSlabsFromBytes = 2 * kSlabBytes;

StoredRows rows_of_page(int64_t kv_heads, int64_t dim, DType dtype) {
  const int64_t shape[] = {kv_heads, KvPages::kTokens, dim};
  return {softlane_dense(nullptr, dtype, 3, shape),
          dtype == SOFTLANE_I8 ? softlane_dense(nullptr, SOFTLANE_BF16, 2, shape) : Tensor{}};
}

void copy_tokens(const Tensor& from, const Tensor& to, int64_t tokens) {
  for (int64_t head = 0; present(from) && head < from.shape[0]; ++head) {
    std::memcpy(address(to, offset_of(to, head)), address(from, offset_of(from, head)),
                tokens * from.strides[1] * element_size(from.dtype));
  }
}

}  // namespace

KvPages::KvPages(int64_t kv_heads, int64_t head_dim, int64_t value_dim, DType dtype)
    : layout_{rows_of_page(kv_heads, head_dim, dtype), rows_of_page(kv_heads, value_dim, dtype)},
      anchors_(dtype == SOFTLANE_I8 ? kv_heads * head_dim : 0) {
  (void)page_at(nullptr, &page_bytes_);
}

KvPages::Page KvPages::page_at(std::byte* memory, int64_t* bytes) const {
  Page page = layout_;
  Arena arena(memory);
  for (Tensor* part : {&page.k.rows, &page.v.rows, &page.k.scales, &page.v.scales}) {
    if (!present(*part)) continue;
    part->data = arena.take<std::byte>(row_bytes(part->dtype, element_count(*part)));
  }
  if (bytes != nullptr) *bytes = arena.used();
  return page;
}

void KvPages::unshare(int64_t index) {
  const SharedMemory own(std::make_shared<Buffer>(page_bytes_), 0);
  const Page from = page(index);
  const Page to = page_at(own.data());
  const int64_t tokens = std::clamp<int64_t>(length_ - index * kTokens, 0, kTokens);
  for (const auto side : {&Page::k, &Page::v}) {
    copy_tokens((from.*side).rows, (to.*side).rows, tokens);
    copy_tokens((from.*side).scales, (to.*side).scales, tokens);
  }
  pages_[index] = own;
  addresses_[index] = own.data();
}

KvPages KvPages::fork() const {
  const Tensor& k = layout_.k.rows;
  KvPages copy(k.shape[0], k.shape[2], layout_.v.rows.shape[2], k.dtype);
  const int64_t used = ceil_div(length_, kTokens);
  copy.length_ = length_;
  copy.anchors_ = anchors_;
  copy.inherited_pages_ = used;
  copy.pages_.assign(pages_.begin(), pages_.begin() + used);
  copy.addresses_.assign(addresses_.begin(), addresses_.begin() + used);
  // The source keeps its open page to itself, so what it has reserved stays good.
  if (length_ % kTokens != 0) copy.unshare(used - 1);
  return copy;
}

void KvPages::add_slab(int64_t count) {
  const auto slab = std::make_shared<Buffer>(count * page_bytes_);
  for (int64_t i = 0; i < count; ++i) {
    pages_.emplace_back(slab, i * page_bytes_);
    addresses_.push_back(pages_.back().data());
  }
}

void KvPages::make_room(int64_t length) {
  if (length <= length_) return;
  const auto needed = static_cast<size_t>(ceil_div(length, kTokens));
  const size_t had = pages_.size();
  for (size_t index = length_ / kTokens; index < std::min(needed, had); ++index) {
    if (pages_[index].is_shared()) unshare(static_cast<int64_t>(index));
  }
  if (needed <= had) return;
  const bool large =
      static_cast<int64_t>(needed - inherited_pages_) * page_bytes_ >= kSlabsFromBytes;
  try {
    while (pages_.size() < needed) add_slab(large ? ceil_div(kSlabBytes, page_bytes_) : 1);
  } catch (...) {
    // Memory has just run out, so give back what was taken.
    pages_.erase(pages_.begin() + static_cast<ptrdiff_t>(had), pages_.end());
    addresses_.resize(had);
    throw;
  }
}

}  // namespace softlane::detail
