#include "core/check_tensor.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"

namespace softlane::detail {
namespace {

bool product_fits(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxElements &&
         product >= -kMaxElements;
}

void check_sizes(const char* name, const Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : shape_of(tensor)) {
    if (size < 0) fail(name, "its shape ", shape_text(shape_of(tensor)), " has a negative size");
    if (!product_fits(count, std::max<int64_t>(size, 1), count)) {
      fail(name, "the product of its shape ", shape_text(shape_of(tensor)), " overflows");
    }
  }
  for (int axis = 0; axis < tensor.rank; ++axis) {
    int64_t reach = 0;
    if (!product_fits(std::max<int64_t>(tensor.shape[axis] - 1, 1), tensor.strides[axis], reach)) {
      fail(name, "its stride ", tensor.strides[axis], " on axis ", axis, " overflows");
    }
  }
}

void check_blocks(const char* name, const Tensor& tensor) {
  const int last = tensor.rank - 1;
  if (last < 0 || tensor.shape[last] % kBlockElements != 0) {
    fail(name, "its shape is ", shape_text(shape_of(tensor)), ", but ",
         softlane_dtype_name(tensor.dtype), " needs a last size that is a multiple of ",
         kBlockElements);
  }
  if (tensor.strides[last] != 1) {
    fail(name, "its last stride is ", tensor.strides[last], ", but ",
         softlane_dtype_name(tensor.dtype), " needs 1");
  }
}

}  // namespace

std::string shape_text(Shape shape) {
  std::string text = "[";
  for (const int64_t size : shape) text.append(text.size() > 1 ? ", " : "") += std::to_string(size);
  return text + "]";
}

void check_type(const char* name, DType dtype, Types types) {
  if (element_size(dtype) != 0 && (types & type_bit(dtype)) != 0) return;
  std::string allowed;
  for (DType known = SOFTLANE_F32; element_size(known) != 0; ++known) {
    if ((types & type_bit(known)) == 0) continue;
    allowed.append(allowed.empty() ? "" : ", ").append(softlane_dtype_name(known));
  }
  fail_with(SOFTLANE_INVALID_TYPE, name, "its element type is ", softlane_dtype_name(dtype),
            ", but must be one of: ", allowed);
}

void check_tensor(const char* name, const Tensor& tensor, Types types, int min_rank, int max_rank) {
  if (!present(tensor) && tensor.data == nullptr) fail(name, "is required");
  check_type(name, tensor.dtype, types);
  if (tensor.rank < min_rank || tensor.rank > max_rank) {
    if (min_rank == max_rank) fail(name, "has ", tensor.rank, " axes, but needs ", min_rank);
    fail(name, "has ", tensor.rank, " axes, but needs ", min_rank, " to ", max_rank);
  }
  check_sizes(name, tensor);
  if (is_block_type(tensor.dtype)) check_blocks(name, tensor);
}

bool check_optional(const char* name, const Tensor& tensor, Types types, int min_rank,
                    int max_rank) {
  if (!present(tensor) && tensor.data == nullptr) return false;
  check_tensor(name, tensor, types, min_rank, max_rank);
  return true;
}

void check_shape(const char* name, const Tensor& tensor, Shape expected) {
  if (!std::ranges::equal(shape_of(tensor), expected)) {
    fail(name, "its shape is ", shape_text(shape_of(tensor)), ", but must be ",
         shape_text(expected));
  }
}

Tensor broadcast_to(const char* name, const Tensor& tensor, Shape shape) {
  Tensor view{tensor.data, tensor.dtype, static_cast<int32_t>(shape.size()), {}, {}};
  std::ranges::copy(shape, view.shape);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const int target = axis + view.rank - tensor.rank;
    if (target < 0 || tensor.shape[axis] != view.shape[target]) {
      fail(name, "its shape ", shape_text(shape_of(tensor)), " does not broadcast to ",
           shape_text(shape));
    }
    view.strides[target] = tensor.strides[axis];
  }
  return view;
}

Tensor with_rank(const Tensor& tensor, int rank) {
  Tensor view{tensor.data, tensor.dtype, rank, {}, {}};
  const int added = rank - tensor.rank;
  std::fill_n(view.shape, added, 1);
  std::copy_n(tensor.shape, tensor.rank, view.shape + added);
  std::copy_n(tensor.strides, tensor.rank, view.strides + added);
  return view;
}

}  // namespace softlane::detail
