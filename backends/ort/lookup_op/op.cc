#include "backends/ort/lookup_op/op.h"

#include <onnxruntime_c_api.h>

#include <algorithm>
#include <format>
#include <map>
#include <vector>

#include "base/text.h"
#include "kernels/pooled_lookup.h"

namespace kerf::ort {
namespace {

using lookup_op::Form;

const OrtApi* api = nullptr;

// A failure of the runtime's own, which goes back to it as it is.
struct RuntimeFailure {
  OrtStatus* status;
};

void Check(OrtStatus* status) {
  if (status != nullptr) throw RuntimeFailure{status};  // NOLINT(hicpp-exception-baseclass)
}

// No exception may cross into a host, whose C++ library is not ours.
template <typename Work>
OrtStatus* Guard(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const RuntimeFailure& failure) {
    return failure.status;
  } catch (const kernels::BadLookup& error) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, error.what());
  }
}

void RequireWellFormed(bool holds, std::string_view part) {
  if (!holds) throw std::runtime_error(std::format("a PooledLookup node has the wrong {}", part));
}

class Context final : public kernels::Runtime {
 public:
  explicit Context(OrtKernelContext* context) : context_(context) {}

  TensorView NextInput() {
    const OrtValue* value = nullptr;
    Check(api->KernelContext_GetInput(context_, next_input_++, &value));
    RequireWellFormed(value != nullptr, "inputs");
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    const int64_t* dims = nullptr;
    size_t rank = 0;
    Check(api->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
    const std::optional<DType> dtype = DTypeFromOnnx(type);
    if (!dtype) throw std::runtime_error("a PooledLookup node's input is no tensor of numbers");
    const void* data = nullptr;
    Check(api->GetTensorData(value, &data));
    const auto size = static_cast<size_t>(ByteSize(*dtype, {dims, rank}).value_or(0));
    return {"", *dtype, {dims, rank}, {static_cast<const char*>(data), size}};
  }

  float* Allocate(size_t output, std::span<const int64_t> dims) override {
    OrtValue* value = nullptr;
    Check(api->KernelContext_GetOutput(context_, output, dims.data(), dims.size(), &value));
    RequireWellFormed(value != nullptr, "outputs");
    void* data = nullptr;
    Check(api->GetTensorMutableData(value, &data));
    return static_cast<float*>(data);
  }

  void ParallelFor(size_t count, void (*run)(void*, size_t), void* context) override {
    Check(api->KernelContext_ParallelFor(context_, run, count, /*num_batch=*/0, context));
  }

 private:
  OrtKernelContext* context_;
  size_t next_input_ = 0;
};

// A field takes the numbers up to these.
constexpr int64_t MostOf(bool /*field*/) { return 1; }
constexpr auto MostOf(lookup_op::Storage /*field*/) { return lookup_op::Storage::kSeparate; }
constexpr auto MostOf(lookup_op::Pooling /*field*/) { return lookup_op::Pooling::kMax; }
constexpr auto MostOf(lookup_op::Bags /*field*/) { return lookup_op::Bags::kBounds; }
constexpr auto MostOf(lookup_op::Rest /*field*/) { return lookup_op::Rest::kPooled; }

class Kernel {
 public:
  explicit Kernel(const OrtKernelInfo* info) {
    size_t count = 0;
    Check(api->KernelInfo_GetOutputCount(info, &count));
    std::map<std::string_view, std::vector<int64_t>> fields;
    size_t inputs = 0;
    for (size_t i = 0; i < count; ++i) {
      forms_.emplace_back().ForEachField([&]<typename Field>(const char* name, Field& field) {
        if (i == 0) fields[name] = ReadNumbers(info, name, count);
        const int64_t number = fields[name][i];
        if constexpr (!std::is_same_v<Field, int64_t>)
          RequireWellFormed(number >= 0 && number <= static_cast<int64_t>(MostOf(field)), name);
        field = static_cast<Field>(number);
      });
      labels_.push_back(ReadLabel(info, i));
      inputs += forms_.back().input_count();
    }
    Check(api->KernelInfo_GetInputCount(info, &count));
    RequireWellFormed(count == inputs, "number of inputs");
  }

  // Called concurrently.
  void Compute(Context context) const {
    std::vector<kernels::Lookup> lookups(forms_.size());
    for (size_t i = 0; i < lookups.size(); ++i) {
      kernels::Lookup& lookup = lookups[i];
      lookup.form = forms_[i];
      lookup.label = labels_[i];
      lookup.table = context.NextInput();
      lookup.indices = context.NextInput();
      if (lookup.form.bags != lookup_op::Bags::kLastAxis) lookup.bags = context.NextInput();
      if (lookup.form.weighted) lookup.weights = context.NextInput();
      if (lookup.form.storage == lookup_op::Storage::kSeparate) lookup.scales = context.NextInput();
    }
    kernels::PoolLookups(lookups, context);
  }

 private:
  static std::vector<int64_t> ReadNumbers(const OrtKernelInfo* info, const char* name,
                                          size_t count) {
    std::vector<int64_t> numbers(count);
    Check(api->KernelInfoGetAttributeArray_int64(info, name, numbers.data(), &count));
    RequireWellFormed(count == numbers.size(), name);
    return numbers;
  }

  static std::string ReadLabel(const OrtKernelInfo* info, size_t lookup) {
    const std::string name = lookup_op::kLabelPrefix + std::to_string(lookup);
    size_t size = 0;
    Check(api->KernelInfoGetAttribute_string(info, name.c_str(), nullptr, &size));
    std::string label(size, '\0');
    Check(api->KernelInfoGetAttribute_string(info, name.c_str(), label.data(), &size));
    label.pop_back();
    return Printable(label);
  }

  std::vector<Form> forms_;
  std::vector<std::string> labels_;
};

OrtCustomOp DefineOp() {
  OrtCustomOp op{.version = ORT_API_VERSION};
  op.GetName = [](const OrtCustomOp*) { return lookup_op::kType; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetStartVersion = op.GetEndVersion = [](const OrtCustomOp*) { return lookup_op::kVersion; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
  op.GetInputType = [](const OrtCustomOp*, size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  };
  op.GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_VARIADIC; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.GetVariadicInputMinArity = [](const OrtCustomOp*) { return 2; };
  op.GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity = [](const OrtCustomOp*) { return 0; };
  op.GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 1; };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info,
                         void** kernel) { return Guard([&] { *kernel = new Kernel(info); }); };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return Guard([&] { static_cast<const Kernel*>(kernel)->Compute(Context(context)); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  return op;
}

}  // namespace

const OrtCustomOp* PooledLookupOp(const OrtApi& functions) {
  static const OrtCustomOp kOp = (api = &functions, DefineOp());
  return &kOp;
}

}  // namespace kerf::ort
