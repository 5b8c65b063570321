#include "base/text.h"

#include <utf8_range.h>

#include <array>
#include <charconv>
#include <cstdio>

namespace kerf {
namespace {

void AppendHex(std::string_view prefix, char byte, std::string& out) {
  std::array<char, 3> digits{};
  std::snprintf(digits.data(), digits.size(), "%02X", static_cast<unsigned char>(byte));
  out.append(prefix).append(digits.data());
}

// C0, DEL and the C1 block, which terminals also act on.
bool StartsWithControl(std::string_view utf8) {
  const auto first = static_cast<unsigned char>(utf8[0]);
  if (first == 0xC2) return static_cast<unsigned char>(utf8[1]) < 0xA0;
  return first < 0x20 || first == 0x7F;
}

}  // namespace

bool IsValidName(std::string_view text) {
  return !text.empty() && text.find('\0') == std::string_view::npos &&
         utf8_range_IsValid(text.data(), text.size());
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    std::string_view valid = text.substr(0, utf8_range_ValidPrefix(text.data(), text.size()));
    text.remove_prefix(valid.size());
    while (!valid.empty()) {
      const bool control = StartsWithControl(valid);
      const size_t width = control && valid[0] == '\xC2' ? 2 : 1;
      for (const char byte : valid.substr(0, width)) {
        if (control) {
          AppendHex("\\x", byte, out);
        } else {
          out += byte;
        }
      }
      valid.remove_prefix(width);
    }
    if (text.empty()) break;
    AppendHex("\\x", text[0], out);
    text.remove_prefix(1);
  }
  return out;
}

std::string Quote(std::string_view text) {
  // gRPC carries an error's text in a header, and drops headers past a few KiB.
  constexpr size_t kMaxShown = 256;
  return "'" + Printable(text.substr(0, kMaxShown)) + (text.size() > kMaxShown ? "...'" : "'");
}

std::string PercentEncode(std::string_view text) {
  constexpr std::string_view kPlain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string out;
  for (const char byte : text) {
    if (kPlain.find(byte) != std::string_view::npos) {
      out += byte;
    } else {
      AppendHex("%", byte, out);
    }
  }
  return out;
}

std::string PercentDecode(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped = text.size() >= 3 && text[0] == '%' &&
                         std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    out += escaped ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return out;
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  double size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    prefixes.remove_prefix(1);
  }
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "%.1f %ciB", size, prefixes[0]);
  return text.data();
}

std::string Count(int64_t number, std::string_view noun) {
  return std::to_string(number) + " " + std::string(noun) + (number == 1 ? "" : "s");
}

}  // namespace kerf
