#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/api/client.h"
#include "client/cli/onnx_parse.h"
#include "client/cli/output.h"

namespace onnx {
class GraphProto;
class NodeProto;
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace kerf::cli {

// An ONNX model, taken apart into the structure that the service needs and the weights. Large
// weights stay on disk.
class OnnxFile {
 public:
  struct Dimension {
    std::optional<int64_t> size;
    std::string name;
  };
  struct Input {
    bool is_strings = false;
    std::optional<std::vector<Dimension>> dims;
  };

  // Without `digests`, keeps no weight, and does not look for those that are external data.
  static absl::StatusOr<std::unique_ptr<OnnxFile>> Open(const std::filesystem::path& path,
                                                        bool digests);

  // Serialized, with a digest mark in place of each weight's elements.
  std::string TakeModel() { return std::move(model_); }
  const WeightReaders& weights() const { return weights_; }
  // The names of the main graph's.
  const std::set<std::string>& initializers() const { return initializers_; }
  // As the model declares them, by name.
  const std::map<std::string, Input, std::less<>>& inputs() const { return inputs_; }
  // Some of the strings that its ops look for.
  const std::vector<std::string>& vocabulary() const { return vocabulary_; }
  // Those that its external data is in.
  const std::set<std::filesystem::path>& data_files() const { return data_files_; }

  // The files that hold `thin`, a model that the service returned, with its marked weights put
  // back. They must not outlive this.
  absl::StatusOr<std::vector<OutputFile>> FilesFor(const std::string& thin,
                                                   const std::filesystem::path& out) const;

 private:
  // A weight whose mark has no digest yet.
  struct Unhashed {
    onnx::TensorProto* marked;
    WeightReader reader;
    bool is_external = false;
  };

  OnnxFile(std::filesystem::path path, bool digests) : path_(std::move(path)), digests_(digests) {}

  // That is what a loop over bags gives for an empty one, and the compiler must see it to fuse the
  // loop.
  bool IsRowOfZeros(const onnx::TensorProto& tensor);
  absl::Status TakeOutWeights(onnx::GraphProto& graph, bool is_nested = false);
  absl::Status TakeOutWeights(onnx::NodeProto& node);
  absl::Status TakeOut(onnx::TensorProto& tensor);
  absl::Status TakeOutSparse(onnx::GraphProto& graph);
  // Leaves `marked` as a dense tensor with a digest mark.
  absl::Status TakeOut(onnx::SparseTensorProto& sparse, onnx::TensorProto& marked);
  void PutSparseBack(onnx::GraphProto& graph) const;
  absl::StatusOr<WeightReader> ReaderOf(onnx::TensorProto& tensor, int64_t size);
  absl::Status HashWeights();
  absl::Status BringIn(onnx::TensorProto& tensor);

  std::filesystem::path path_;
  bool digests_;
  std::string model_;
  WeightReaders weights_;
  std::set<std::string> initializers_;
  std::map<std::string, Input, std::less<>> inputs_;
  std::vector<std::string> vocabulary_;
  // The main graph's sparse initializers, serialized, by name.
  std::map<std::string, std::string> sparse_;
  std::deque<std::string> embedded_;  // What the readers of weights in memory point to.
  std::set<std::string> external_;    // The digests of those that are external data.
  std::set<std::filesystem::path> data_files_;
  // These three are for Open.
  RawDataRanges on_disk_;
  std::vector<Unhashed> unhashed_;
  uint64_t brought_in_ = 0;
};

}  // namespace kerf::cli
