#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/onnx/types.h"
#include "core/options.h"

namespace onnx {
class ValueInfoProto;
}  // namespace onnx

namespace kerf {

// Symbols with this prefix are sizes that no input has, and that the user has bounded by name.
inline constexpr std::string_view kNamedSymbolPrefix = "named";
// And these are batches, after the first, under other names.
inline constexpr std::string_view kRowsSymbolPrefix = "rows";

// Turns an ONNX model's symbolic dimensions into bounded symbols. The first of these gives the
// bound:
//
// - the user's bound for the dimension's name;
// - a hint for an input that has it;
// - the batch's or the sequence's bound, if its name has "batch" or "seq" in it;
// - the batch's, if it is an input's first dimension;
// - the sequence's, if it is an input's first symbolic dimension after that.
class InputDims {
 public:
  explicit InputDims(const Spec& spec) : spec_(spec) {}

  absl::StatusOr<std::vector<OnnxType>> TypesOfInputs(
      std::span<const onnx::ValueInfoProto* const> inputs);
  // After the inputs. Sizes that the model does not name as one of theirs are unknown.
  OnnxType TypeOfResult(const onnx::ValueInfoProto& info);
  // The same with a symbol for each other name too, so that it says all that the model claims.
  OnnxType ClaimOf(const onnx::ValueInfoProto& info);
  // Fails on a bound for a name that the model does not have, and warns of one that had no use.
  absl::Status Finish(std::vector<std::string>& warnings) const;

 private:
  struct Variable {
    std::string name;  // The model's, or empty.
    DimKind kind = DimKind::kUnknown;
    std::optional<int64_t> hinted;
  };

  // In the result, each symbol's bound is its index in variables_.
  absl::StatusOr<OnnxType> Collect(const onnx::ValueInfoProto& input, const Hint* hint);
  void Classify(const Shape& dims);
  Dim SymbolFor(size_t index);

  const Spec& spec_;
  std::vector<Variable> variables_;
  std::map<std::string, size_t> index_by_name_;
  std::map<std::string, Dim> symbols_;  // By the model's name.
  std::map<std::string, Dim> claimed_;  // Likewise.
  std::set<std::string> result_names_;
  std::set<DimKind> kinds_;
};

}  // namespace kerf
