#include "server/rest/route.h"

#include <array>

#include "absl/strings/strip.h"
#include "base/text.h"

namespace kerf::rest {
namespace {

struct Pattern {
  std::string_view text;
  std::string_view call;
  std::string_view http_method = "GET";
};

constexpr auto kPaths = std::to_array<Pattern>({
    {"/v2", "ServerMetadata"},
    {"/v2/health/live", "ServerLive"},
    {"/v2/health/ready", "ServerReady"},
    {"/v2/models/stats", "ModelStatistics"},
    {"/v2/repository/index", "RepositoryIndex", "POST"},
});

// After a model's name and version.
constexpr auto kEndings = std::to_array<Pattern>({
    {"/infer", "ModelInfer", "POST"},
    {"/ready", "ModelReady"},
    {"/config", "ModelConfig"},
    {"/stats", "ModelStatistics"},
});

}  // namespace

std::optional<Route> RouteOf(std::string_view path) {
  absl::ConsumeSuffix(&path, "/");
  for (const Pattern& pattern : kPaths) {
    if (path == pattern.text) return Route{pattern.call, pattern.http_method};
  }
  if (!absl::ConsumePrefix(&path, "/v2/models/")) return std::nullopt;
  Route route{"ModelMetadata", "GET"};
  for (const Pattern& ending : kEndings) {
    if (!absl::ConsumeSuffix(&path, ending.text)) continue;
    route = {ending.call, ending.http_method};
    break;
  }
  const size_t slash = path.rfind('/');
  if (std::string_view model = path.substr(0, slash);
      slash != std::string_view::npos && absl::ConsumeSuffix(&model, "/versions")) {
    route.version = PercentDecode(path.substr(slash + 1));
    path = model;
  }
  route.model = PercentDecode(path);
  return route.model.empty() ? std::nullopt : std::optional(route);
}

}  // namespace kerf::rest
