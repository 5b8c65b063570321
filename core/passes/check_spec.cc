#include "core/passes/check_spec.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

absl::StatusOr<int64_t> SizeOf(DType dtype, std::span<const int64_t> dims) {
  if (dims.size() > kMaxRank) {
    return Invalid("it has %d dimensions; the limit is %d (limits.rank)", dims.size(), kMaxRank);
  }
  if (const std::optional<int64_t> size = ByteSize(dtype, dims)) return *size;
  return Invalid("%s has a negative dimension or is too large; give each dimension's largest size",
                 Describe(dtype, dims));
}

absl::Status CheckHint(const Hint& hint) {
  KERF_RETURN_IF_ERROR(SizeOf(hint.dtype, hint.dims).status());
  if (!hint.kinds.empty() && hint.kinds.size() != hint.dims.size()) {
    return Invalid("it has %d kinds for %d dimensions", hint.kinds.size(), hint.dims.size());
  }
  return absl::OkStatus();
}

absl::Status CheckWeight(const WeightInfo& weight) {
  KERF_ASSIGN_OR_RETURN(const int64_t size, SizeOf(weight.dtype, weight.dims));
  if (!weight.values) return absl::OkStatus();
  if (std::ssize(*weight.values) != size) {
    return Invalid("its values do not fill %s", Describe(weight.dtype, weight.dims));
  }
  if (std::cmp_greater(size, kMaxInlineBytes)) {
    return Invalid("only a weight of up to %d bytes may come with its values", kMaxInlineBytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckSpec(const Spec& spec) {
  if (spec.max_batch_size < 1 || spec.max_seq_size < 1) {
    return Invalid("max_batch_size and max_seq_size must be at least 1");
  }
  for (const auto& [name, bound] : spec.dims.named) {
    if (bound < 0) return Invalid("the bound for dimension %s is negative", Quote(name));
  }
  absl::flat_hash_map<std::string_view, const WeightInfo*> weights(spec.weights.size());
  for (const WeightInfo& weight : spec.weights) {
    if (const absl::Status status = CheckWeight(weight); !status.ok()) {
      return Within("weight " + Quote(weight.name), status);
    }
    if (!weights.try_emplace(weight.name, &weight).second) {
      return Invalid("weight %s is given twice", Quote(weight.name));
    }
  }
  absl::flat_hash_set<std::string_view> hinted;
  for (const Hint& hint : spec.inputs) {
    KERF_RETURN_IF_ERROR(Within("the hint for " + Quote(hint.name), CheckHint(hint)));
    if (!hinted.insert(hint.name).second) return Invalid("%s has two hints", Quote(hint.name));
    const auto found = weights.find(hint.name);
    if (found == weights.end()) continue;
    const WeightInfo& weight = *found->second;
    if ((!hint.dtype_assumed && hint.dtype != weight.dtype) || hint.dims != weight.dims) {
      return Invalid("the hint for %s says %s, but the weight of that name is %s; drop one of them",
                     Quote(hint.name), Describe(hint.dtype, hint.dims),
                     Describe(weight.dtype, weight.dims));
    }
  }
  return absl::OkStatus();
}

}  // namespace kerf
