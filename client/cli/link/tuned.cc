#include "client/cli/link/tuned.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/session.h"
#include "core/onnx/import.h"
#include "core/onnx/marks.h"
#include "core/precision/lower.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

absl::Status CheckCanHold(const Flags& flags, Precision precision) {
  if (precision == Precision::kRows8 && !flags.kernels)
    return Invalid("the recipe has 8-bit rows, which only kerf's kernel reads; add --kernels");
  if (precision == Precision::kInt8 && flags.portable)
    return Invalid("the recipe's int8 needs a CPU with VNNI, so it cannot be --portable");
  return absl::OkStatus();
}

// The plan says which partition each weight is in.
absl::StatusOr<WeightPrecisions> PrecisionsFor(Flags flags, const Job& job) {
  flags.server.clear();  // A linked model runs here.
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  v1::TransformRequest request = job.request;
  request.set_goal(v1::GOAL_EXPLAIN);
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response,
                        Ask(*client, request, flags, "reading the recipe"));
  WeightPrecisions precisions;
  for (const v1::Report::Partition& partition : response.report().partitions()) {
    if (!IsLinkable(partition.backend_version())) {
      return Invalid("a linked model cannot use the recipe's engine %s; tune it with --link",
                     Quote(partition.backend()));
    }
    for (const v1::Report::Operand& operand : partition.operands()) {
      const Precision precision = PrecisionNamed(operand.precision()).value_or(Precision::kFloat32);
      KERF_RETURN_IF_ERROR(CheckCanHold(flags, precision));
      // A linked model has one form of a weight, so it is exact if any partition needs that.
      Precision& chosen = precisions.try_emplace(operand.weight(), precision).first->second;
      if (chosen != precision) chosen = Precision::kFloat32;
    }
  }
  std::erase_if(precisions, [](const auto& entry) { return entry.second == Precision::kFloat32; });
  return precisions;
}

}  // namespace

bool IsLinkable(std::string_view backend_version) {
  return backend_version.starts_with("onnxruntime-") && !absl::StrContains(backend_version, '+');
}

absl::Status ApplyRecipe(const Flags& flags, const Job& job, LinkSource& source) {
  KERF_ASSIGN_OR_RETURN(const WeightPrecisions precisions, PrecisionsFor(flags, job));
  if (precisions.empty()) return absl::OkStatus();
  onnx::ModelProto model;
  if (!model.ParseFromString(source.model)) return Invalid("the model is nested too deep");
  Analysis analysis;
  KERF_RETURN_IF_ERROR(ImportOnnx(model, {}, analysis).status());
  const std::map<std::string, Digest> digests = analysis.digests.KnownOf(analysis.graph);
  std::string elements;
  const auto read = [&](const std::string& name) -> absl::StatusOr<std::string_view> {
    const auto digest = digests.find(name);
    if (digest == digests.end() || !source.weights.contains(digest->second.hex()))
      return Invalid("weight %s has no elements to lower", Quote(name));
    const WeightReader& reader = source.weights.at(digest->second.hex());
    KERF_ASSIGN_OR_RETURN(elements, reader.read(0, reader.size));
    return elements;
  };
  KERF_ASSIGN_OR_RETURN(auto derived, LowerPrecisions(model, precisions, read));
  source.derived = std::make_shared<const std::map<std::string, Tensor>>(std::move(derived));
  std::map<std::string, Digest> marks;
  for (const auto& [name, tensor] : *source.derived) {
    const Digest& digest = marks.emplace(name, Digest::Of(tensor.bytes)).first->second;
    source.weights[digest.hex()] = WeightReader::Of(tensor.bytes);
  }
  MarkInputs(marks, *model.mutable_graph());
  const auto describe = [](std::string* out, const v1::Tuning& tuning) {
    absl::StrAppend(out, tuning.backend(), " ", tuning.precision());
  };
  NoteTuning(absl::StrJoin(job.request.tunings(), "; ", describe), model);
  source.model = model.SerializeAsString();
  return absl::OkStatus();
}

}  // namespace kerf::cli
