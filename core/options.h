#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/digest.h"
#include "base/limits.h"
#include "core/ir/graph.h"

namespace kerf {

// The type of a blob, with the largest size of each dimension.
struct Hint {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;
  // Empty, or one for each dimension; kUnknown leaves the choice to kerf.
  std::vector<DimKind> kinds;
  // Whether `dtype` is only a default, which an ONNX model's own overrides.
  bool dtype_assumed = false;
};

// How an init net's FbGemmPack has made a weight of another, which the workspace still has.
struct Packing {
  std::string source;
  int64_t axis = 1;
  bool transposed = false;
};

struct WeightInfo {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;
  std::optional<Digest> digest;
  // The packed elements of a small weight.
  std::optional<std::string> values;
  std::optional<Packing> packing;
};

// Bounds for an ONNX model's symbolic dimensions.
struct DimBounds {
  int64_t batch = kUnbounded;
  int64_t seq = kUnbounded;
  SymbolBounds named;
};

// All that is known of a net's tensors before it runs.
struct Spec {
  int64_t max_batch_size = 1;
  int64_t max_seq_size = 1;
  std::vector<Hint> inputs;
  std::vector<WeightInfo> weights;
  DimBounds dims;
};

// Ops that the caller wants on the host.
struct Blocklist {
  struct Range {
    int64_t first;
    int64_t last;
  };

  std::vector<Range> positions;
  std::set<std::string> op_types;
};

// What a recipe says of one partition.
struct Tuning {
  // The CutId of the partition that it was made for.
  std::string cut;
  std::string backend;
  // Each weight gets the first that applies to it.
  std::vector<Precision> precisions;
  std::set<std::string> exact_weights;
};

struct TransformOptions {
  Spec spec;
  Limits limits;
  std::string model_id;
  // Empty to use any.
  std::string backend;
  Blocklist blocklist;
  int64_t min_ops = 1;
  // Leave on the host the partitions whose calls cost more than they save.
  bool only_worthwhile = false;
  std::string weights_version;
  // Empty to use the model_id.
  std::string affinity;
  bool offload_lookups = false;
  // Pad for every backend, with AdjustBatch ops in the returned net.
  bool adjust_batch_ops = false;
  // The service holds the weights that have digests, so the host need not.
  bool hold_weights = false;
  // The Onnxifi ops take the large tables that the host has as inputs too: see Payload::lent.
  bool lend_tables = false;
  // By input: what to extend it with, so that requests of different lengths can be joined.
  std::map<std::string, double> pad;
  // Serialized DeviceOptions for the net's inputs and outputs, by blob.
  std::map<std::string, std::string> devices;
  // Return the net with its Declare and Export ops.
  bool keep_edge_ops = false;
  // Treat ONNX initializers that are also inputs as weights, which a caller cannot override.
  bool freeze_initializers = false;
  // Keep the graph's text after each pass.
  bool debug = false;
  // Keep a Caffe2 net's partitions as NetDefs, whatever format a backend is configured for.
  bool netdef_payloads = false;
  // If set, it tries out each call into libonnx's inference first, and says how that crashed.
  std::function<absl::Status(const std::function<void()>&)> dry_run;
  // Empty, or one for each partition.
  std::vector<Tuning> tunings;
};

}  // namespace kerf
