#include "server/planning/source.h"

#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/marks.h"
#include "kerf/v1/compiler.pb.h"
#include "onnx/onnx_pb.h"

namespace kerf::planning {
namespace {

using Source = store::v1::Record::Source;

absl::StatusOr<Source> SourceOf(onnx::ModelProto& model, std::string serialized) {
  KERF_ASSIGN_OR_RETURN(const std::set<Digest> weights, MarkedWeights(model));
  Source source;
  source.set_onnx_model(std::move(serialized));
  source.set_sha256(Digest::Of(source.onnx_model()).hex());
  for (const Digest& weight : weights) source.add_weight_sha256(weight.hex());
  return source;
}

std::optional<Source> SourceOfCaffe2(const v1::TransformRequest& request) {
  Source source;
  for (const v1::Weight& weight : request.weights()) {
    if (!weight.sha256().empty()) source.add_weight_sha256(weight.sha256());
  }
  if (source.weight_sha256().empty() && !request.weights().empty()) return std::nullopt;
  // Without all that only says where to cut.
  v1::TransformRequest convert;
  convert.set_goal(v1::GOAL_ONNX);
  convert.set_caffe2_net(request.caffe2_net());
  *convert.mutable_inputs() = request.inputs();
  *convert.mutable_weights() = request.weights();
  convert.set_max_batch_size(request.max_batch_size());
  convert.set_max_seq_size(request.max_seq_size());
  source.set_caffe2_request(convert.SerializeAsString());
  source.set_sha256(Digest::Of(source.caffe2_request()).hex());
  return source;
}

}  // namespace

std::optional<Source> SourceOf(const v1::TransformRequest& request,
                               const v1::TransformResponse& response) {
  // A record has the partitions too, and is one message.
  if (request.ByteSizeLong() > kMaxMessageBytes / 4) return std::nullopt;
  if (request.has_caffe2_net()) return SourceOfCaffe2(request);
  onnx::ModelProto model;
  if (!model.ParseFromString(request.onnx_model())) return std::nullopt;
  if (request.freeze_initializers()) FreezeInitializers(*model.mutable_graph());
  absl::StatusOr<Source> source = SourceOf(
      model, request.freeze_initializers() ? model.SerializeAsString() : request.onnx_model());
  if (!source.ok()) return std::nullopt;
  source->set_thin_sha256(Digest::Of(response.onnx_model()).hex());
  return *std::move(source);
}

absl::StatusOr<Source> SourceOfConverted(const v1::TransformRequest& request,
                                         const v1::TransformResponse& response) {
  onnx::ModelProto model;
  if (!model.ParseFromString(response.onnx_model()) || !model.has_graph())
    return absl::InternalError("the conversion gave no ONNX model");
  std::map<std::string, Digest> digests;
  for (const v1::Weight& weight : request.weights()) {
    if (const auto digest = Digest::Parse(weight.sha256())) digests.emplace(weight.name(), *digest);
  }
  for (const std::string& name : response.report().held_weights()) {
    if (!digests.contains(name)) {
      return Invalid("weight %s has no values; give the init net that has them with --weights",
                     Quote(name));
    }
  }
  MarkInputs(digests, *model.mutable_graph());
  model.clear_metadata_props();  // A plain model has no use for kerf's bounds.
  return SourceOf(model, model.SerializeAsString());
}

}  // namespace kerf::planning
