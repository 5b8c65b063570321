#include "backends/ort/errors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "onnxruntime_c_api.h"

namespace kerf::ort {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// A word such as "/src/concat.cc:154".
bool IsLocation(std::string_view word) {
  const size_t colon = word.rfind(':');
  if (colon == kNowhere || colon + 1 == word.size() ||
      !std::ranges::all_of(word.substr(colon + 1), absl::ascii_isdigit))
    return false;
  const std::string_view file = word.substr(0, colon);
  return file.ends_with(".cc") || file.ends_with(".cpp") || file.ends_with(".h");
}

// What follows the bracket that closes the one with which `text` starts.
std::string_view AfterBrackets(std::string_view text, char open, char close) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += text[i] == open ? 1 : 0;
    if (text[i] == close && --depth == 0) return text.substr(i + 1);
  }
  return text;
}

// A location is followed by a function's bare name, or by its whole signature.
std::string_view AfterFunction(std::string_view text) {
  const size_t parameters = text.find('(');
  const size_t scope = text.find("onnxruntime::");
  const bool is_signature = parameters != kNowhere && scope < parameters &&
                            text.substr(0, parameters).find_first_of(".=\"") == kNowhere;
  if (!is_signature) return text.substr(std::min(text.find(' '), text.size()));
  for (text.remove_prefix(parameters); text.starts_with('(');) {
    const std::string_view rest = AfterBrackets(text, '(', ')');
    if (rest.size() == text.size()) break;
    // Lambdas are scopes with parameters of their own.
    text = rest.starts_with("::") ? rest.substr(std::min(rest.find('('), rest.size())) : rest;
    absl::ConsumePrefix(&text, ">");
  }
  absl::ConsumePrefix(&text, " const");
  return text.starts_with(" [with ") ? AfterBrackets(text, '[', ']') : text;
}

// The condition stays if nothing explains it.
std::string_view AfterCondition(std::string_view text) {
  constexpr std::string_view kEnd = " was false.";
  const size_t end = text.find(kEnd);
  if (end == kNowhere) return text;
  const std::string_view rest = text.substr(end + kEnd.size());
  return absl::StripAsciiWhitespace(rest).empty() ? text : rest;
}

}  // namespace

std::string WithoutSourceCode(std::string_view message) {
  const std::string line = absl::StrReplaceAll(message, {{"\n", " "}});
  std::string plain;
  for (std::string_view rest = line; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (IsLocation(word)) {
      rest = AfterCondition(AfterFunction(rest));
    } else if (!word.empty()) {
      plain.append(plain.empty() ? "" : " ").append(word);
    }
  }
  return plain;
}

bool LacksMemory(std::string_view message) {
  return message.find("bad_alloc") != std::string_view::npos;
}

onnxStatus StatusOfRun(int error_code, std::string_view message) {
  if (LacksMemory(message)) return ONNXIFI_STATUS_NO_SYSTEM_MEMORY;
  switch (error_code) {
    case ORT_FAIL:
    case ORT_INVALID_ARGUMENT:
    case ORT_NOT_IMPLEMENTED:
    case ORT_RUNTIME_EXCEPTION:
      return ONNXIFI_STATUS_INVALID_SHAPE;
    default:
      return ONNXIFI_STATUS_INTERNAL_ERROR;
  }
}

}  // namespace kerf::ort
