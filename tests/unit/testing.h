#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg);
  return !StatusOf(arg).ok() && StatusOf(arg).message().find(text) != std::string_view::npos;
}

// Throws on an error, which fails the test with its message.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Parses the text, and checks that the graph prints and parses again to the same.
Graph GraphOf(std::string_view text);

// A NetDef's text as the bytes of its binary form.
std::string NetOf(std::string_view text);

// Accepts what `accepts` does, and counts the questions.
class FakeBackend final : public Backend {
 public:
  explicit FakeBackend(std::function<absl::Status(const Graph&)> accepts = nullptr,
                       std::string name = "fake")
      : accepts_(std::move(accepts)), name_(std::move(name)) {}

  const std::string& name() const override { return name_; }
  const std::string& version() const override { return name_; }
  const BackendTraits& traits() const override { return traits_; }
  absl::Status Supports(std::string_view model) const override;

  int questions() const { return questions_; }

 private:
  std::function<absl::Status(const Graph&)> accepts_;
  std::string name_;
  BackendTraits traits_;
  mutable int questions_ = 0;
};

// Removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

inline TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "kerf-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

inline TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace kerf
