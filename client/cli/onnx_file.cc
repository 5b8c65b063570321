#include "client/cli/onnx_file.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <thread>

#include "base/digest.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/external_data.h"
#include "client/cli/sparse_weights.h"
#include "core/onnx/marks.h"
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

OnnxFile::Input Declared(const onnx::TypeProto::Tensor& type) {
  OnnxFile::Input input{.is_strings = type.elem_type() == onnx::TensorProto::STRING};
  if (!type.has_shape()) return input;
  std::vector<OnnxFile::Dimension>& dims = input.dims.emplace();
  for (const auto& dim : type.shape().dim()) {
    const bool constant = dim.has_dim_value() && dim.dim_value() >= 0;
    dims.push_back({constant ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return input;
}

std::vector<std::string> VocabularyOf(const onnx::GraphProto& graph) {
  constexpr size_t kMostFromOneOp = 16;
  std::vector<std::string> words;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const std::string& name = attribute.name();
      if (name != "cats_strings" && name != "keys_strings" && name != "pool_strings") continue;
      std::ranges::copy_if(attribute.strings() | std::views::take(kMostFromOneOp),
                           std::back_inserter(words), IsValidName);
    }
  }
  return words;
}

onnx::TensorProto Marked(const onnx::TensorProto& tensor,
                         const google::protobuf::RepeatedField<int64_t>& dims) {
  onnx::TensorProto marked;
  if (tensor.has_name()) marked.set_name(tensor.name());
  marked.set_data_type(tensor.data_type());
  *marked.mutable_dims() = dims;
  Mark("", marked);
  return marked;
}

bool HasNumbers(const onnx::SparseTensorProto& sparse) {
  return DTypeFromOnnx(sparse.values().data_type()).has_value();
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
  std::unique_ptr<OnnxFile> file(new OnnxFile(path, digests));
  KERF_ASSIGN_OR_RETURN(const FileInfo before, FileInfo::Of(path));
  KERF_ASSIGN_OR_RETURN(file->on_disk_, ParseOnnxFile(path, model));
  const bool reads_again = !file->on_disk_.empty();
  for (const onnx::TensorProto& tensor : model.graph().initializer())
    file->initializers_.emplace(tensor.name());
  for (const auto& sparse : model.graph().sparse_initializer())
    file->initializers_.emplace(sparse.values().name());
  for (const onnx::ValueInfoProto& input : model.graph().input())
    file->inputs_[input.name()] = Declared(input.type().tensor_type());
  file->vocabulary_ = VocabularyOf(model.graph());
  ForEachTensor(model, [&](const onnx::TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location" && IsExternal(tensor))
        file->data_files_.insert(path.parent_path() / entry.value());
    }
    return absl::OkStatus();
  }).IgnoreError();
  absl::Status status = file->TakeOutWeights(*model.mutable_graph());
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node())
      status.Update(file->TakeOutWeights(node));
  }
  if (status.ok()) status = ForEachTensor(model, std::bind_front(&OnnxFile::BringIn, file.get()));
  if (status.ok()) status = file->HashWeights();
  if (reads_again && FileInfo::Of(path).value_or(FileInfo()) != before)
    status = absl::AbortedError("it changed while it was being read");
  KERF_RETURN_IF_ERROR(Within(Quote(path.string()), status));
  file->model_ = model.SerializeAsString();
  return file;
}

bool OnnxFile::IsRowOfZeros(const onnx::TensorProto& tensor) {
  constexpr int64_t kMostElements = 4096;
  const auto& dims = tensor.dims();
  if (dims.empty() || dims.size() > 2 || (dims.size() == 2 && dims[0] != 1) ||
      *dims.rbegin() > kMostElements || on_disk_.contains(&tensor))
    return false;
  onnx::TensorProto copy = tensor;
  if (!BringIn(copy).ok()) return false;
  const absl::StatusOr<Tensor> row = ReadTensor(copy);
  return row.ok() && row->bytes.find_first_not_of('\0') == std::string::npos;
}

absl::Status OnnxFile::TakeOutWeights(onnx::GraphProto& graph, bool is_nested) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    if (is_nested && IsRowOfZeros(tensor)) continue;
    const std::string context = "weight " + Quote(tensor.name());
    KERF_RETURN_IF_ERROR(Within(context, TakeOut(tensor)));
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const onnx::TensorProto* value = is_nested ? ConstantValue(node) : nullptr;
    if (value == nullptr || !IsRowOfZeros(*value)) KERF_RETURN_IF_ERROR(TakeOutWeights(node));
  }
  return TakeOutSparse(graph);
}

absl::Status OnnxFile::TakeOutSparse(onnx::GraphProto& graph) {
  for (onnx::SparseTensorProto& sparse : *graph.mutable_sparse_initializer()) {
    if (!HasNumbers(sparse)) continue;
    const std::string name = sparse.values().name();
    KERF_RETURN_IF_ERROR(
        Within("weight " + Quote(name), TakeOut(sparse, *graph.add_initializer())));
    if (initializers_.contains(name)) sparse_[name] = sparse.SerializeAsString();
  }
  google::protobuf::erase_if(*graph.mutable_sparse_initializer(), HasNumbers);
  return absl::OkStatus();
}

