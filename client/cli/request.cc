#include "client/cli/request.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/overwrite.h"
#include "client/cli/progress.h"
#include "client/cli/recipe.h"
#include "client/cli/spec.h"
#include "core/caffe2/import.h"
#include "core/caffe2/init_net.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::cli {
namespace {

absl::Status AddHints(const Flags& flags, v1::TransformRequest& request) {
  std::vector<v1::TensorBounds> hints;
  std::set<std::string> names;
  for (const std::string& text : flags.inputs) {
    KERF_ASSIGN_OR_RETURN(hints.emplace_back(), ParseInputFlag(text));
    names.insert(hints.back().name());
  }
  google::protobuf::erase_if(*request.mutable_inputs(), [&](const v1::TensorBounds& input) {
    return names.contains(input.name());
  });
  request.mutable_inputs()->Add(hints.begin(), hints.end());
  return absl::OkStatus();
}

void AddPacked(const std::set<std::string>& hinted,
               const std::map<std::string, v1::Weight*>& listed, Job& job) {
  for (const auto& [name, packing] : caffe2::ReadPackings(job.init_net)) {
    if (hinted.contains(name) || !IsValidName(name) || !IsValidName(packing.source)) continue;
    v1::Weight& weight = listed.contains(name) ? *listed.at(name) : *job.request.add_weights();
    weight.set_name(name);
    weight.set_dtype(Info(DType::kFloat16).name);
    weight.mutable_packing()->set_source(packing.source);
    weight.mutable_packing()->set_axis(packing.axis);
    weight.mutable_packing()->set_transposed(packing.transposed);
  }
}

// A recipe is for one set of weights.
bool NeedsDigests(const Flags& flags, const Job& job) {
  return job.request.goal() == v1::GOAL_UNSPECIFIED || !flags.recipe.empty();
}

// Exported init nets also fill the net's inputs with a placeholder, so a hint outranks a fill.
absl::Status AddWeights(const Flags& flags, Job& job) {
  const std::filesystem::path& path = flags.weights;
  absl::StatusOr<std::vector<caffe2::Fill>> fills = caffe2::ReadFills(job.init_net);
  if (!fills.ok()) return Within(Quote(path.string()), fills.status());
  if (fills->empty() && !job.init_net.op().empty()) {
    return Invalid("%s fills no blob; check that it is the init net", Quote(path.string()));
  }
  std::set<std::string> hinted;
  for (const v1::TensorBounds& input : job.request.inputs()) hinted.insert(input.name());
  std::map<std::string, v1::Weight*> listed;
  for (v1::Weight& weight : *job.request.mutable_weights()) listed[weight.name()] = &weight;
  for (auto& [name, tensor, known] : *fills) {
    if (hinted.contains(name) || !IsValidName(name)) continue;
    const bool in_spec = listed.contains(name);
    v1::Weight& weight = in_spec ? *listed[name] : *job.request.add_weights();
    if (in_spec && (weight.dtype() != Info(tensor.dtype).name ||
                    !std::ranges::equal(weight.dims(), tensor.dims))) {
      return Invalid("weight %s is %s in %s, but not in the spec; drop it from the spec",
                     Quote(name), tensor.type().ToString(), Quote(path.string()));
    }
    weight.set_name(name);
    weight.set_dtype(Info(tensor.dtype).name);
    weight.mutable_dims()->Assign(tensor.dims.begin(), tensor.dims.end());
    if (!known) continue;
    if (NeedsDigests(flags, job)) weight.set_sha256(Digest::Of(tensor.bytes).hex());
    if (tensor.bytes.size() <= kMaxInlineBytes && tensor.Integers())
      weight.set_values(tensor.bytes);
    job.weights[name] = std::move(tensor);
  }
  AddPacked(hinted, listed, job);
  return absl::OkStatus();
}

// Without a hint, an input's placeholder would be compiled in as a weight, and every run would give
// the same answer.
absl::Status CheckHasInput(const caffe2::NetDef& net, const v1::TransformRequest& request) {
  const absl::StatusOr<Graph> graph = caffe2::ImportNet(net, Spec());
  if (!graph.ok() || graph->inputs().empty()) return absl::OkStatus();  // The server will say more.
  std::set<std::string_view> weights;
  for (const v1::Weight& weight : request.weights()) weights.insert(weight.name());
  for (const Node& node : graph->nodes()) {
    for (const ValueId id : node.inputs) {
      const Value& value = graph->value(id);
      if (value.role == Value::Role::kInput && !weights.contains(value.name))
        return absl::OkStatus();
    }
  }
  return Invalid(
      "the init net fills every blob that the net reads, such as %s; name the real inputs "
      "with --input NAME=DIMS",
      Quote(graph->value(graph->inputs()[0]).name));
}

// An init net makes its blobs of nothing, so it reads none that it has not written.
bool IsInitNet(const caffe2::NetDef& net) {
  std::set<std::string_view> written;
  for (const caffe2::OperatorDef& op : net.op()) {
    if (!std::ranges::all_of(op.input(),
                             [&](std::string_view name) { return written.contains(name); }))
      return false;
    written.insert(op.output().begin(), op.output().end());
  }
  return !net.op().empty();
}

absl::Status AddCaffe2Net(const Flags& flags, Job& job) {
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef net, ReadNet(flags.net));
  if (!flags.weights.empty()) {
    KERF_ASSIGN_OR_RETURN(job.init_net, ReadNet(flags.weights));
  }
  if (IsInitNet(net)) {
    if (!job.init_net.op().empty() && !IsInitNet(job.init_net)) {
      return Invalid(
          "the nets are swapped: %s is the init net, for --weights, and %s the predict net",
          Quote(flags.net.string()), Quote(flags.weights.string()));
    }
    PrintWarning(Quote(flags.net.string()) +
                 " reads no input, like an init net; NET is the predict net");
  }
  KERF_ASSIGN_OR_RETURN(*job.request.mutable_caffe2_net(),
                        caffe2::SerializeNetDef(net, caffe2::Encoding::kBinary));
  if (flags.weights.empty()) return absl::OkStatus();
  KERF_RETURN_IF_ERROR(AddWeights(flags, job));
  return CheckHasInput(net, job.request);
}

