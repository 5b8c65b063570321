#include "core/onnx/marks.h"

#include "base/status.h"
#include "base/text.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf {

void Mark(std::string_view digest, onnx::TensorProto& tensor) {
  onnx::StringStringEntryProto& mark = *tensor.add_metadata_props();
  mark.set_key(kDigestKey);
  mark.set_value(digest);
}

void SetExternal(const std::string& location, uint64_t offset, uint64_t size,
                 onnx::TensorProto& tensor) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  const auto add = [&](std::string_view key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", location);
  add("offset", std::to_string(offset));
  add("length", std::to_string(size));
}

absl::StatusOr<std::set<Digest>> MarkedWeights(onnx::ModelProto& model) {
  std::set<Digest> digests;
  KERF_RETURN_IF_ERROR(ForEachTensor(model, [&](const onnx::TensorProto& tensor) {
    const std::optional<std::string> mark = DigestMark(tensor);
    if (!mark) return absl::OkStatus();
    const std::optional<Digest> digest = Digest::Parse(*mark);
    if (!digest) return Invalid("weight %s has no elements and no digest", Quote(tensor.name()));
    digests.insert(*digest);
    return absl::OkStatus();
  }));
  return digests;
}

void MarkInputs(const std::map<std::string, Digest>& digests, onnx::GraphProto& graph) {
  for (const onnx::ValueInfoProto& input : graph.input()) {
    const auto digest = digests.find(input.name());
    if (digest == digests.end()) continue;
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(input.name());
    tensor.set_data_type(input.type().tensor_type().elem_type());
    for (const auto& dim : input.type().tensor_type().shape().dim())
      tensor.add_dims(dim.dim_value());
    Mark(digest->second.hex(), tensor);
  }
  google::protobuf::erase_if(*graph.mutable_input(),
                             [&](const auto& input) { return digests.contains(input.name()); });
}

void FreezeInitializers(onnx::GraphProto& graph) {
  std::set<std::string_view> names;
  for (const onnx::TensorProto& tensor : graph.initializer()) names.insert(tensor.name());
  google::protobuf::erase_if(*graph.mutable_input(),
                             [&](const auto& input) { return names.contains(input.name()); });
}

}  // namespace kerf