absl::Status OnnxFile::TakeOut(onnx::SparseTensorProto& sparse, onnx::TensorProto& marked) {
  KERF_RETURN_IF_ERROR(ForEachTensor(sparse, std::bind_front(&OnnxFile::BringIn, this)));
  KERF_ASSIGN_OR_RETURN(const WeightReader reader, ReadAsDense(sparse));
  // A small file can declare any size, and hashing takes as long as that is.
  if (const int64_t limit = Limits().weight_bytes; std::cmp_greater(reader.size, limit))
    return Invalid("it has %d bytes when dense; the limit is %d", reader.size, limit);
  if (digests_) unhashed_.push_back({&marked, reader});
  marked = Marked(sparse.values(), sparse.dims());
  return absl::OkStatus();
}

void OnnxFile::PutSparseBack(onnx::GraphProto& graph) const {
  google::protobuf::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto& tensor) {
    const auto sparse = sparse_.find(tensor.name());
    return sparse != sparse_.end() &&
           graph.add_sparse_initializer()->ParseFromString(sparse->second);
  });
}

absl::Status OnnxFile::TakeOutWeights(onnx::NodeProto& node) {
  if (IsConstantOp(node) && node.attribute(0).has_sparse_tensor() &&
      HasNumbers(node.attribute(0).sparse_tensor())) {
    onnx::AttributeProto& attribute = *node.mutable_attribute(0);
    KERF_RETURN_IF_ERROR(
        Within("weight " + Quote(node.output(0)),
               TakeOut(*attribute.mutable_sparse_tensor(), *attribute.mutable_t())));
    attribute.clear_sparse_tensor();
    attribute.set_name("value");
    attribute.set_type(onnx::AttributeProto::TENSOR);
    return absl::OkStatus();
  }
  if (onnx::TensorProto* value = ConstantValue(node))
    return Within("weight " + Quote(node.output(0)), TakeOut(*value));
  for (onnx::GraphProto* graph : SubgraphsOf(node))
    KERF_RETURN_IF_ERROR(TakeOutWeights(*graph, /*is_nested=*/true));
  return absl::OkStatus();
}

absl::Status OnnxFile::TakeOut(onnx::TensorProto& tensor) {
  const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
  const std::optional<int64_t> size = dtype ? ByteSize(*dtype, tensor.dims()) : std::nullopt;
  if (!dtype || !size || IsStructure(*dtype, tensor, *size)) return absl::OkStatus();
  if (digests_) {
    KERF_ASSIGN_OR_RETURN(WeightReader reader, ReaderOf(tensor, *size));
    unhashed_.push_back({&tensor, std::move(reader), IsExternal(tensor)});
  }
  on_disk_.erase(&tensor);
  onnx::TensorProto marked = Marked(tensor, tensor.dims());
  tensor.Swap(&marked);
  return absl::OkStatus();
}

absl::StatusOr<WeightReader> OnnxFile::ReaderOf(onnx::TensorProto& tensor, int64_t size) {
  if (IsExternal(tensor)) {
    KERF_ASSIGN_OR_RETURN(const ExternalRange range, LocateExternal(tensor, path_));
    return range.reader();
  }
  const auto range = on_disk_.find(&tensor);
  if (range != on_disk_.end() && std::cmp_equal(range->second.size, size))
    return range->second.reader();
  KERF_RETURN_IF_ERROR(BringIn(tensor));
  KERF_ASSIGN_OR_RETURN(Tensor contents, ReadTensor(tensor));
  return WeightReader::Of(embedded_.emplace_back(std::move(contents.bytes)));
}

absl::Status OnnxFile::HashWeights() {
  // The largest first, so that the threads end together.
  std::ranges::stable_sort(unhashed_, std::greater(),
                           [](const auto& it) { return it.reader.size; });
  const auto hash = [](const Unhashed& weight) {
    Hasher hasher;
    // Small enough to stay in the cache between the read and the hash.
    constexpr uint64_t kPieceBytes = 96 << 10;
    for (uint64_t at = 0; at < weight.reader.size; at += kPieceBytes) {
      KERF_ASSIGN_OR_RETURN(const std::string piece,
                            weight.reader.read(at, std::min(kPieceBytes, weight.reader.size - at)));
      hasher.Append(piece);
    }
    weight.marked->mutable_metadata_props(0)->set_value(hasher.Finish().hex());
    return absl::OkStatus();
  };
  KERF_RETURN_IF_ERROR(InParallel(
      unhashed_, hash, std::min<size_t>(std::thread::hardware_concurrency(), kParallelRequests)));
  for (const auto& [marked, reader, is_external] : std::exchange(unhashed_, {})) {
    const std::string& digest = marked->metadata_props(0).value();
    weights_.try_emplace(digest, reader);
    if (is_external) external_.insert(digest);
  }
  return absl::OkStatus();
}

absl::Status OnnxFile::BringIn(onnx::TensorProto& tensor) {
  if (const auto left = on_disk_.extract(&tensor)) {
    KERF_ASSIGN_OR_RETURN(*tensor.mutable_raw_data(),
                          ReadRange(path_, left.mapped().offset, left.mapped().size));
  }
  if (IsExternal(tensor)) {
    const absl::StatusOr<ExternalRange> range = LocateExternal(tensor, path_);
    if (!range.ok()) return Within("tensor " + Quote(tensor.name()), range.status());
    brought_in_ += range->size;
    if (brought_in_ > kMaxMessageBytes) {
      return Invalid("its attributes and sparse tensors pass the limit of %d MiB",
                     kMaxMessageBytes >> 20);
    }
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
  PutSparseBack(*model.mutable_graph());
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
      SetExternal(data.filename(), offset, weight.size, *tensor);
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
  return files;
}

}  // namespace kerf::cli
