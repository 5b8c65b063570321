#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// When an op is offloaded, unless the caller asks for all lookups. For each but the first, the host
// is faster otherwise.
enum class Offload : uint8_t {
  kAlways,
  kWithOthers,  // In a partition that has an op of the first kind.
  kWithKernel,  // The same, on a backend that fuses lookups.
  kOnRequest,
};

// The inputs of an op that works on each segment of some lists. Without lists, it makes one that
// has each element's place in its segment.
struct Segments {
  int lengths = 0;
  std::vector<int> lists;
};

// All that the passes need to know of one format's ops, so that they know no format themselves.
class Dialect {
 public:
  // Gives the value of a lowered graph that stands for one of its source.
  using Translate = std::function<ValueId(ValueId)>;

  virtual ~Dialect() = default;

  virtual ModelFormat format() const = 0;
  virtual bool LowersTo(ModelFormat target) const = 0;
  // Whether a host of this format has no way to pass weights to an Onnxifi op.
  virtual bool needs_held_weights() const = 0;
  // Whether such a host makes room for an Onnxifi op's outputs at their bounds.
  virtual bool allocates_at_bounds() const = 0;
  // Whether it computes ops on weights alone only once.
  virtual bool folds_constants() const = 0;

  // Why no backend is asked about the op. Empty if they are.
  virtual std::string WhyOnHost(const Graph& graph, const Node& node,
                                bool offload_lookups) const = 0;
  virtual Offload OffloadOf(const Node& node) const = 0;
  // For an op that does much more than move its data: how many products it computes, or as many as
  // would take its time. Otherwise 0.
  virtual Dim ProductsOf(const Graph& graph, const Node& node) const = 0;
  // For an op of whose tensors only first dimensions vary: whether it is known, without a look at
  // its ONNX form, that each row of its outputs depends on no other row.
  virtual bool HasIndependentRows(const Graph& graph, const Node& node) const = 0;
  // For such an op, some of whose rows are integers: whether it takes any that padding may make.
  virtual bool TakesPaddedIntegers(const Graph& graph, const Node& node) const = 0;
  virtual std::optional<Segments> SegmentsOf(const Node& node) const = 0;

  // An empty graph in `target`'s format, for nodes of `source`.
  virtual Graph NewTarget(const Graph& source, ModelFormat target) const = 0;
  // Appends what computes the node's outputs to such a graph, and returns those. UNIMPLEMENTED if
  // it gives up.
  virtual absl::StatusOr<std::vector<ValueId>> Lower(const Graph& source, const Node& node,
                                                     const Translate& translate,
                                                     Graph& target) const = 0;

 protected:
  // Lower, for a target that has the op itself.
  static std::vector<ValueId> Copy(const Graph& source, const Node& node,
                                   const Translate& translate, Graph& target);
};

// Defined in core/model.cc, where the formats meet.
const Dialect& DialectOf(const Graph& graph);
const Dialect& DialectOf(const Node& node);

}  // namespace kerf
