#include "server/planning/decode.h"

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "core/precision/tuning.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::planning {
namespace {

absl::StatusOr<DType> DecodeDType(std::string_view name, std::string_view blob) {
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  const auto append = [](std::string* out, const DTypeInfo& info) { *out += info.name; };
  return Invalid("%s has the unknown dtype %s; use one of %s", Quote(blob), Quote(name),
                 absl::StrJoin(AllDTypes(), ", ", append));
}

absl::StatusOr<Hint> DecodeHint(const v1::TensorBounds& bounds) {
  Hint hint{.name = bounds.name(), .dims = {bounds.dims().begin(), bounds.dims().end()}};
  hint.dtype_assumed = bounds.dtype().empty();
  if (!hint.dtype_assumed) {
    KERF_ASSIGN_OR_RETURN(hint.dtype, DecodeDType(bounds.dtype(), bounds.name()));
  }
  for (const int kind : bounds.kinds()) {
    if (!v1::DimKind_IsValid(kind)) return Invalid("%s has an unknown kind", Quote(hint.name));
    hint.kinds.push_back(static_cast<DimKind>(kind));
  }
  return hint;
}

static_assert(static_cast<int>(DimKind::kUnknown) == v1::DIM_KIND_UNSPECIFIED &&
              static_cast<int>(DimKind::kConstant) == v1::DIM_KIND_CONSTANT &&
              static_cast<int>(DimKind::kBatch) == v1::DIM_KIND_BATCH &&
              static_cast<int>(DimKind::kSeq) == v1::DIM_KIND_SEQ);

int64_t OneIfUnset(int64_t number) { return number == 0 ? 1 : number; }

}  // namespace

absl::StatusOr<Digest> DecodeDigest(std::string_view hex) {
  if (const std::optional<Digest> digest = Digest::Parse(hex)) return *digest;
  return Invalid("%s is not a SHA-256 in 64 lower-case hexadecimal digits", Quote(hex));
}

absl::StatusOr<WeightInfo> DecodeWeight(const v1::Weight& weight) {
  WeightInfo info{.name = weight.name(), .dims = {weight.dims().begin(), weight.dims().end()}};
  KERF_ASSIGN_OR_RETURN(info.dtype, DecodeDType(weight.dtype(), weight.name()));
  if (weight.has_values()) info.values = weight.values();
  if (const v1::Weight::Packing& packing = weight.packing(); weight.has_packing())
    info.packing = {packing.source(), packing.axis(), packing.transposed()};
  if (!weight.sha256().empty()) {
    KERF_ASSIGN_OR_RETURN(info.digest, DecodeDigest(weight.sha256()));
  }
  return info;
}

namespace {

absl::StatusOr<std::vector<Tuning>> DecodeTunings(const v1::TransformRequest& request) {
  std::vector<Tuning> tunings;
  for (const v1::Tuning& tuning : request.tunings()) {
    KERF_ASSIGN_OR_RETURN(std::vector<Precision> precisions, ParsePrecisions(tuning.precision()));
    tunings.push_back({tuning.cut(),
                       tuning.backend(),
                       std::move(precisions),
                       {tuning.exact_weights().begin(), tuning.exact_weights().end()}});
  }
  return tunings;
}

}  // namespace

absl::StatusOr<TransformOptions> DecodeOptions(const v1::TransformRequest& request) {
  TransformOptions options;
  options.spec.max_batch_size = OneIfUnset(request.max_batch_size());
  options.spec.max_seq_size = OneIfUnset(request.max_seq_size());
  if (request.max_batch_size() != 0) options.spec.dims.batch = request.max_batch_size();
  if (request.max_seq_size() != 0) options.spec.dims.seq = request.max_seq_size();
  options.spec.dims.named.insert(request.dim_bounds().begin(), request.dim_bounds().end());
  options.freeze_initializers = request.freeze_initializers();
  options.model_id = request.model_id();
  options.backend = request.backend();
  options.min_ops = OneIfUnset(request.min_ops());
  if (!v1::Offload_IsValid(request.offload()))
    return Unsupported("this server does not know offload policy %d; upgrade kerfd",
                       request.offload());
  options.only_worthwhile = request.offload() == v1::OFFLOAD_WORTHWHILE;
  options.weights_version = request.weights_version();
  options.affinity = request.affinity();
  options.offload_lookups = request.offload_lookups();
  options.adjust_batch_ops = request.adjust_batch_ops();
  options.hold_weights = request.hold_weights();
  options.lend_tables = request.lend_tables();
  options.pad.insert(request.pad().begin(), request.pad().end());
  options.devices.insert(request.devices().begin(), request.devices().end());
  options.keep_edge_ops = request.keep_edge_ops();
  options.netdef_payloads = request.netdef_payloads();
  options.debug = request.debug();
  for (const v1::TensorBounds& input : request.inputs()) {
    KERF_ASSIGN_OR_RETURN(options.spec.inputs.emplace_back(), DecodeHint(input));
  }
  options.spec.weights.reserve(request.weights_size());
  for (const v1::Weight& weight : request.weights()) {
    KERF_ASSIGN_OR_RETURN(options.spec.weights.emplace_back(), DecodeWeight(weight));
  }
  for (const v1::PositionRange& range : request.blocked_positions()) {
    options.blocklist.positions.push_back({range.first(), range.last()});
  }
  for (const std::string& type : request.blocked_op_types())
    options.blocklist.op_types.insert(type);
  KERF_ASSIGN_OR_RETURN(options.tunings, DecodeTunings(request));
  return options;
}

}  // namespace kerf::planning
