// The entry point that ONNX Runtime looks for, and the signatures of the operators it registers.
#include <deque>
#include <exception>
#include <utility>

#include "node.h"

namespace softlane::ort {
namespace {

using Type = ONNXTensorElementDataType;
constexpr Type kAnyType = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
constexpr Type kF32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr Type kI64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;

template <class Call>
OrtStatus* status_of(const Call& call) {
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  }
}

struct Signature {
  const char* name;
  Kernel (*create)(const Attributes&);
  std::vector<Type> inputs;
  size_t required_inputs;
  size_t outputs = 1;  // all but the first are optional
};

struct Node {
  Kernel kernel;
  softlane_dtype dtype;

  OrtStatus* ComputeV2(OrtKernelContext* context) const {
    return status_of([&] { kernel(Run(context, dtype)); });
  }
};

// One operator for one float type. ONNX Runtime chooses among those of a name by input types.
class Operator : public Ort::CustomOpBase<Operator, Node, /*WithStatus=*/true> {
 public:
  Operator(Signature signature, Type type, softlane_dtype dtype)
      : signature_(std::move(signature)), type_(type), dtype_(dtype) {}

  OrtStatus* CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** node) const {
    return status_of([&] { *node = new Node{signature_.create(Attributes(info)), dtype_}; });
  }

  [[nodiscard]] const char* GetName() const { return signature_.name; }
  [[nodiscard]] size_t GetInputTypeCount() const { return signature_.inputs.size(); }
  [[nodiscard]] Type GetInputType(size_t index) const { return signature_.inputs[index]; }
  [[nodiscard]] size_t GetOutputTypeCount() const { return signature_.outputs; }
  [[nodiscard]] Type GetOutputType(size_t /*index*/) const { return type_; }

  [[nodiscard]] OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t index) const {
    return index < signature_.required_inputs ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  }
  static OrtCustomOpInputOutputCharacteristic GetOutputCharacteristic(size_t index) {
    return index == 0 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  }

 private:
  Signature signature_;
  Type type_;
  softlane_dtype dtype_;
};

std::vector<Signature> signatures(Type t) {
  return {{"Attention", attention_kernel, {t, t, t, kAnyType, t, t, kI64}, 3, 4},
          {"FusedAttention", fused_attention_kernel, {t, t, t, t, kF32, t}, 3},
          {"Softmax", softmax_kernel, {t}, 1},
          {"LogSoftmax", log_softmax_kernel, {t}, 1},
          {"RotaryEmbedding", rotary_embedding_kernel, {t, t, t, kI64}, 3}};
}

// Sessions point into this for as long as the library is loaded.
class Domain {
 public:
  Domain() {
    add(kF32, SOFTLANE_F32);
    add(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, SOFTLANE_F16);
    add(ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, SOFTLANE_BF16);
  }
  [[nodiscard]] OrtCustomOpDomain* get() const { return domain_; }

 private:
  void add(Type type, softlane_dtype dtype) {
    for (const Signature& signature : signatures(type)) {
      domain_.Add(&operators_.emplace_back(signature, type, dtype));
    }
  }

  std::deque<Operator> operators_;
  Ort::CustomOpDomain domain_{"softlane"};
};

}  // namespace
}  // namespace softlane::ort

extern "C" __attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(
    OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, "softlane: this ONNX Runtime is older than the headers it was built with");
  }
  Ort::InitApi(api);
  return softlane::ort::status_of([&] {
    softlane::default_isa();  // reports a bad SOFTLANE_ISA now, not in the first run
    static const softlane::ort::Domain domain;
    Ort::ThrowOnError(api->AddCustomOpDomain(options, domain.get()));
  });
}
