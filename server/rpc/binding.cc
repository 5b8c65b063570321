#include "server/rpc/binding.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/string_ops.h"
#include "base/suggest.h"
#include "base/text.h"
#include "inference/inference.pb.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf::calls {
namespace {

using ModelTensor = store::v1::Record::Whole::Tensor;
using ModelTensors = google::protobuf::RepeatedPtrField<ModelTensor>;

std::vector<TensorSpec> SpecsOf(std::span<const Port> ports) {
  std::vector<TensorSpec> specs;
  for (const Port& port : ports) {
    TensorSpec& spec =
        specs.emplace_back(TensorSpec{port.name, Info(port.type.dtype).inference_name});
    for (const Dim& dim : port.type.dims)
      spec.shape.push_back(dim.is_constant() ? dim.bound() : -1);
  }
  return specs;
}

std::vector<TensorSpec> SpecsOf(const ModelTensors& tensors) {
  std::vector<TensorSpec> specs;
  for (const ModelTensor& tensor : tensors) {
    if (tensor.hidden() || tensor.datatype().empty()) continue;
    // The protocol cannot say that a rank is unknown.
    specs.push_back({tensor.name(), tensor.datatype(),
                     tensor.unranked() ? std::vector<int64_t>{-1}
                                       : std::vector(tensor.dims().begin(), tensor.dims().end()),
                     tensor.has_fallback() || tensor.port().empty()});
  }
  return specs;
}

std::string FormatShape(std::span<const int64_t> dims) {
  return "[" + absl::StrJoin(dims, ",") + "]";
}

// The graph's own signature checks the tensors of numbers.
absl::Status CheckStrings(const ModelTensor& declared, const TensorView& given) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  // ONNX Runtime takes any shape for a scalar.
  if (given.dims.size() > kMaxRank ||
      (!declared.dims().empty() && !std::ranges::equal(declared.dims(), given.dims, fits))) {
    return Invalid("input %s has the shape %s, but the model takes %s", Quote(given.name),
                   FormatShape(given.dims), FormatShape(declared.dims()));
  }
  const std::optional<int64_t> count = string_ops::CountElements(given.bytes);
  if (!count) return Invalid("the last string of input %s is cut short", Quote(given.name));
  if (count == ByteSize(DType::kUInt8, given.dims)) return absl::OkStatus();
  return Invalid("input %s has the shape %s, but %s", Quote(given.name), FormatShape(given.dims),
                 Count(*count, "string"));
}

absl::Status Check(const ModelTensor& declared, const GivenTensor& given) {
  if (!declared.datatype().empty() && given.datatype != declared.datatype()) {
    return Invalid("input %s is %s, but the model takes %s", Quote(given.view.name), given.datatype,
                   declared.datatype());
  }
  return declared.shape_port().empty() ? absl::OkStatus() : CheckStrings(declared, given.view);
}

TensorView DefaultOf(const ModelTensor& input, const DefaultValues& stored) {
  const ModelTensor::Default& fallback = input.fallback();
  return {input.name(), DTypeFromInferenceName(input.datatype()).value_or(DType::kUInt8),
          fallback.dims(),
          fallback.sha256().empty() ? fallback.contents() : stored.Of(fallback.sha256())};
}

// Of a whole model or a partition.
struct Output {
  std::string_view name;
  std::string_view port;
  std::string_view shape_port;
  std::string_view obstacle;
};

std::vector<Output> AllOutputs(const Target& target) {
  std::vector<Output> all;
  if (target.record) {
    for (const ModelTensor& output : target.record->whole->outputs())
      all.push_back({output.name(), output.port(), output.shape_port(), output.obstacle()});
  } else {
    for (const Port& port : target.version->source().signature.outputs)
      all.push_back({port.name, port.name});
  }
  return all;
}

absl::StatusOr<std::vector<Output>> WantedOutputs(const Target& target,
                                                  const inference::ModelInferRequest& request) {
  std::vector<Output> all = AllOutputs(target);
  if (request.outputs().empty()) return all;
  absl::flat_hash_map<std::string_view, Output> unchosen;
  for (const Output& output : all) unchosen[output.name] = output;
  std::vector<Output> wanted;
  for (const auto& asked : request.outputs()) {
    const auto entry = unchosen.extract(asked.name());
    if (!entry) return Invalid("output %s is unknown or asked for twice", Quote(asked.name()));
    wanted.push_back(entry.mapped());
  }
  return wanted;
}

}  // namespace

std::vector<TensorSpec> InputsOf(const Target& target) {
  return target.record ? SpecsOf(target.record->whole->inputs())
                       : SpecsOf(target.version->source().signature.inputs);
}

