#include "base/json.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"

namespace kerf {

namespace {

// Builds the value, and refuses what Json::parse lets through. That one's callbacks could too, but
// with those it takes time with the square of an object's size.
class Builder final : public Json::json_sax_t {
 public:
  bool start_object(size_t /*size*/) override { return Open(Json::object()); }
  bool start_array(size_t /*size*/) override { return Open(Json::array()); }
  bool end_object() override { return end_array(); }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool key(std::string& key) override {
    const auto [entry, is_new] = open_.back()->get_ref<Json::object_t&>().emplace(key, Json());
    if (!is_new) status.Update(Invalid("the key %s appears twice", Quote(key)));
    keyed_ = &entry->second;
    return true;
  }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    return Fail(what.substr(what.find("] ") + 2));
  }

  Json root;
  absl::Status status;

 private:
  Json& Next() {
    if (open_.empty()) return root;
    return open_.back()->is_array() ? open_.back()->emplace_back() : *keyed_;
  }

  bool Add(Json value) {
    Next() = std::move(value);
    return true;
  }

  bool Open(Json container) {
    if (open_.size() > kMaxNesting) return Fail("it is nested too deeply");
    open_.push_back(&(Next() = std::move(container)));
    return true;
  }

  bool Fail(std::string_view why) {
    status = Invalid("not valid JSON: %s", Printable(why));
    return false;
  }

  std::vector<Json*> open_;
  Json* keyed_ = nullptr;  // Where the value of the last key goes.
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  KERF_RETURN_IF_ERROR(builder.status);
  return std::move(builder.root);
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
