#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kerf::v1 {
class Report;
}  // namespace kerf::v1

namespace kerf::cli {

// One HTML page for a report with an explanation. It has no script and loads nothing.
absl::StatusOr<std::string> RenderPage(std::string_view title, const v1::Report& report);

}  // namespace kerf::cli
