#pragma once

#include <limits>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "core/answers.h"
#include "core/ir/precision.h"

namespace kerf {

enum class ModelFormat : uint8_t { kOnnx, kNetDef };

// What is known of a backend without asking it.
struct BackendTraits {
  ModelFormat format = ModelFormat::kOnnx;
  // If so, it gets graphs at their bounds, and runs are padded to those.
  bool fixed_shapes = false;
  // If not, the sizes of a graph's outputs must follow from those of its inputs.
  bool returns_shapes = true;
  // The source op types and the element types that it takes. Empty means all.
  std::set<std::string> op_types;
  std::set<DType> dtypes;
  // The most bytes of weights in one graph.
  int64_t max_graph_bytes = std::numeric_limits<int64_t>::max();
  // The most inputs, weights and outputs of one graph. ONNX Runtime's checks and compiles take time
  // with the square of a graph's width.
  int64_t max_graph_tensors = 4096;
  // If so, what it says of a graph holds for all bounds, and it is not asked again for new ones.
  bool ignores_bounds = false;
  // If so, it runs the lookups that FuseLookups finds with kerf's kernel.
  bool fuses_lookups = false;
  // Those below float32 in which it computes, on this CPU.
  std::set<Precision> precisions;
  // If so, it gets ops only from a request or a recipe that names it.
  bool only_by_name = false;
};

// What the compiler needs of a backend. Implementations are thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const std::string& name() const = 0;
  virtual const std::string& version() const = 0;
  virtual const BackendTraits& traits() const = 0;

  // Whether the backend can run `model`, which is in its format and has its weights among its
  // inputs. Returns UNIMPLEMENTED with the reason if not; any other error means it could not say.
  virtual absl::Status Supports(std::string_view model) const = 0;

  // For ops that only the backend knows. Takes an ONNX model whose outputs have no types, and
  // returns a serialized GraphProto whose outputs have them. Fails as Supports does.
  virtual absl::StatusOr<std::string> InferTypes(std::string_view /*model*/) const {
    return absl::UnimplementedError("it does not infer types");
  }

  // What the compiler remembers of Supports, which must say the same each time.
  Answers& answers() const { return answers_; }

 private:
  mutable Answers answers_;
};

}  // namespace kerf
