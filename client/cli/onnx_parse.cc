#include "client/cli/onnx_parse.h"

#include <climits>

#include "base/files.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/net_file.h"
#include "google/protobuf/wire_format_lite.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;
using google::protobuf::internal::WireFormatLite;

constexpr size_t kLeastBytesLeftOnDisk = 64 << 10;

// Merges `bytes` into the message, but gives the contents of one of its fields to `take` instead.
bool MergeAllBut(int field, std::string_view bytes, google::protobuf::MessageLite& message,
                 const std::function<bool(std::string_view)>& take) {
  if (bytes.size() > INT_MAX) return false;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  size_t merged = 0;
  for (size_t at = 0; at < bytes.size(); at = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    if (tag != WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED)) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int size = 0;
    if (!message.MergeFromString(bytes.substr(merged, at - merged)) ||
        !input.ReadVarintSizeAsInt(&size) || !input.Skip(size))
      return false;
    merged = input.CurrentPosition();
    if (!take(bytes.substr(merged - size, size))) return false;
  }
  return message.MergeFromString(bytes.substr(merged));
}

bool ParseMapped(std::string_view file, const fs::path& path, onnx::ModelProto& model,
                 RawDataRanges& ranges) {
  const auto take_initializer = [&](std::string_view bytes) {
    onnx::TensorProto& tensor = *model.mutable_graph()->add_initializer();
    return MergeAllBut(onnx::TensorProto::kRawDataFieldNumber, bytes, tensor, [&](auto raw) {
      ranges.erase(&tensor);
      tensor.set_raw_data(raw.size() < kLeastBytesLeftOnDisk ? raw : "");
      if (raw.size() >= kLeastBytesLeftOnDisk)
        ranges[&tensor] = {path, static_cast<uint64_t>(raw.data() - file.data()), raw.size()};
      return true;
    });
  };
  return MergeAllBut(onnx::ModelProto::kGraphFieldNumber, file, model, [&](auto graph) {
    return MergeAllBut(onnx::GraphProto::kInitializerFieldNumber, graph, *model.mutable_graph(),
                       take_initializer);
  });
}

}  // namespace

absl::StatusOr<RawDataRanges> ParseOnnxFile(const fs::path& path, onnx::ModelProto& model) {
  KERF_RETURN_IF_ERROR(RefuseLfsPointer(path));
  RawDataRanges ranges;
  bool parsed = false;
  if (std::error_code error; fs::is_regular_file(path, error)) {
    KERF_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
    parsed = ParseMapped(file->bytes(), path, model, ranges);
  } else {
    // A pipe cannot be read twice.
    KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
    parsed = model.ParseFromString(bytes);
  }
  if (parsed && model.has_graph()) return ranges;
  KERF_RETURN_IF_ERROR(RefuseOrtFormat(path));
  return Invalid("%s is not an ONNX model, or it is cut short or nested more than %d deep",
                 Quote(path.string()), kMaxNesting);
}

}  // namespace kerf::cli
