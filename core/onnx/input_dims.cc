#include "core/onnx/input_dims.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

// Exporters write these for "any size", without meaning that two such sizes are equal.
bool IsPlaceholder(const std::string& name) {
  return name.empty() || name == "?" || name == "-1" || name == "None";
}

DimKind KindByName(const std::string& name) {
  if (absl::StrContainsIgnoreCase(name, "batch")) return DimKind::kBatch;
  return absl::StrContainsIgnoreCase(name, "seq") ? DimKind::kSeq : DimKind::kUnknown;
}

}  // namespace

absl::StatusOr<std::vector<OnnxType>> InputDims::TypesOfInputs(
    std::span<const onnx::ValueInfoProto* const> inputs) {
  std::map<std::string_view, const Hint*> hints;
  for (const Hint& hint : spec_.inputs) hints[hint.name] = &hint;
  std::vector<OnnxType> types;
  for (const onnx::ValueInfoProto* input : inputs) {
    const auto hint = hints.extract(input->name());
    KERF_ASSIGN_OR_RETURN(types.emplace_back(), Collect(*input, hint ? hint.mapped() : nullptr));
  }
  if (!hints.empty()) {
    const std::string_view name = hints.begin()->first;
    return Invalid("there is a hint for %s, but the model has no such input%s", Quote(name),
                   DidYouMean(name, inputs | std::views::transform(&onnx::ValueInfoProto::name)));
  }
  std::vector<Dim> symbols;
  symbols.reserve(variables_.size());
  for (size_t i = 0; i < variables_.size(); ++i) symbols.push_back(SymbolFor(i));
  for (OnnxType& type : types) {
    if (!type.dims) continue;
    for (Dim& dim : *type.dims) dim = dim.is_constant() ? dim : symbols[dim.bound()];
  }
  return types;
}

absl::StatusOr<OnnxType> InputDims::Collect(const onnx::ValueInfoProto& input, const Hint* hint) {
  const auto variable = [this](const std::string& name) {
    const size_t next = variables_.size();
    const size_t index =
        IsPlaceholder(name) ? next : index_by_name_.try_emplace(name, next).first->second;
    if (index == next) variables_.push_back({IsPlaceholder(name) ? "" : name, KindByName(name)});
    return Dim(Symbol{"", static_cast<int64_t>(index)});
  };
  OnnxType type = ReadType(input.type(), variable);
  if (!type.dims && hint != nullptr)
    std::ranges::generate(type.dims.emplace(hint->dims.size()), [&] { return variable(""); });
  if (!type.dims) return type;
  const Shape& dims = *type.dims;
  Classify(dims);
  if (hint == nullptr) return type;
  bool fits =
      dims.size() == hint->dims.size() && (hint->dtype_assumed || type.dtype == hint->dtype);
  for (size_t axis = 0; fits && axis < dims.size(); ++axis) {
    if (dims[axis].is_constant()) {
      fits = dims[axis] == hint->dims[axis];
    } else {
      std::optional<int64_t>& hinted = variables_[dims[axis].bound()].hinted;
      hinted = std::max(hinted.value_or(0), hint->dims[axis]);
    }
  }
  if (fits) return type;
  const auto append = [](std::string* out, const Dim& dim) {
    *out += dim.is_constant() ? dim.ToString() : "?";
  };
  return Invalid(
      "the hint for %s says %s, but the model says %s[%s]; a hint can only bound its symbolic "
      "dimensions",
      Quote(hint->name),
      Describe(hint->dtype_assumed ? type.dtype.value_or(hint->dtype) : hint->dtype, hint->dims),
      type.dtype ? Info(*type.dtype).name : "", absl::StrJoin(dims, ",", append));
}

void InputDims::Classify(const Shape& dims) {
  std::set<DimKind> taken;
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) taken.insert(variables_[dim.bound()].kind);
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_constant()) continue;
    DimKind& kind = variables_[dims[axis].bound()].kind;
    if (kind != DimKind::kUnknown) continue;
    if (axis == 0 && taken.insert(DimKind::kBatch).second) {
      kind = DimKind::kBatch;
    } else if (taken.insert(DimKind::kSeq).second) {
      kind = DimKind::kSeq;
    }
  }
}

Dim InputDims::SymbolFor(size_t index) {
  const Variable& variable = variables_[index];
  const bool first_of_kind = kinds_.insert(variable.kind).second;
  Symbol symbol{absl::StrCat("size", index)};
  if (variable.kind == DimKind::kBatch) {
    symbol = {first_of_kind ? std::string(kBatchSymbol) : absl::StrCat(kRowsSymbolPrefix, index),
              spec_.dims.batch};
  } else if (variable.kind == DimKind::kSeq) {
    symbol = {absl::StrCat(kSeqSymbolPrefix, index), spec_.dims.seq};
  }
  const auto named = spec_.dims.named.find(variable.name);
  symbol.bound =
      named != spec_.dims.named.end() ? named->second : variable.hinted.value_or(symbol.bound);
  if (!variable.name.empty()) symbols_.emplace(variable.name, symbol);
  return Dim(symbol);
}

OnnxType InputDims::TypeOfResult(const onnx::ValueInfoProto& info) {
  return ReadType(info.type(), [this](const std::string& name) {
    if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
    if (!IsPlaceholder(name)) result_names_.insert(name);
    const auto named = spec_.dims.named.find(name);
    if (named == spec_.dims.named.end()) return Dim::Unknown();
    const Symbol symbol{absl::StrCat(kNamedSymbolPrefix, symbols_.size()), named->second};
    return symbols_.emplace(name, symbol).first->second;
  });
}

OnnxType InputDims::ClaimOf(const onnx::ValueInfoProto& info) {
  return ReadType(info.type(), [this](const std::string& name) {
    if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
    if (IsPlaceholder(name)) return Dim::Unknown();
    return claimed_.try_emplace(name, Symbol{absl::StrCat("claimed", claimed_.size())})
        .first->second;
  });
}

absl::Status InputDims::Finish(std::vector<std::string>& warnings) const {
  std::vector<std::string> known;
  std::vector<std::string> unbounded;
  for (const auto& [name, symbol] : symbols_) {
    known.push_back(Quote(name));
    if (symbol.bound() == kUnbounded) unbounded.push_back(Quote(name));
  }
  for (const auto& [name, bound] : spec_.dims.named) {
    if (symbols_.contains(name)) continue;
    for (const std::string& other : result_names_) known.push_back(Quote(other));
    return Invalid("there is a bound for dimension %s, but the model names %s", Quote(name),
                   known.empty() ? "none" : "only " + absl::StrJoin(known, ", "));
  }
  if (!unbounded.empty()) {
    warnings.push_back(absl::StrCat("the inputs have no bound for ", absl::StrJoin(unbounded, ", "),
                                    "; give one with --max-batch, --max-seq or --dim NAME=N"));
  }
  if (spec_.dims.batch != kUnbounded && spec_.dims.batch > 1 && !kinds_.contains(DimKind::kBatch)) {
    warnings.emplace_back("no input has a symbolic batch dimension, so the batch cannot vary");
  }
  if (spec_.dims.seq != kUnbounded && spec_.dims.seq > 1 && !kinds_.contains(DimKind::kSeq)) {
    warnings.emplace_back("no input has a symbolic sequence dimension, so the length cannot vary");
  }
  return absl::OkStatus();
}

}  // namespace kerf
