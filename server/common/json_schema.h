#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace kerf {

// Reads a JSON file that a user wrote into a message of proto/kerf/config, whose fields and their
// rules are its schema. An error names the key, and says what that takes.
absl::Status ParseJsonInto(std::string_view text, google::protobuf::Message& message);

}  // namespace kerf
