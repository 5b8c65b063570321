#include "client/cli/onnx_file.h"

#include <algorithm>
#include <climits>
#include <fstream>

#include "base/digest.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/external_data.h"
#include "client/cli/net_file.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// Up to this much of what was external data goes into the thin model itself.
constexpr uint64_t kMostToEmbed = uint64_t{64} << 20;
// Runtimes map external data that starts on a page.
constexpr uint64_t kPageSize = 4096;

// A few numbers, or a short list of integers, can fix a shape.
bool IsStructure(DType dtype, const onnx::TensorProto& tensor, int64_t bytes) {
  constexpr int64_t kFew = 16;
  if (dtype == DType::kInt32 || dtype == DType::kInt64)
    return std::cmp_less_equal(bytes, kMaxInlineBytes);
  return bytes == 0 || (tensor.dims_size() <= 1 && bytes <= kFew * Info(dtype).bits / 8);
}

absl::Status Parse(const fs::path& path, onnx::ModelProto& model) {
  KERF_RETURN_IF_ERROR(RefuseLfsPointer(path));
  std::ifstream stream(path, std::ios::binary);
  if (!stream) return absl::ErrnoToStatus(errno, "cannot read " + Quote(path.string()));
  if (model.ParseFromIstream(&stream) && model.has_graph()) return absl::OkStatus();
  return Invalid("%s is not an ONNX model, or it is cut short or nested more than %d deep",
                 Quote(path.string()), kMaxNesting);
}

absl::Status AppendAligned(const std::vector<WeightReader>& weights, PendingFile& file) {
  for (const WeightReader& weight : weights) {
    KERF_RETURN_IF_ERROR(
        weight.ForEachPiece([&](const std::string& piece) { return file.Append(piece); }));
    KERF_RETURN_IF_ERROR(file.Append(std::string(-weight.size % kPageSize, '\0')));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<OnnxFile>> OnnxFile::Open(const fs::path& path, bool digests) {
  onnx::ModelProto model;
  KERF_RETURN_IF_ERROR(Parse(path, model));
  std::unique_ptr<OnnxFile> file(new OnnxFile(path, digests));
  for (const onnx::TensorProto& tensor : model.graph().initializer())
    file->initializers_.emplace(tensor.name());
  for (const auto& sparse : model.graph().sparse_initializer())
    file->initializers_.emplace(sparse.values().name());
  absl::Status status = file->TakeOutWeights(*model.mutable_graph());
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node())
      status.Update(file->TakeOutWeights(node));
  }
  if (status.ok()) status = ForEachTensor(model, std::bind_front(&OnnxFile::BringIn, file.get()));
  KERF_RETURN_IF_ERROR(Within(Quote(path.string()), status));
  file->model_ = model.SerializeAsString();
  return file;
}

absl::Status OnnxFile::TakeOutWeights(onnx::GraphProto& graph) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    const std::string context = "weight " + Quote(tensor.name());
    KERF_RETURN_IF_ERROR(Within(context, TakeOut(tensor)));
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) KERF_RETURN_IF_ERROR(TakeOutWeights(node));
  return absl::OkStatus();
}

absl::Status OnnxFile::TakeOutWeights(onnx::NodeProto& node) {
  if (onnx::TensorProto* value = ConstantValue(node))
    return Within("weight " + Quote(node.output(0)), TakeOut(*value));
  for (onnx::GraphProto* graph : SubgraphsOf(node)) KERF_RETURN_IF_ERROR(TakeOutWeights(*graph));
  return absl::OkStatus();
}

absl::Status OnnxFile::TakeOut(onnx::TensorProto& tensor) {
  const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
  const std::optional<int64_t> size = dtype ? ByteSize(*dtype, tensor.dims()) : std::nullopt;
  if (!dtype || !size || IsStructure(*dtype, tensor, *size)) return absl::OkStatus();
  std::string digest;
  if (digests_) {
    KERF_ASSIGN_OR_RETURN(digest, Keep(tensor));
  }
  onnx::TensorProto marked;
  if (tensor.has_name()) marked.set_name(tensor.name());
  marked.set_data_type(tensor.data_type());
  *marked.mutable_dims() = tensor.dims();
  marked.add_metadata_props()->set_key(kDigestKey);
  marked.mutable_metadata_props(0)->set_value(digest);
  tensor.Swap(&marked);
  return absl::OkStatus();
}

