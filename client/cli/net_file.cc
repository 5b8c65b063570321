#include "client/cli/net_file.h"

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::cli {

bool IsOnnxPath(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string()) == ".onnx";
}

absl::Status RefuseLfsPointer(const std::filesystem::path& path) {
  constexpr std::string_view kStart = "version https://git-lfs";
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) ||
      ReadRange(path, 0, kStart.size()).value_or("") != kStart)
    return absl::OkStatus();
  return Invalid("%s is a Git LFS pointer, not the file itself; run 'git lfs pull'",
                 Quote(path.string()));
}

absl::Status RefuseOrtFormat(const std::filesystem::path& path) {
  constexpr std::string_view kIdentifier = "ORTM";  // A FlatBuffer has it after the root's offset.
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) ||
      ReadRange(path, 4, kIdentifier.size()).value_or("") != kIdentifier)
    return absl::OkStatus();
  return Invalid(
      "%s is in ONNX Runtime's own .ort format, which kerf cannot read; give the ONNX model that "
      "it was converted from",
      Quote(path.string()));
}

absl::StatusOr<std::string> ReadUsersFile(const std::filesystem::path& path) {
  KERF_RETURN_IF_ERROR(RefuseLfsPointer(path));
  return ReadFile(path);
}

absl::StatusOr<caffe2::Encoding> EncodingOf(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".pb") return caffe2::Encoding::kBinary;
  if (extension == ".pbtxt" || extension == ".prototxt" || extension == ".pb_txt") {
    return caffe2::Encoding::kText;
  }
  KERF_RETURN_IF_ERROR(RefuseOrtFormat(path));
  return Invalid(
      "%s must be named .onnx for an ONNX model, or .pb or .pbtxt for a Caffe2 net in binary or "
      "text; a model in another format must be exported to ONNX, not renamed",
      Quote(path.string()));
}

absl::StatusOr<caffe2::NetDef> ReadNet(const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const caffe2::Encoding encoding, EncodingOf(path));
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadUsersFile(path));
  absl::StatusOr<caffe2::NetDef> net = caffe2::ParseNetDef(bytes, encoding);
  if (net.ok()) return net;
  KERF_RETURN_IF_ERROR(RefuseOrtFormat(path));
  if (absl::IsUnimplemented(net.status()))
    return Invalid("%s is %s", Quote(path.string()), net.status().message());
  return Invalid(
      "%s is %s; give a Caffe2 net, named .pb if it is binary or .pbtxt if it is text, or an ONNX "
      "model named .onnx",
      Quote(path.string()), net.status().message());
}

absl::StatusOr<std::string> EncodeNet(const caffe2::NetDef& net,
                                      const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const caffe2::Encoding encoding, EncodingOf(path));
  absl::StatusOr<std::string> bytes = caffe2::SerializeNetDef(net, encoding);
  if (!bytes.ok()) return Within("cannot write " + Quote(path.string()), bytes.status());
  return bytes;
}

}  // namespace kerf::cli
