#include "client/cli/net_file.h"

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/caffe2/netdef.pb.h"
#include "server/files.h"

namespace kerf::cli {

absl::StatusOr<caffe2::Encoding> EncodingOf(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".pb") return caffe2::Encoding::kBinary;
  if (extension == ".pbtxt" || extension == ".prototxt" || extension == ".pb_txt") {
    return caffe2::Encoding::kText;
  }
  return Invalid("%s must be a Caffe2 net, named .pb if it is binary or .pbtxt if it is text",
                 Quote(path.string()));
}

absl::StatusOr<caffe2::NetDef> ReadNet(const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const caffe2::Encoding encoding, EncodingOf(path));
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid("%s is a Git LFS pointer, not a net; run 'git lfs pull'", Quote(path.string()));
  }
  absl::StatusOr<caffe2::NetDef> net = caffe2::ParseNetDef(bytes, encoding);
  if (net.ok()) return net;
  return Invalid("%s is %s; give a Caffe2 net, named .pb if it is binary or .pbtxt if it is text",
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
