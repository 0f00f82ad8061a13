#include "node.h"

namespace softlane::ort {
namespace {

softlane_dtype dtype_from(ONNXTensorElementDataType type, size_t input) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return SOFTLANE_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      return SOFTLANE_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16:
      return SOFTLANE_BF16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
      return SOFTLANE_BOOL;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return SOFTLANE_I64;
    default:
      refuse("input " + std::to_string(input), "has an element type that softlane does not take");
  }
}

bool succeeded(OrtStatus* status) { return Ort::Status(status).IsOK(); }

void run_on_session_pool(void* context, softlane_task task, void* task_data, size_t count) {
  // It fails only for a null context.
  succeeded(Ort::GetApi().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(context), task,
                                                    count, /*num_batch=*/0, task_data));
}

}  // namespace

void refuse(const std::string& argument, const std::string& reason) {
  throw Error(SOFTLANE_INVALID_ARGUMENT, argument + ": " + reason);
}

Tensor broadcast(const char* name, const Tensor& tensor, Shape leading, int64_t rows,
                 int64_t cols) {
  if (!present(tensor)) return tensor;
  Shape shape = std::move(leading);
  shape.insert(shape.end(), {rows, cols});
  const int rank = static_cast<int>(shape.size());
  if (tensor.rank > rank) refuse(name, "has too many axes");
  Shape strides(rank);
  for (int axis = -rank; axis < 0; ++axis) {
    if (extent(tensor, axis) == 1) continue;
    if (extent(tensor, axis) != shape[rank + axis]) refuse(name, "does not broadcast");
    strides[rank + axis] = tensor.strides[tensor.rank + axis];
  }
  return view(tensor.data, tensor.dtype, shape, strides);
}

Tensor at_first_axis(const Tensor& tensor, int64_t index) {
  if (!present(tensor)) return tensor;
  const auto rest = static_cast<size_t>(tensor.rank - 1);
  return view(element(tensor, index * tensor.strides[0]), tensor.dtype,
              Sizes(tensor.shape + 1, rest), Sizes(tensor.strides + 1, rest));
}

Tensor by_head(const std::string& name, const Tensor& tensor, int64_t heads) {
  if (tensor.rank == 4) return tensor;
  if (tensor.rank != 3) refuse(name, "must have 3 or 4 axes");
  if (heads < 1 || tensor.shape[2] % heads != 0) {
    refuse(name, "has 3 axes, so it needs a head count that divides the last");
  }
  const Shape split{tensor.shape[0], tensor.shape[1], heads, tensor.shape[2] / heads};
  return transposed(view(tensor.data, tensor.dtype, split), 1, 2);
}

int64_t Attributes::integer(const char* name, int64_t fallback) const {
  int64_t value = 0;
  return succeeded(Ort::GetApi().KernelInfoGetAttribute_int64(info_, name, &value)) ? value
                                                                                    : fallback;
}

std::optional<float> Attributes::number(const char* name) const {
  float value = 0;
  if (!succeeded(Ort::GetApi().KernelInfoGetAttribute_float(info_, name, &value))) return {};
  return value;
}

Shape Attributes::integers(const char* name) const {
  size_t count = 0;
  if (!succeeded(Ort::GetApi().KernelInfoGetAttributeArray_int64(info_, name, nullptr, &count))) {
    return {};
  }
  return Ort::ConstKernelInfo(info_).GetAttributes<int64_t>(name);
}

Tensor Run::input(size_t index) const {
  const Ort::KernelContext node(context_);
  if (index >= node.GetInputCount()) return {};
  const Ort::ConstValue value = node.GetInput(index);
  if (value == nullptr) return {};
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const Shape shape = info.GetShape();
  return view(value.GetTensorRawData(), dtype_from(info.GetElementType(), index), shape);
}

Tensor Run::output(size_t index, const Shape& shape) const {
  const Ort::KernelContext node(context_);
  if (index >= node.GetOutputCount()) return {};
  Ort::UnownedValue value = node.GetOutput(index, shape);
  if (value == nullptr) return {};
  return view(value.GetTensorMutableRawData(), output_type_, shape);
}

// ONNX Runtime does not tell its pool's size. Workers take tasks from one queue, so on a smaller
// pool the extra ones only find it empty.
Context Run::context() const {
  return {.threads = default_threads(), .parallel_for = run_on_session_pool, .pool = context_};
}

}  // namespace softlane::ort
