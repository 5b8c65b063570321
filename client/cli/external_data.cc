#include "client/cli/external_data.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/dtype.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/net_file.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> Resolve(const std::string& location, const fs::path& model) {
  absl::Status outside =
      Invalid("its external data, %s, is outside the model's folder", Quote(location));
  const fs::path relative = fs::path(location).lexically_normal();
  if (!IsValidName(location)) return Invalid("its external data has no valid location");
  if (relative.is_absolute() || *relative.begin() == "..") return outside;
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path target = fs::canonical(model, error);
  fs::path file = fs::canonical(folder / relative, error);
  if (error)
    return Invalid("cannot read its external data, %s: %s", Quote((folder / relative).string()),
                   error.message());
  const bool inside = std::ranges::mismatch(folder, file).in1 == folder.end();
  if (!inside && file.parent_path() != target.parent_path()) return outside;
  if (!fs::is_regular_file(file, error))
    return Invalid("its external data, %s, is not a regular file", Quote(location));
  return file;
}

}  // namespace

WeightReader ExternalRange::reader() const {
  return {size, [range = *this](uint64_t at, size_t count) {
            return ReadRange(range.file, range.offset + at, count);
          }};
}

absl::StatusOr<ExternalRange> LocateExternal(const onnx::TensorProto& tensor,
                                             const fs::path& model) {
  std::map<std::string, std::string> keys;
  for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
  const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
  const std::optional<int64_t> size = dtype ? ByteSize(*dtype, tensor.dims()) : std::nullopt;
  if (!size) return Invalid("external data cannot have its type or shape");
  ExternalRange range{.size = static_cast<uint64_t>(*size)};
  KERF_ASSIGN_OR_RETURN(range.file, Resolve(keys["location"], model));
  uint64_t length = 0;
  if (!absl::SimpleAtoi(keys.try_emplace("offset", "0").first->second, &range.offset) ||
      !absl::SimpleAtoi(keys.try_emplace("length", "0").first->second, &length)) {
    return Invalid("the offset or the length of its external data is not a number");
  }
  if (length != 0 && length != range.size) {
    return Invalid("it has %d bytes, but its external data has the length %d", range.size, length);
  }
  std::error_code error;
  const uint64_t available = fs::file_size(range.file, error);
  KERF_RETURN_IF_ERROR(RefuseLfsPointer(range.file));
  if (range.offset <= available && range.size <= available - range.offset) return range;
  return Invalid("it needs %d bytes from offset %d of %s, which has only %d", range.size,
                 range.offset, Quote(keys["location"]), available);
}

}  // namespace kerf::cli
