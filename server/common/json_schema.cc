#include "server/common/json_schema.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "kerf/config/v1/config.pb.h"

// Protobuf's parser fills the message. It would also take camelCase, null and quoted numbers, and
// its errors suggest nothing, so the JSON is first held against the message's descriptor.
namespace kerf {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

absl::Status CheckObject(Json& object, const Descriptor& type);

absl::Status CheckNumber(Json& value, std::string_view key, const config::v1::Rule& rule) {
  KERF_ASSIGN_OR_RETURN(const int64_t number,
                        SizeOf(value, key, rule.has_least() ? rule.least() : 1));
  const int64_t most = rule.has_most() ? rule.most() : int64_t{1} << 60;
  if (number > most) return Invalid("\"%s\" can be at most %d", key, most);
  value = std::to_string(number);  // Protobuf reads a bare number as a double.
  return absl::OkStatus();
}

absl::Status CheckString(const Json& value, std::string_view key, const config::v1::Rule& rule) {
  if (rule.one_of().empty())
    return value.is_string() ? absl::OkStatus() : Invalid("\"%s\" must be a string", key);
  if (value.is_string() && std::ranges::count(rule.one_of(), value.get<std::string>()) > 0)
    return absl::OkStatus();
  return Invalid(R"("%s" must be "%s")", key, absl::StrJoin(rule.one_of(), R"(" or ")"));
}

// An empty list would read as "none" and mean "all".
absl::Status CheckList(Json& list, const FieldDescriptor& field, const config::v1::Rule& rule) {
  const Descriptor* item = field.message_type();
  if (!list.is_array() || list.empty() ||
      (item == nullptr && !std::ranges::all_of(list, &Json::is_string))) {
    return Invalid("\"%s\" must be a list of one or more %s", field.name(),
                   item == nullptr ? "names" : "objects");
  }
  for (size_t i = 0; item != nullptr && i < list.size(); ++i)
    KERF_RETURN_IF_ERROR(Within(absl::StrCat(rule.item(), " ", i), CheckObject(list[i], *item)));
  return absl::OkStatus();
}

absl::Status CheckMap(Json& map, const FieldDescriptor& field) {
  if (!map.is_object()) return Invalid("\"%s\" must be an object", field.name());
  const Descriptor* type = field.message_type()->map_value()->message_type();
  for (const auto& entry : map.items()) {
    KERF_RETURN_IF_ERROR(Within(absl::StrCat(field.name(), ": ", Quote(entry.key())),
                                type == nullptr ? CheckString(entry.value(), entry.key(), {})
                                                : CheckObject(entry.value(), *type)));
  }
  return absl::OkStatus();
}

absl::Status CheckField(Json& value, const FieldDescriptor& field) {
  const config::v1::Rule& rule = field.options().GetExtension(config::v1::rule);
  if (field.is_map()) return CheckMap(value, field);
  if (field.is_repeated()) return CheckList(value, field, rule);
  switch (field.type()) {
    case FieldDescriptor::TYPE_MESSAGE:
      return Within(field.name(), CheckObject(value, *field.message_type()));
    case FieldDescriptor::TYPE_INT64:
      return CheckNumber(value, field.name(), rule);
    case FieldDescriptor::TYPE_BOOL:
      return value.is_boolean() ? absl::OkStatus()
                                : Invalid("\"%s\" must be true or false", field.name());
    default:
      return CheckString(value, field.name(), rule);
  }
}

absl::Status CheckObject(Json& object, const Descriptor& type) {
  std::vector<std::string_view> keys;
  keys.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) keys.push_back(type.field(i)->name());
  KERF_RETURN_IF_ERROR(CheckKeys(object, keys));
  for (const auto& entry : object.items())
    KERF_RETURN_IF_ERROR(CheckField(entry.value(), *type.FindFieldByName(entry.key())));
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseJsonInto(std::string_view text, google::protobuf::Message& message) {
  KERF_ASSIGN_OR_RETURN(Json json, ParseJson(text));
  KERF_RETURN_IF_ERROR(CheckObject(json, *message.GetDescriptor()));
  return google::protobuf::json::JsonStringToMessage(json.dump(), &message);
}

}  // namespace kerf
