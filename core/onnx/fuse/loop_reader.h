#pragma once

#include <deque>
#include <initializer_list>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/lookup_op.h"
#include "core/onnx/fuse/formula.h"

namespace kerf::fuse {

// The main graph, or a body of one of the nodes of another scope.
struct Scope {
  const Graph& graph;
  const Scope* outer = nullptr;
  const Node* owner = nullptr;
};

// A value in a scope.
struct Ref {
  const Scope* scope;
  ValueId id;

  bool operator==(const Ref&) const = default;
};

// A node in a scope. Its accessors throw NotKnown.
struct Call {
  bool is(std::initializer_list<std::string_view> ops) const;
  bool has(size_t input) const;
  Ref in(size_t input) const;
  bool is_in_main_graph() const { return scope->outer == nullptr; }

  const Scope* scope;
  // Null for a value that no node computes.
  const Node* node;
  // Which of its outputs was asked for.
  size_t output = 0;
};

// The positions from `begin` up to `end`, less those at which `tested` has padding.
struct Selection {
  Formula begin;
  Formula end;
  ValueId tested = kNoValue;
  int64_t padding = lookup_op::kNoPadding;
  int64_t negative_padding = lookup_op::kNoPadding;

  bool operator==(const Selection&) const = default;
};

// The turns of a loop: its variable counts from `first` up to `limit`.
struct Turns {
  const Scope* body;
  Formula first;
  Formula limit;
};

// Follows the integers and conditions of a loop over bags, through its bodies and back into the
// main graph. It takes each If by the case that it is told to assume, and notes what that rested
// on. All that it cannot follow throws NotKnown, as does a loop that takes too many steps.
class LoopReader {
 public:
  struct BagCase {
    // How many bags there are.
    Formula count;
    bool is_last;
    bool is_empty;
  };

  // What the caller has to prove of the bag that it finds.
  struct Assumptions {
    // Each is 0 if and only if the bag is empty.
    std::vector<Formula> sizes;
    // Each is positive unless the bag is empty, and otherwise not.
    std::vector<Formula> positives;
    // The positions that Unknown::Kind::kKept counts.
    std::optional<Selection> kept;
  };

  explicit LoopReader(const Graph& graph) { scopes_.push_back({graph}); }

  const Graph& graph() const { return scopes_.front().graph; }
  Ref InMainGraph(ValueId id) const { return {&scopes_.front(), id}; }

  // Starts the assumptions anew.
  void Assume(const BagCase& bag);
  const Assumptions& assumptions() const { return assumptions_; }

  // The same value where it is made: past captures, Identity and If.
  Ref Resolve(Ref ref);
  Call CallOf(Ref ref);
  // Its id in the main graph, where it must be made.
  ValueId Outer(Ref ref);
  // Null if it is none.
  const Tensor* ConstantOf(Ref ref);
  // A constant list that old opsets have as an attribute. Empty if the op has neither.
  std::vector<int64_t> ListOf(const Call& call, std::string_view attribute, size_t input);

  // Of a tensor of one element and at most one axis.
  Formula IntegerOf(Ref ref) { return Evaluate(ref).value; }
  Formula CountOf(Ref ref);
  // Of a Slice along the first axis.
  Selection RangeOf(const Call& slice);
  // Of a loop that lists the positions of a bag's indices that are no padding.
  Selection PositionsOf(const Call& loop);
  // Also has its body's variable stand for `variable` from now on.
  Turns TurnsOf(const Call& loop, Unknown::Kind variable);

 private:
  struct Integer {
    Formula value;
    int rank = 0;
  };

  struct IndexCase {
    bool is_negative;
    bool is_padding;
    // Set by the test that decides on that.
    std::optional<int64_t> padding;
    ValueId tested = kNoValue;
  };

  const Scope* Enter(const Call& call, const std::string& body);
  Integer Evaluate(Ref ref);
  Integer EvaluateReshaping(const Call& call);
  Integer EvaluateIndexing(const Call& call);
  Formula ElementOf(Ref vector, const Formula& at);
  // Whether it is a Slice that drops a vector's first element.
  bool DropsFirst(const Call& call);

  bool Holds(Ref condition);
  // For a condition that means "this is negative".
  Formula DifferenceOf(const Call& comparison);
  bool IsZero(const Formula& formula);
  bool IsNegative(const Formula& formula);
  // For a formula of an index plus a constant.
  IndexCase& CaseOfIndex(const Formula& formula);
  bool IsAlwaysTrue(Ref condition, const Scope* body);
  std::optional<Turns> TurnsOfCounter(const Call& loop, const Scope* body, size_t carried,
                                      const Formula& variable);

  std::deque<Scope> scopes_;
  std::map<std::pair<const Scope*, ValueId>, Formula> variables_;
  std::optional<BagCase> bag_;
  std::optional<IndexCase> index_;
  Assumptions assumptions_;
  int steps_ = 0;
};

}  // namespace kerf::fuse
