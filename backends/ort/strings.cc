#include "backends/ort/strings.h"

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/string_ops.h"

namespace kerf::ort {
namespace {

constexpr std::array kPackedTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
                                     ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64};
constexpr std::array kStringTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING};

template <typename T>
std::span<const T> ElementsOf(Ort::ConstValue tensor) {
  return {static_cast<const T*>(tensor.GetTensorRawData()),
          tensor.GetTensorTypeAndShapeInfo().GetElementCount()};
}

template <typename T>
void Return(const Ort::KernelContext& context, size_t position, std::span<const T> elements) {
  Ort::UnownedValue output = context.GetOutput(position, {std::ssize(elements)});
  std::ranges::copy(elements, static_cast<T*>(output.GetTensorMutableRawData()));
}

void Unpack(const Ort::KernelContext& context) {
  const std::span bytes = ElementsOf<char>(context.GetInput(0));
  const std::span dims = ElementsOf<int64_t>(context.GetInput(1));
  std::string_view packed(bytes.data(), bytes.size());
  const std::optional<int64_t> count = string_ops::CountElements(packed);
  if (!count || count != ByteSize(DType::kUInt8, dims))
    throw Ort::Exception("the strings do not fill their shape", ORT_INVALID_ARGUMENT);
  Ort::UnownedValue strings = context.GetOutput(0, dims.data(), dims.size());
  for (size_t i = 0; const auto element = string_ops::Take(packed); ++i)
    std::ranges::copy(*element, strings.GetResizedStringTensorElementBuffer(i, element->size()));
}

void Pack(const Ort::KernelContext& context) {
  const Ort::ConstValue strings = context.GetInput(0);
  const Ort::TensorTypeAndShapeInfo info = strings.GetTensorTypeAndShapeInfo();
  std::string packed;
  for (size_t i = 0; i < info.GetElementCount(); ++i)
    string_ops::Append(strings.GetStringTensorElement(i), packed);
  Return<char>(context, 0, packed);
  Return<int64_t>(context, 1, info.GetShape());
}

template <const char* const& kName, const auto& kInputs, const auto& kOutputs, auto kCompute>
struct StringOp : Ort::CustomOpBase<StringOp<kName, kInputs, kOutputs, kCompute>,
                                    StringOp<kName, kInputs, kOutputs, kCompute>, true> {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the base calls these on an object.
  const char* GetName() const { return kName; }
  size_t GetInputTypeCount() const { return kInputs.size(); }
  size_t GetOutputTypeCount() const { return kOutputs.size(); }
  ONNXTensorElementDataType GetInputType(size_t index) const { return kInputs[index]; }
  ONNXTensorElementDataType GetOutputType(size_t index) const { return kOutputs[index]; }

  OrtStatus* CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/,
                            void** kernel) const {
    *kernel = new StringOp;
    return nullptr;
  }

  OrtStatus* ComputeV2(OrtKernelContext* context) const {
    try {
      kCompute(Ort::KernelContext(context));
      return nullptr;
    } catch (const Ort::Exception& error) {
      return Ort::Status(error).release();
    }
  }
  // NOLINTEND(readability-convert-member-functions-to-static)
};

}  // namespace

OrtCustomOpDomain* StringDomain() {
  static auto* const kStrings = [] {
    static const StringOp<string_ops::kUnpack, kPackedTypes, kStringTypes, Unpack> kUnpack;
    static const StringOp<string_ops::kPack, kStringTypes, kPackedTypes, Pack> kPack;
    auto* domain = new Ort::CustomOpDomain(string_ops::kDomain);
    domain->Add(&kUnpack);
    domain->Add(&kPack);
    return domain;
  }();
  return *kStrings;
}

}  // namespace kerf::ort