absl::Status AddOnnxModel(const Flags& flags, Job& job) {
  if (!flags.weights.empty())
    return Invalid("--weights is for Caffe2 nets; an ONNX model has its own");
  KERF_ASSIGN_OR_RETURN(job.onnx, OnnxFile::Open(flags.net, NeedsDigests(flags, job)));
  job.request.set_onnx_model(job.onnx->TakeModel());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::TensorBounds> ParseInputFlag(std::string_view text) {
  absl::Status malformed =
      Invalid("%s is not NAME=DIMS[:DTYPE], such as data=4,3,224,224:float32", Quote(text));
  // Blob names may hold '=' and ':', so the last '=' is ours.
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || !IsValidName(text.substr(0, equals))) return malformed;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text.substr(equals + 1), absl::MaxSplits(':', 1));
  v1::TensorBounds hint;
  hint.set_name(text.substr(0, equals));
  hint.set_dtype(absl::StripAsciiWhitespace(parts.second));
  if (hint.dtype() == "string") hint.clear_dtype();  // Only an ONNX model has those, and says so.
  if (!hint.dtype().empty() && !DTypeNamed(hint.dtype()))
    return Invalid("%s is not a dtype, such as int64%s", Quote(hint.dtype()),
                   DidYouMean(hint.dtype(), AllDTypes() | std::views::transform(&DTypeInfo::name)));
  if (parts.first.empty()) return hint;  // A scalar.
  for (const std::string_view dim : absl::StrSplit(parts.first, absl::ByAnyChar(",xX"))) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(dim, &size) || size < 0) return malformed;
    hint.add_dims(size);
  }
  return hint;
}

absl::StatusOr<std::pair<std::string, int64_t>> ParseDimFlag(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::string_view name = absl::StripAsciiWhitespace(text.substr(0, equals));
  int64_t bound = 0;
  if (equals == std::string_view::npos || !IsValidName(name) ||
      !absl::SimpleAtoi(text.substr(equals + 1), &bound) || bound < 0) {
    return Invalid("%s is not NAME=N, such as height=1024", Quote(text));
  }
  return std::pair(std::string(name), bound);
}

absl::StatusOr<std::pair<std::string, double>> ParsePadFlag(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::string_view name = absl::StripAsciiWhitespace(text.substr(0, equals));
  double value = 0;
  if (equals == std::string_view::npos || !IsValidName(name) ||
      !absl::SimpleAtod(text.substr(equals + 1), &value))
    return Invalid("%s is not NAME=VALUE, such as attention_mask=0", Quote(text));
  return std::pair(std::string(name), value);
}

