#include "server/json.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/suggest.h"
#include "core/base/text.h"

namespace kerf {

absl::StatusOr<Json> ParseJson(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  absl::Status status;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxNesting) throw std::runtime_error("it is nested too deeply");
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(parsed).second) {
      status.Update(Invalid("the key %s appears twice", Quote(parsed.get<std::string>())));
    }
    return true;
  };
  try {
    Json json = Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    KERF_RETURN_IF_ERROR(status);
    return json;
  } catch (const std::exception& error) {
    std::string_view what = error.what();
    if (what.starts_with('[')) what.remove_prefix(what.find("] ") + 2);
    return Invalid("not valid JSON: %s", Printable(what));
  }
}

absl::Status CheckKeys(const Json& object, const std::vector<std::string_view>& known) {
  if (!object.is_object()) return Invalid("must be an object with %s", absl::StrJoin(known, ", "));
  for (const auto& entry : object.items()) {
    if (std::ranges::count(known, entry.key()) > 0) continue;
    return Invalid("unknown key %s; the keys are %s%s", Quote(entry.key()),
                   absl::StrJoin(known, ", "), DidYouMean(entry.key(), known));
  }
  return absl::OkStatus();
}

std::optional<int64_t> IntegerOf(const Json& json) {
  if (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>()))
    return std::nullopt;
  if (json.is_number_integer()) return json.get<int64_t>();
  if (!json.is_number_float()) return std::nullopt;
  const auto number = json.get<double>();
  if (std::trunc(number) != number || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

absl::StatusOr<int64_t> SizeOf(const Json& json, std::string_view key, int64_t least) {
  const std::optional<int64_t> size = IntegerOf(json);
  if (size && *size >= least) return *size;
  return Invalid("\"%s\" has %s, but takes whole numbers from %d", key, Quote(json.dump()), least);
}

}  // namespace kerf
