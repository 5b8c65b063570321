#include "server/common/log.h"

#include <atomic>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/text.h"
#include "server/common/without_throwing.h"

namespace kerf {
namespace {

std::atomic<bool> silent = false;

}  // namespace

void Log(std::string_view event,
         std::initializer_list<std::pair<std::string_view, std::string>> fields) {
  if (silent) return;
  std::string line = absl::StrCat(
      "time=", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
      " event=", event);
  for (const auto& [key, value] : fields) {
    if (value.empty()) continue;
    const std::string quoted = absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}});
    absl::StrAppend(&line, " ", key, "=\"", Printable(quoted), "\"");
  }
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

void LogFailureOf(const std::function<absl::Status()>& task) {
  if (const absl::Status status = WithoutThrowing(task); !status.ok())
    Log("upkeep_failed", {{"error", Describe(status)}});
}

std::string Describe(const absl::Status& status) {
  return status.ToString(absl::StatusToStringMode::kWithNoExtraData);
}

void SilenceLog() { silent = true; }

}  // namespace kerf