absl::StatusOr<std::string> OnnxFile::Keep(const onnx::TensorProto& tensor) {
  WeightReader reader;
  if (IsExternal(tensor)) {
    KERF_ASSIGN_OR_RETURN(const ExternalRange range, LocateExternal(tensor, path_));
    data_files_.insert(range.file);
    reader = range.reader();
  } else {
    KERF_ASSIGN_OR_RETURN(Tensor contents, ReadTensor(tensor));
    reader = WeightReader::Of(embedded_.emplace_back(std::move(contents.bytes)));
  }
  Hasher hasher;
  KERF_RETURN_IF_ERROR(reader.ForEachPiece([&](const std::string& piece) {
    hasher.Append(piece);
    return absl::OkStatus();
  }));
  std::string digest = hasher.Finish().hex();
  weights_.try_emplace(digest, reader);
  if (IsExternal(tensor)) external_.insert(digest);
  return digest;
}

absl::Status OnnxFile::BringIn(onnx::TensorProto& tensor) {
  if (IsExternal(tensor)) {
    const absl::StatusOr<ExternalRange> range = LocateExternal(tensor, path_);
    if (!range.ok()) return Within("tensor " + Quote(tensor.name()), range.status());
    brought_in_ += range->size;
    if (brought_in_ > kMaxMessageBytes) {
      return Invalid("its attributes and sparse tensors pass the limit of %d MiB",
                     kMaxMessageBytes >> 20);
    }
    data_files_.insert(range->file);
    KERF_ASSIGN_OR_RETURN(*tensor.mutable_raw_data(),
                          ReadRange(range->file, range->offset, range->size));
  }
  // ONNX's own loader leaves these behind on tensors that it has filled in.
  tensor.clear_data_location();
  tensor.clear_external_data();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<OutputFile>> OnnxFile::FilesFor(const std::string& thin,
                                                           const fs::path& out) const {
  onnx::ModelProto model;
  if (!model.ParseFromString(thin) || !model.has_graph())
    return absl::InternalError("the server returned no ONNX model");
  std::vector<std::pair<onnx::TensorProto*, std::string>> marked;
  uint64_t external_bytes = 0;
  KERF_RETURN_IF_ERROR(ForEachTensor(model, [&](onnx::TensorProto& tensor) {
    const std::optional<std::string> digest = DigestMark(tensor);
    if (!digest) return absl::OkStatus();
    if (!weights_.contains(*digest))
      return Invalid("weight %s has a digest mark, but no elements", Quote(tensor.name()));
    marked.emplace_back(&tensor, *digest);
    if (external_.contains(*digest)) external_bytes += weights_.at(*digest).size;
    return absl::OkStatus();
  }));
  const fs::path data = fs::path(out) += ".data";
  std::vector<WeightReader> outside;
  uint64_t offset = 0;
  uint64_t room = INT_MAX - std::min<uint64_t>(2 * thin.size(), INT_MAX);
  for (const auto& [tensor, digest] : marked) {
    const WeightReader& weight = weights_.at(digest);
    tensor->clear_metadata_props();
    if (weight.size > room || (external_bytes > kMostToEmbed && external_.contains(digest))) {
      SetExternal({data.filename(), offset, weight.size}, *tensor);
      offset += outside.emplace_back(weight).size + (-weight.size % kPageSize);
    } else {
      room -= weight.size;
      KERF_ASSIGN_OR_RETURN(*tensor->mutable_raw_data(), weight.read(0, weight.size));
    }
  }
  std::vector<OutputFile> files;
  if (!outside.empty())
    files.push_back(
        {.path = data, .append_rest = std::bind_front(AppendAligned, std::move(outside))});
  files.push_back({out, model.SerializeAsString()});
  for (const OutputFile& file : files) {
    if (std::error_code error; data_files_.contains(fs::weakly_canonical(file.path, error))) {
      return Invalid("writing %s would replace the source's external data; choose another -o",
                     Quote(file.path.string()));
    }
  }
  return files;
}

}  // namespace kerf::cli
