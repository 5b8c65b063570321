#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

#define KERF_RETURN_IF_ERROR(expression)                              \
  do {                                                                \
    if (absl::Status kerf_status = (expression); !kerf_status.ok()) { \
      return kerf_status;                                             \
    }                                                                 \
  } while (false)

#define KERF_ASSIGN_OR_RETURN(target, expression) \
  KERF_ASSIGN_OR_RETURN_VIA(KERF_JOIN(kerf_result_, __COUNTER__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` and `result` are declarations.
#define KERF_ASSIGN_OR_RETURN_VIA(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define KERF_JOIN(a, b) KERF_JOIN_EXPANDED(a, b)
#define KERF_JOIN_EXPANDED(a, b) a##b

namespace kerf {

template <typename... Args>
absl::Status Error(absl::StatusCode code, const absl::FormatSpec<Args...>& format,
                   const Args&... args) {
  return {code, absl::StrFormat(format, args...)};
}

// The caller's input is wrong.
template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// The input may be right, but kerf cannot handle it.
template <typename... Args>
absl::Status Unsupported(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

// The same error, with its code and its typed details, in other words.
inline absl::Status Reworded(const absl::Status& status, std::string_view message) {
  absl::Status reworded(status.code(), message);
  status.ForEachPayload([&reworded](std::string_view type, const absl::Cord& payload) {
    reworded.SetPayload(type, payload);
  });
  return reworded;
}

// Puts "`context`: " before the message of an error.
inline absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return Reworded(status, absl::StrFormat("%s: %s", context, status.message()));
}

}  // namespace kerf
