#include "backends/ort/link/parts.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "backends/ort/saved_data.h"
#include "base/digest.h"
#include "base/dtype.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/marks.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

// A worker maps each part once and each packed form again, and Linux allows it 65,530 mappings.
constexpr size_t kMostParts = 8192;
constexpr int64_t kLongestSizeListBytes = 64 << 10;

// A session packs each weight as it opens a model, and takes the saved form only if that has the
// same hash. So these kernels, which never write to a packed form afterwards, cannot get one of
// another CPU or release. Others fill theirs in later, or save what they cannot load.
constexpr auto kSafePackers = std::to_array<std::string_view>(
    {"Attention", "ConvTranspose", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "FusedGemm",
     "FusedMatMul", "GRU", "Gemm", "LSTM", "MatMul", "MatMulInteger", "MatMulIntegerToFloat",
     "QAttention", "QGemm", "QLinearMatMul"});

int64_t BytesOf(onnx::TensorProto& external) { return std::stoll(Entry(external, "length")); }

// Shape inference reads no external data, and a list of integers may be a Split's sizes.
bool BelongsInModel(onnx::TensorProto& external, int64_t least_part_bytes) {
  const bool may_be_sizes =
      external.data_type() == onnx::TensorProto::INT64 && external.dims_size() == 1;
  return BytesOf(external) < least_part_bytes ||
         (may_be_sizes && BytesOf(external) <= kLongestSizeListBytes);
}

int64_t LeastPartBytes(onnx::ModelProto& model) {
  std::vector<int64_t> sizes;
  ForEachExternal(model, [&](onnx::TensorProto& tensor) { sizes.push_back(BytesOf(tensor)); });
  if (sizes.size() <= kMostParts) return kLeastExternalBytes;
  std::ranges::nth_element(sizes, sizes.begin() + kMostParts, std::greater());
  return sizes[kMostParts] + 1;
}

}  // namespace

absl::Status ResolveMarks(onnx::ModelProto& model, const fs::path& weights) {
  return ForEachTensor(model, [&](onnx::TensorProto& tensor) {
    const std::optional<std::string> mark = DigestMark(tensor);
    if (!mark) return absl::OkStatus();
    const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
    const std::optional<int64_t> bytes = dtype ? ByteSize(*dtype, tensor.dims()) : std::nullopt;
    std::error_code error;
    if (!bytes || !Digest::Parse(*mark) ||
        std::cmp_not_equal(fs::file_size(weights / *mark, error), *bytes))
      return Invalid("the digest of weight %s names no file of its size", Quote(tensor.name()));
    tensor.clear_metadata_props();
    SetExternal(*mark, /*offset=*/0, *bytes, tensor);
    if (BelongsInModel(tensor, kLeastExternalBytes)) MoveIntoModel(tensor, weights / *mark);
    return absl::OkStatus();
  });
}

void MendSavedWeights(onnx::ModelProto& saved, const fs::path& folder) {
  ForEachExternal(saved, [&](onnx::TensorProto& tensor) {
    if (Entry(tensor, "location") == kOptimizedData && BelongsInModel(tensor, kLeastExternalBytes))
      MoveIntoModel(tensor, folder / kOptimizedData);
    google::protobuf::erase_if(*tensor.mutable_external_data(), [](const auto& entry) {
      const std::string_view list = entry.value();
      return IsPacking(entry) &&
             !std::ranges::binary_search(kSafePackers, list.substr(0, list.find('+')));
    });
  });
}

void CopyPacking(onnx::ModelProto& saved, onnx::ModelProto& source) {
  std::map<std::string_view, const onnx::TensorProto*> by_name;
  ForEachExternal(saved,
                  [&](const onnx::TensorProto& tensor) { by_name[tensor.name()] = &tensor; });
  ForEachExternal(source, [&](onnx::TensorProto& tensor) {
    const auto packed = by_name.find(tensor.name());
    if (packed == by_name.end()) return;
    for (const onnx::StringStringEntryProto& entry : packed->second->external_data()) {
      if (IsPacking(entry)) *tensor.add_external_data() = entry;
    }
  });
}

void WriteParts(onnx::ModelProto& model, const fs::path& weights, const fs::path& folder) {
  // Later releases give each node to ONNX's checker, which refuses external data that has several
  // hard links. So only the main graph's weights can be parts.
  onnx::GraphProto& graph = *model.mutable_graph();
  HoistWeights(graph);
  std::set<const onnx::TensorProto*> of_main_graph;
  for (const onnx::TensorProto& tensor : graph.initializer()) of_main_graph.insert(&tensor);
  for (onnx::NodeProto& node : *graph.mutable_node()) of_main_graph.insert(ConstantValue(node));
  const int64_t least_bytes = LeastPartBytes(model);
  const fs::path saved = folder / kOptimizedData;
  int count = 0;
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    const std::string& location = Entry(tensor, "location");
    const fs::path elements = location == kOptimizedData ? saved : weights / location;
    if (BelongsInModel(tensor, least_bytes) || !of_main_graph.contains(&tensor)) {
      MoveIntoModel(tensor, elements);
    } else {
      MoveIntoPart(tensor, elements, saved, folder / std::to_string(++count));
    }
  });
}

}  // namespace kerf::ort
