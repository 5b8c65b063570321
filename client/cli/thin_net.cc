#include "client/cli/thin_net.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/onnx_op.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/output.h"
#include "client/cli/session.h"
#include "core/payload.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

using Checked = v1::CheckPartitionsResponse::Partition;

std::vector<std::string> PayloadsOfOnnx(const std::string& bytes) {
  std::vector<std::string> payloads;
  onnx::ModelProto model;
  if (bytes.find(onnx_op::kDomain) == std::string::npos || !model.ParseFromString(bytes))
    return payloads;
  for (const onnx::NodeProto& node : model.graph().node()) {
    if (node.domain() != onnx_op::kDomain || node.op_type() != onnx_op::kType) continue;
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.name() == onnx_op::kPayload) payloads.push_back(attribute.t().raw_data());
    }
  }
  return payloads;
}

std::vector<std::string> PayloadsOfCaffe2(const std::string& bytes) {
  std::vector<std::string> payloads;
  caffe2::NetDef net;
  if (bytes.find(onnx_op::kType) == std::string::npos || !net.ParseFromString(bytes))
    return payloads;
  for (const caffe2::OperatorDef& op : net.op()) {
    for (const caffe2::Argument& argument : op.arg()) {
      if (op.type() == onnx_op::kType && argument.name() == "onnx_model" &&
          Payload::Recognizes(argument.s()))
        payloads.push_back(argument.s());
    }
  }
  return payloads;
}

void AppendTensor(std::string* out, const v1::TensorBounds& bounds) {
  absl::StrAppend(out, bounds.name(), " ", FormatBounds(bounds));
}

std::string StateOf(const Checked& partition) {
  if (!partition.problem().empty()) return "cannot run: " + partition.problem();
  if (partition.fingerprint().empty()) return "waits for its host's weights";
  return partition.compiled() ? "compiled" : "stored";
}

void Print(const Checked& partition) {
  const v1::ListGraphsResponse::Name& name = partition.name();
  std::string title = absl::StrCat(name.model_id(), ":", name.position());
  if (!partition.fingerprint().empty())
    absl::StrAppend(&title, ", graph ", partition.fingerprint().substr(0, 16), ", version ",
                    name.version());
  std::cout << '\n';
  for (const std::string& line :
       {absl::StrCat(title, ", on ", partition.backend(), " with ",
                     FormatBytes(partition.weight_bytes()), " of weights"),
        "  inputs   " + absl::StrJoin(partition.inputs(), ", ", AppendTensor),
        "  outputs  " + absl::StrJoin(partition.outputs(), ", ", AppendTensor),
        "  state    " + StateOf(partition)})
    std::cout << Printable(line) << '\n';
}

}  // namespace

std::vector<std::string> PayloadsOf(const Job& job) {
  return job.onnx ? PayloadsOfOnnx(job.request.onnx_model())
                  : PayloadsOfCaffe2(job.request.caffe2_net());
}

absl::Status ExplainThin(const Flags& flags, std::vector<std::string> payloads) {
  if (!flags.html.empty() || flags.require_offload > 0) {
    return Invalid("%s is a thin model; give its source for --html and --require-offload",
                   Quote(flags.net.string()));
  }
  KERF_ASSIGN_OR_RETURN(const Payload first, Payload::Parse(payloads[0]));
  v1::CheckPartitionsRequest request;
  for (std::string& payload : payloads) request.add_payloads(std::move(payload));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::CheckPartitionsResponse response,
                        UnlessTooOld(client->CheckPartitions(request, first.affinity), *client,
                                     "to check a thin model"));
  if (flags.json) return PrintJson(response);
  const std::string judge =
      flags.server.empty() ? "A kerfd on the default store" : "kerfd at " + flags.server;
  std::cout << "A thin model with " << Count(response.partitions_size(), "graph") << ". "
            << Printable(judge) << (response.runnable() ? " can run it.\n" : " cannot run it.\n");
  for (const Checked& partition : response.partitions()) Print(partition);
  return absl::OkStatus();
}

}  // namespace kerf::cli
