#include "client/cli/onnx_file.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <ranges>

#include "base/digest.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/external_data.h"
#include "client/cli/net_file.h"
#include "client/cli/sparse_weights.h"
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
  KERF_RETURN_IF_ERROR(RefuseOrtFormat(path));
  return Invalid("%s is not an ONNX model, or it is cut short or nested more than %d deep",
                 Quote(path.string()), kMaxNesting);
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
                         const google::protobuf::RepeatedField<int64_t>& dims,
                         const std::string& digest) {
  onnx::TensorProto marked;
  if (tensor.has_name()) marked.set_name(tensor.name());
  marked.set_data_type(tensor.data_type());
  *marked.mutable_dims() = dims;
  marked.add_metadata_props()->set_key(kDigestKey);
  marked.mutable_metadata_props(0)->set_value(digest);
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
  KERF_RETURN_IF_ERROR(Parse(path, model));
  std::unique_ptr<OnnxFile> file(new OnnxFile(path, digests));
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
  KERF_ASSIGN_OR_RETURN(const std::string digest, digests_ ? Keep(reader) : "");
  marked = Marked(sparse.values(), sparse.dims(), digest);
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
  onnx::TensorProto marked = Marked(tensor, tensor.dims(), digest);
  tensor.Swap(&marked);
  return absl::OkStatus();
}

absl::StatusOr<std::string> OnnxFile::Keep(const onnx::TensorProto& tensor) {
  WeightReader reader;
  if (IsExternal(tensor)) {
    KERF_ASSIGN_OR_RETURN(const ExternalRange range, LocateExternal(tensor, path_));
    reader = range.reader();
  } else {
    KERF_ASSIGN_OR_RETURN(Tensor contents, ReadTensor(tensor));
    reader = WeightReader::Of(embedded_.emplace_back(std::move(contents.bytes)));
  }
  KERF_ASSIGN_OR_RETURN(std::string digest, Keep(reader));
  if (IsExternal(tensor)) external_.insert(digest);
  return digest;
}

absl::StatusOr<std::string> OnnxFile::Keep(const WeightReader& reader) {
  Hasher hasher;
  KERF_RETURN_IF_ERROR(reader.ForEachPiece([&](const std::string& piece) {
    hasher.Append(piece);
    return absl::OkStatus();
  }));
  std::string digest = hasher.Finish().hex();
  weights_.try_emplace(digest, reader);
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
  return files;
}

}  // namespace kerf::cli