absl::StatusOr<v1::PositionRange> ParseBlockFlag(std::string_view text) {
  const std::vector<std::string_view> ends = absl::StrSplit(text, absl::MaxSplits('-', 1));
  int64_t first = 0;
  int64_t last = 0;
  if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
      first > last) {
    return Invalid("%s is not an op's position or a range of them, such as 7-9", Quote(text));
  }
  v1::PositionRange range;
  range.set_first(first);
  range.set_last(last);
  return range;
}

namespace {

absl::Status AddPadding(const Flags& flags, v1::TransformRequest& request) {
  for (const std::string& text : flags.pad) {
    KERF_ASSIGN_OR_RETURN(const auto pad, ParsePadFlag(text));
    if (!request.mutable_pad()->insert({pad.first, pad.second}).second)
      return Invalid("--pad names %s twice", Quote(pad.first));
  }
  return absl::OkStatus();
}

absl::Status AddRecipe(const Flags& flags, Job& job) {
  if (flags.recipe.empty()) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Read(flags.recipe));
  if (recipe.model_sha256 != ModelDigest(job.request)) {
    return Invalid(
        "the recipe %s was made for another model or other weights than %s%s; run 'kerf tune' on "
        "this one",
        Quote(flags.recipe.string()), Quote(flags.net.string()),
        job.onnx || !flags.weights.empty() ? "" : " without --weights");
  }
  job.limit = recipe.limit;
  job.request.mutable_tunings()->Assign(recipe.partitions.begin(), recipe.partitions.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Job> ReadJob(const Flags& flags, v1::Goal goal) {
  const Progress progress("reading the net");
  Job job;
  v1::TransformRequest& request = job.request;
  request.set_goal(goal);
  if (!flags.spec.empty()) {
    KERF_ASSIGN_OR_RETURN(const std::string json, ReadUsersFile(flags.spec));
    KERF_RETURN_IF_ERROR(Within(Quote(flags.spec.string()), ParseSpec(json, request)));
  }
  KERF_RETURN_IF_ERROR(AddHints(flags, request));
  KERF_RETURN_IF_ERROR(IsOnnxPath(flags.net) ? AddOnnxModel(flags, job) : AddCaffe2Net(flags, job));
  job.input_files = InputsOf(flags);
  if (job.onnx) std::ranges::copy(job.onnx->data_files(), std::back_inserter(job.input_files));
  KERF_RETURN_IF_ERROR(RefuseOverwrite(OutputsOf(flags), job.input_files));
  for (const std::string& text : flags.dims) {
    KERF_ASSIGN_OR_RETURN(const auto dim, ParseDimFlag(text));
    (*request.mutable_dim_bounds())[dim.first] = dim.second;
  }
  KERF_RETURN_IF_ERROR(AddPadding(flags, request));
  KERF_RETURN_IF_ERROR(AddRecipe(flags, job));
  request.set_freeze_initializers(flags.freeze_initializers);
  if (flags.max_batch) request.set_max_batch_size(*flags.max_batch);
  if (flags.max_seq) request.set_max_seq_size(*flags.max_seq);
  for (const std::string& text : flags.block) {
    KERF_ASSIGN_OR_RETURN(*request.add_blocked_positions(), ParseBlockFlag(text));
  }
  request.mutable_blocked_op_types()->Assign(flags.block_ops.begin(), flags.block_ops.end());
  request.set_model_id(flags.model_id);
  request.set_backend(flags.backend);
  request.set_min_ops(flags.min_ops);
  request.set_weights_version(flags.weights_version);
  request.set_affinity(flags.affinity);
  if (flags.offload == "worthwhile") request.set_offload(v1::OFFLOAD_WORTHWHILE);
  request.set_offload_lookups(flags.offload_lookups);
  request.set_adjust_batch_ops(flags.adjust_batch == "ops");
  request.set_hold_weights(!flags.out_weights.empty());
  request.set_lend_tables(true);
  request.set_keep_edge_ops(flags.keep_edge_ops);
  request.set_netdef_payloads(flags.netdef_payloads);
  request.set_debug(!flags.debug.empty());
  return job;
}

}  // namespace kerf::cli
