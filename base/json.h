#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

// For the JSON files that users write: specs and the configuration.
namespace kerf {

using Json = nlohmann::json;

// Allows comments. Refuses a key that repeats, where the library would silently keep the last.
absl::StatusOr<Json> ParseJson(std::string_view text);

// Fails unless `object` is one and has no other keys.
absl::Status CheckKeys(const Json& object, const std::vector<std::string_view>& known);

// Takes 32.0 for 32, as some writers spell it.
std::optional<int64_t> IntegerOf(const Json& json);

// An integer of at least `least`. `key` names it in the error.
absl::StatusOr<int64_t> SizeOf(const Json& json, std::string_view key, int64_t least);

}  // namespace kerf
