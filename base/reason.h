#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

// Why a call failed, for code to decide on. A message's text is for people.
namespace kerf::reason {

// The type of the status payload, and the name of the gRPC trailer.
inline constexpr std::string_view kKey = "kerf-reason";

// The trailer that marks an error as kerfd's own, with the id under which it was logged.
inline constexpr std::string_view kRequestIdKey = "kerf-request-id";

// The store lacks a weight. Upload it and call again.
inline constexpr std::string_view kMissingWeight = "MISSING_WEIGHT";
// A queue is full.
inline constexpr std::string_view kOverloaded = "OVERLOADED";
// The budget of memory or of the store is taken by what is in use.
inline constexpr std::string_view kNoRoom = "NO_ROOM";
// This request ends the process that runs it, so it must not be sent again.
inline constexpr std::string_view kRunnerCrashed = "RUNNER_CRASHED";
// The graph's runs are refused for now, because they keep crashing or hanging.
inline constexpr std::string_view kQuarantined = "QUARANTINED";
// A backend failed or crashed on a graph, and would again. It may compile without some of its ops.
inline constexpr std::string_view kCompileFailed = "COMPILE_FAILED";

inline absl::Status With(std::string_view reason, absl::Status status) {
  status.SetPayload(kKey, absl::Cord(reason));
  return status;
}

// Empty if it has none.
inline std::string Of(const absl::Status& status) {
  return std::string(status.GetPayload(kKey).value_or(absl::Cord()));
}

}  // namespace kerf::reason