std::vector<TensorSpec> OutputsOf(const Target& target) {
  return target.record ? SpecsOf(target.record->whole->outputs())
                       : SpecsOf(target.version->source().signature.outputs);
}

absl::StatusOr<std::vector<TensorView>> Binding::BindInputs() {
  KERF_ASSIGN_OR_RETURN(const std::vector<GivenTensor> given, DecodeInputs(request_, packed_));
  const Signature& signature = target_.version->source().signature;
  if (target_.record) {
    KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> ports, PortsOfWhole(given));
    return signature.BindInputs(ports);
  }
  std::vector<TensorView> ports;
  for (const GivenTensor& tensor : given) {
    if (tensor.datatype == string_ops::kDatatype) {
      return Invalid(
          "input %s has the unsupported datatype 'BYTES'; only whole models take strings",
          Quote(tensor.view.name));
    }
    ports.push_back(tensor.view);
  }
  return signature.BindInputs(ports);
}

absl::StatusOr<std::vector<TensorView>> Binding::PortsOfWhole(std::span<const GivenTensor> given) {
  absl::flat_hash_map<std::string_view, const GivenTensor*> unmatched(given.size());
  for (const GivenTensor& tensor : given) {
    if (!unmatched.try_emplace(tensor.view.name, &tensor).second)
      return Invalid("input %s is given twice", Quote(tensor.view.name));
  }
  std::vector<TensorView> ports;
  const ModelTensor* missing = nullptr;
  for (const ModelTensor& input : target_.record->whole->inputs()) {
    const auto entry =
        input.hidden() ? decltype(unmatched)::node_type() : unmatched.extract(input.name());
    if (entry) KERF_RETURN_IF_ERROR(Check(input, *entry.mapped()));
    if (input.port().empty()) continue;
    if (!entry && !input.has_fallback()) {
      missing = missing == nullptr ? &input : missing;
      continue;
    }
    TensorView port = entry ? entry.mapped()->view : DefaultOf(input, *target_.record->defaults);
    port.name = input.port();
    if (!input.shape_port().empty()) {
      ports.push_back({input.shape_port(),
                       DType::kInt64,
                       {&sizes_.emplace_back(port.dims.size()), 1},
                       {reinterpret_cast<const char*>(port.dims.data()), port.dims.size_bytes()}});
      port.dims = {&sizes_.emplace_back(port.bytes.size()), 1};
    }
    ports.push_back(port);
  }
  // A name that is misspelt is the likelier cause of one that is missing.
  for (const GivenTensor& tensor : given) {
    if (!unmatched.contains(tensor.view.name)) continue;
    const std::vector<TensorSpec> inputs = InputsOf(target_);
    return Invalid("the model has no input %s%s", Quote(tensor.view.name),
                   DidYouMean(tensor.view.name, inputs | std::views::transform(&TensorSpec::name)));
  }
  if (missing != nullptr) return Invalid("input %s is missing", Quote(missing->name()));
  return ports;
}

absl::StatusOr<std::vector<uint32_t>> Binding::ChooseOutputs() {
  KERF_ASSIGN_OR_RETURN(const std::vector<Output> wanted, WantedOutputs(target_, request_));
  const std::vector<Port>& ports = target_.version->source().signature.outputs;
  absl::flat_hash_map<std::string_view, uint32_t> position_of(ports.size());
  for (uint32_t i = 0; i < ports.size(); ++i) position_of[ports[i].name] = i;
  std::vector<uint32_t> positions;
  for (const Output& output : wanted) {
    if (!output.obstacle.empty())
      return Invalid("%s; ask for the other outputs by name", output.obstacle);
    chosen_.push_back({output.name, !output.shape_port.empty()});
    positions.push_back(position_of[output.port]);
    if (chosen_.back().is_strings) positions.push_back(position_of[output.shape_port]);
  }
  return positions;
}

void Binding::Encode(std::span<const Block> results,
                     inference::ModelInferResponse& response) const {
  auto result = results.begin();
  for (const Chosen& output : chosen_) {
    auto& out = *response.add_outputs();
    out.set_name(output.name);
    out.set_datatype(output.is_strings ? string_ops::kDatatype
                                       : Info(result->dtype).inference_name);
    response.add_raw_output_contents(result->Packed());
    std::vector<int64_t> shape = result++->dims;
    if (output.is_strings) shape = Tensor{.bytes = result++->Packed()}.Elements<int64_t>();
    out.mutable_shape()->Assign(shape.begin(), shape.end());
  }
}

}  // namespace kerf::calls
