#include "base/json.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"

namespace kerf {

namespace {

// Finds what Json::parse lets through. Its callbacks could too, but with those it takes time with
// the square of an object's size.
class Checker final : public Json::json_sax_t {
 public:
  bool start_object(size_t /*size*/) override { return start_array(0); }
  bool end_object() override { return end_array(); }

  bool start_array(size_t /*size*/) override {
    if (open_.size() > kMaxNesting) throw std::runtime_error("it is nested too deeply");
    open_.emplace_back();
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool key(std::string& key) override {
    if (!open_.back().insert(key).second)
      status.Update(Invalid("the key %s appears twice", Quote(key)));
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  // Json::parse will say what is wrong.
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  absl::Status status;

 private:
  std::vector<std::set<std::string>> open_;  // The keys of each object so far.
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  try {
    Checker checker;
    Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
    Json json = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    KERF_RETURN_IF_ERROR(checker.status);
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
