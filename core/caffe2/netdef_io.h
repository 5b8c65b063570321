#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kerf::caffe2 {

class NetDef;

enum class Encoding : uint8_t { kBinary, kText };

// Fails, naming the cause, on bytes that are not a NetDef.
absl::StatusOr<NetDef> ParseNetDef(std::string_view bytes, Encoding encoding);
absl::Status ParseNetDef(std::string_view bytes, Encoding encoding, NetDef& net);

// Fails if the net is too large for protobuf, or has unknown fields that text would lose.
absl::StatusOr<std::string> SerializeNetDef(const NetDef& net, Encoding encoding);

}  // namespace kerf::caffe2
