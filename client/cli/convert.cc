#include <climits>
#include <iostream>

#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/request.h"
#include "client/cli/session.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

// Turns the inputs that stand for weights into initializers. Returns those that stay inputs.
std::vector<std::string> EmbedWeights(const v1::Report& report, Job& job, onnx::ModelProto& model) {
  std::vector<std::string> unknown;
  std::set<std::string> embedded;
  for (const std::string& name : report.held_weights()) {
    const auto weight = job.weights.find(name);
    if (weight == job.weights.end()) {
      unknown.push_back(name);
      continue;
    }
    onnx::TensorProto& initializer = *model.mutable_graph()->add_initializer();
    initializer.set_name(name);
    WriteTensor(std::exchange(weight->second, {}), initializer);
    embedded.insert(name);
  }
  google::protobuf::erase_if(*model.mutable_graph()->mutable_input(),
                             [&](const auto& input) { return embedded.contains(input.name()); });
  model.clear_metadata_props();  // A plain model has no use for kerf's bounds.
  return unknown;
}

}  // namespace

absl::Status Convert(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_ONNX));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(*client, job.request, flags));

  onnx::ModelProto model;
  if (!model.ParseFromString(response.onnx_model()) || !model.has_graph()) {
    return absl::InternalError("the server returned no ONNX model");
  }
  const std::vector<std::string> unknown = EmbedWeights(response.report(), job, model);
  if (model.ByteSizeLong() > INT_MAX)
    return Invalid("the model would pass the 2 GiB that one ONNX file holds");
  KERF_RETURN_IF_ERROR(WriteFiles({{flags.out, model.SerializeAsString()}}));
  PrintWarnings(response.report());
  if (!unknown.empty()) {
    PrintWarning("the model takes " + Count(std::ssize(unknown), "weight") + ", such as " +
                 Quote(unknown[0]) + ", as inputs; give their values with --weights INIT_NET");
  }
  std::cout << Printable(flags.out.string()) << ": " << Count(model.graph().node_size(), "node")
            << " and " << Count(model.graph().initializer_size(), "weight") << '\n';
  return absl::OkStatus();
}

}  // namespace kerf::cli
