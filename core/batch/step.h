#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/batch/ledger.h"
#include "core/onnx/ops/op.h"

namespace kerf::batch {

// For each axis of an input, the axis of the output that it becomes, or kGone if the op combines
// or picks its entries.
using AxisMap = std::vector<int64_t>;
inline constexpr int64_t kGone = -1;

// One element of an input that holds sizes, positions or the like.
struct Element {
  bool Is(const Dim& size) const { return exact == size; }

  bool is_uniform = false;
  std::optional<Dim> exact;
};

// What a rule sees of an ONNX op that has an input which is not uniform, and none that is mixed.
// Rules give up by throwing Hazard or NotKnown.
class Step : public onnx_ops::Op {
 public:
  Step(const onnx_ops::Op& op, std::span<const Role* const> roles, const Ledger& ledger)
      : Op(op), roles_(roles), ledger_(ledger) {}

  [[noreturn]] static void Refuse(std::string reason);
  [[noreturn]] static void RefuseMixing() { Refuse("it mixes rows"); }
  [[noreturn]] static void RefusePosition() { Refuse("its result depends on a row's position"); }
  [[noreturn]] static void RefuseSize() { Refuse("it uses the number of rows as a value"); }

  const Ledger& ledger() const { return ledger_; }
  // An input that is left out is uniform.
  const Role& role(size_t input) const;
  const Rows& rows(size_t input) const;
  void RequireUniform(size_t input) const;
  void RequireUniformFrom(size_t first_input) const;
  // Of an input or, in old opsets, an attribute. Empty if the op has neither.
  std::vector<Element> Elements(std::string_view attribute, size_t input) const;

  // Each of these is for one input.
  AxisMap Same(size_t input) const;
  // As broadcasting aligns it with an output of that rank.
  AxisMap Aligned(size_t input, int64_t output_rank) const;
  AxisMap Without(size_t input, int64_t axis) const;

  // The rows of an output whose every element reads only the inputs' elements at its own place on
  // the axes that the maps keep. Inputs without a map must be uniform. A uniform input that has the
  // rows' axis would tell a row's position, unless the op `broadcasts` it from a size of 1.
  Rows Follow(const std::vector<AxisMap>& maps, bool broadcasts = true) const;

  std::vector<Rows> InAllOutputs(const Rows& rows) const {
    std::vector<Rows> all(num_outputs(), rows);
    return all;
  }

 private:
  std::span<const Role* const> roles_;
  const Ledger& ledger_;
};

// The rows of an op's first outputs. Any others are mixed.
using Results = std::vector<Rows>;
using Rule = Results (*)(const Step&);
// By an op's name, after its domain and a colon unless that is ONNX's own.
using Rules = absl::flat_hash_map<std::string_view, Rule>;

// Throws Hazard if there is none.
Rule RuleFor(const Node& node);

// For ops that compute, and for those that move elements or make tensors of a shape.
void AddComputeRules(Rules& rules);
void AddLayoutRules(Rules& rules);

}  // namespace kerf::batch
