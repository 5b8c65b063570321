#include "backends/ort/prepared_model.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "backends/provider/provider.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/precision/lower.h"

namespace kerf::ort {

using provider::Failure;

PreparedModel::PreparedModel(std::string_view model, std::span<const TensorView> weights)
    : weights_(weights.begin(), weights.end()) {
  if (!proto_.ParseFromString(model))
    throw Failure(ONNXIFI_STATUS_INVALID_PROTOBUF, "the model is not an ONNX model");
  // Those are what kerf expects, and ONNX Runtime would compute with them unchecked.
  for (onnx::ValueInfoProto& output : *proto_.mutable_graph()->mutable_output()) {
    if (output.type().has_tensor_type())
      output.mutable_type()->mutable_tensor_type()->clear_shape();
  }
  LowerPrecisions();
}

void PreparedModel::LowerPrecisions() {
  std::map<std::string_view, std::string_view> elements;
  for (const TensorView& weight : weights_) elements[weight.name] = weight.bytes;
  WeightPrecisions precisions = PrecisionsOf(proto_);
  // The others come with each run, as the tables that a host lends do.
  std::erase_if(precisions, [&](const auto& entry) { return !elements.contains(entry.first); });
  if (precisions.empty()) return;
  auto derived = kerf::LowerPrecisions(proto_, precisions,
                                       [&](const std::string& name) { return elements.at(name); });
  if (!derived.ok())
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL, std::string(derived.status().message()));
  derived_ = *std::move(derived);
  for (const auto& [name, tensor] : derived_)
    weights_.push_back({name, tensor.dtype, tensor.dims, tensor.bytes});
  std::set<std::string_view> inputs;
  for (const onnx::ValueInfoProto& input : proto_.graph().input()) inputs.insert(input.name());
  std::erase_if(weights_, [&](const TensorView& weight) { return !inputs.contains(weight.name); });
}

std::vector<TensorView> PreparedModel::MakeInitializers() {
  onnx::GraphProto& graph = *proto_.mutable_graph();
  std::set<std::string_view> unmatched;
  std::vector<TensorView> external;
  for (const TensorView& weight : weights_) {
    unmatched.insert(weight.name);
    onnx::TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(weight.name);
    initializer.set_data_type(static_cast<int>(weight.dtype));
    initializer.mutable_dims()->Assign(weight.dims.begin(), weight.dims.end());
    if (weight.bytes.size() <= kMaxInlineBytes) {
      initializer.set_raw_data(weight.bytes);
      continue;
    }
    initializer.set_data_location(onnx::TensorProto::EXTERNAL);
    onnx::StringStringEntryProto& location = *initializer.add_external_data();
    location.set_key("location");
    location.set_value("passed_in_memory");
    external.push_back(weight);
  }
  // An initializer that is also an input could be overridden, so ORT would not fold it.
  google::protobuf::erase_if(*graph.mutable_input(), [&](const onnx::ValueInfoProto& input) {
    return unmatched.erase(input.name()) > 0;
  });
  if (!unmatched.empty()) {
    throw Failure(ONNXIFI_STATUS_UNIDENTIFIED_NAME,
                  "the model has no weight " + Quote(*unmatched.begin()));
  }
  return external;
}

std::string PrecisionExtensions() {
  std::vector all = {Precision::kInt8Reduced, Precision::kBlock8, Precision::kBlock4};
  if (__builtin_cpu_supports("avx512vnni") || __builtin_cpu_supports("avxvnni"))
    all.push_back(Precision::kInt8);
  std::string extensions;
  for (const Precision precision : all)
    absl::StrAppend(&extensions, extensions.empty() ? "" : " ", kPrecisionExtensionPrefix,
                    Info(precision).name);
  return extensions;
}

}  // namespace kerf::ort
