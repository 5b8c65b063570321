#include "client/api/credentials.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "base/text.h"

namespace kerf {

std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we only read.
  return value == nullptr ? "" : value;
}

std::chrono::milliseconds TimeoutFromEnvironment() {
  const std::string text = EnvironmentVariable("KERF_TIMEOUT");
  return text.empty() ? kDefaultTimeout : ParseSeconds("KERF_TIMEOUT", text);
}

std::chrono::milliseconds ParseSeconds(const std::string& setting, const std::string& text) {
  constexpr double kOneYear = 365.0 * 24 * 3600;
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  const std::string_view unit(end);
  const bool in_range = seconds > 0 && seconds <= kOneYear;
  if (error != std::errc() || !in_range || !(unit.empty() || unit == "s")) {
    throw std::invalid_argument(setting + " is " + Quote(text) +
                                ", but must be a positive number of seconds");
  }
  return std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000)));
}

Credentials Credentials::FromEnvironment() {
  Credentials credentials{.ca = EnvironmentVariable("KERF_TLS_CA"),
                          .certificate = EnvironmentVariable("KERF_TLS_CERT"),
                          .key = EnvironmentVariable("KERF_TLS_KEY")};
  if (credentials.certificate.empty() != credentials.key.empty() ||
      (!credentials.key.empty() && credentials.ca.empty())) {
    throw std::invalid_argument("KERF_TLS_CERT and KERF_TLS_KEY need each other, and KERF_TLS_CA");
  }
  // A token that comes from a file often has its line's end.
  std::string token = EnvironmentVariable("KERF_TOKEN");
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    throw std::invalid_argument("KERF_TOKEN must be printable ASCII, without spaces");
  }
  if (!token.empty()) credentials.authorization = "Bearer " + token;
  return credentials;
}

}  // namespace kerf
