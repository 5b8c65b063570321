#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/ir/graph.h"

namespace kerf::caffe2_ops {

using Ints = std::vector<int64_t>;

// The argument in which the importer gives max_seq_size to the ops that need it.
inline constexpr std::string_view kMaxSeqArgument = "kerf_max_seq_size";

// How a rule gives up. Rules throw it through Op's checks, and the passes that call rules catch
// it, so it never leaves core.
class OpError : public std::runtime_error {
 public:
  OpError(const std::string& message, bool misfit) : std::runtime_error(message), misfit_(misfit) {}

  // Whether the inputs' shapes contradict each other, so that the op cannot run at any size.
  bool misfit() const { return misfit_; }

 private:
  bool misfit_;
};

// What a rule sees of a Caffe2 op: its arguments and its inputs' types.
class Op {
 public:
  // `scope` sets apart the symbols of nested graphs.
  Op(const Graph& graph, const Node& node, std::string_view scope = "")
      : graph_(graph), node_(node), scope_(scope) {}

  const Node& node() const { return node_; }
  int num_inputs() const { return static_cast<int>(node_.inputs.size()); }
  int num_outputs() const { return static_cast<int>(node_.outputs.size()); }

  bool has_type(int input) const { return value(input).type.has_value(); }
  const TensorType& type(int input) const;
  DType dtype(int input) const { return type(input).dtype; }
  const Shape& dims(int input) const { return type(input).dims; }
  int64_t rank(int input) const { return std::ssize(dims(input)); }
  // "'dense', float32[batch,13]"
  std::string Show(int input) const;
  // The input's elements, which must be known without running the net.
  const Shape& Elements(int input) const;
  // The same, where none of them may vary.
  Ints FixedElements(int input) const;
  const Value& value(int input) const;

  // Like Caffe2, these fail on an argument of another type, and ignore arguments nobody asks for.
  bool Has(std::string_view name) const { return node_.attrs.contains(name); }
  int64_t Int(std::string_view name, int64_t fallback) const;
  bool Flag(std::string_view name, bool fallback = false) const;
  float Float(std::string_view name, float fallback) const;
  std::string String(std::string_view name, std::string_view fallback) const;
  Ints IntList(std::string_view name) const;
  std::vector<float> FloatList(std::string_view name) const;
  // Whether `order` is NHWC rather than NCHW. Int8 ops default to NHWC.
  bool ChannelsLast() const;

  // `axis`, which may count from the back, as an index below `rank`.
  int64_t Axis(int64_t axis, int64_t rank) const;
  // The size of a dimension that must not vary.
  int64_t Fixed(const Dim& dim) const;
  // The size of two dimensions that the op needs to be equal. They belong to inputs `a` and `b`.
  Dim Same(const Dim& first, const Dim& second, int a, int b) const;
  Shape SameShape(const Shape& first, const Shape& second, int a, int b) const;

  // The shape of NumPy's broadcast of the two.
  Shape Broadcast(const Shape& first, const Shape& second, int a, int b) const;
  // A size that the op's data decides, from 0 to `bound`. Equal tags give the same size.
  Dim Unknown(int64_t bound, int tag = 0) const;
  // The same for the length of an index list, which max_seq_size bounds.
  Dim SeqLength() const;

  void RequireRank(int input, int64_t least, int64_t most) const;
  void RequireFloat(int input) const;
  void RequireIndices(int input) const;

  // Gives up on the op, which then stays on the host with the message as the reason.
  template <typename... Args>
  void Require(bool holds, const absl::FormatSpec<Args...>& format, const Args&... args) const {
    if (!holds) throw OpError(absl::StrFormat(format, args...), /*misfit=*/false);
  }

  // Reports that inputs `a` and `b` cannot go together. `why` is completed by "because".
  [[noreturn]] void Misfit(int a, int b, std::string_view why) const;

 protected:
  const Graph& graph() const { return graph_; }

 private:
  template <typename T>
  T Get(std::string_view name, T fallback, std::string_view kind) const;

  const Graph& graph_;
  const Node& node_;
  std::string_view scope_;
};

// dims[begin:end]
Shape Range(const Shape& dims, int64_t begin, int64_t end);
Shape Join(Shape first, const Shape& second);
Shape ToShape(const Ints& sizes);
// begin, begin + 1, ... end - 1
Ints Iota(int64_t begin, int64_t end);

}  // namespace kerf::caffe2_ops
