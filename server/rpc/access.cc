#include "server/rpc/access.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "core/payload.h"
#include "google/protobuf/json/json.h"
#include "kerf/config/v1/config.pb.h"

namespace kerf {
namespace {

constexpr auto kRightsNames =
    std::to_array<std::string_view>({"no", "run", "fetch", "transform", "admin"});
constexpr size_t kShortestToken = 16;

absl::Status AddToken(const config::v1::Tokens::Token& entry, std::map<Digest, Caller>& callers) {
  const std::string& token = entry.token();
  if (token.size() < kShortestToken || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("its token must be %d or more printable ASCII characters, without spaces",
                   kShortestToken);
  }
  const std::string& tenant = entry.tenant();
  if (!CheckId("", tenant).ok()) return Invalid("its tenant must be 1 to 256 bytes of UTF-8");
  const auto* rights = std::find(kRightsNames.begin() + 1, kRightsNames.end(), entry.rights());
  if (rights == kRightsNames.end())
    return Invalid(R"(its rights must be "run", "fetch", "transform" or "admin")");
  const Caller caller{tenant, static_cast<Rights>(rights - kRightsNames.begin())};
  return callers.try_emplace(Digest::Of(token), caller).second
             ? absl::OkStatus()
             : Invalid("its token is an earlier entry's");
}

absl::StatusOr<std::map<Digest, Caller>> ParseTokens(std::string_view text) {
  // The parsers' own messages quote the text.
  const Json json = ParseJson(text).value_or(Json());
  config::v1::Tokens file;
  if (!json.contains("tokens") || !json["tokens"].is_array() ||
      !google::protobuf::json::JsonStringToMessage(json.dump(), &file).ok()) {
    return Invalid(R"(it must be valid JSON of the form {"tokens": [...]}, where each entry has )"
                   R"(the strings "token", "tenant" and "rights", and nothing else)");
  }
  std::map<Digest, Caller> callers;
  for (const config::v1::Tokens::Token& entry : file.tokens()) {
    const std::string context = "entry " + std::to_string(callers.size());
    KERF_RETURN_IF_ERROR(Within(context, AddToken(entry, callers)));
  }
  return callers;
}

}  // namespace

absl::Status Access::Reload() {
  if (path_.empty()) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path_));
  const Digest digest = Digest::Of(text);
  const MutexLock lock(mutex_);
  if (std::exchange(last_read_, digest) == digest) return absl::OkStatus();
  absl::StatusOr<std::map<Digest, Caller>> callers = ParseTokens(text);
  if (!callers.ok()) return Within(Quote(path_.string()), callers.status());
  callers_ = *std::move(callers);
  return absl::OkStatus();
}

absl::StatusOr<Caller> Access::Admit(std::string_view authorization, Rights needed) const {
  if (path_.empty()) return Caller{.rights = Rights::kAdmin};
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme))
    return absl::UnauthenticatedError("this server needs a bearer token; set KERF_TOKEN");
  const Digest digest = Digest::Of(authorization.substr(kScheme.size()));
  const MutexLock lock(mutex_);
  const auto found = callers_.find(digest);
  if (found == callers_.end())
    return absl::UnauthenticatedError("the server does not know this token; check KERF_TOKEN");
  if (found->second.rights >= needed) return found->second;
  return Error(absl::StatusCode::kPermissionDenied,
               "this call needs the %s right, and the token has the %s right",
               kRightsNames[static_cast<int>(needed)],
               kRightsNames[static_cast<int>(found->second.rights)]);
}

}  // namespace kerf
