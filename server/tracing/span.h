#pragma once

#include "absl/status/statusor.h"
#include "server/tracing/tracer.h"

namespace kerf::tracing {

// Null unless the OTEL_* variables ask for traces. Only then is the module loaded.
absl::StatusOr<std::unique_ptr<Tracer>> OpenTracer();

// A handle to a span. All of it does nothing if the call is not traced.
class Span {
 public:
  Span() = default;
  explicit Span(std::shared_ptr<Recording> recording) : recording_(std::move(recording)) {}

  // That of the innermost Within on this thread.
  static Span Current();

  bool is_recording() const { return recording_ != nullptr; }
  Span StartChild(std::string_view name, Time start = std::chrono::steady_clock::now()) const;
  void Set(std::string_view key, std::string_view value) const;
  void Set(std::string_view key, int64_t value) const;
  void End(const absl::Status& status, Time end = std::chrono::steady_clock::now()) const;

 private:
  std::shared_ptr<Recording> recording_;
};

// Makes a span this thread's current one while it lives.
class Within {
 public:
  explicit Within(Span span);
  ~Within();
  Within(const Within&) = delete;
  Within& operator=(const Within&) = delete;

 private:
  Span outer_;
};

// Calls `work`, which returns a status or a StatusOr, in a child of the current span.
template <typename Work>
auto Traced(std::string_view name, const Work& work) {
  const Span span = Span::Current().StartChild(name);
  const Within within(span);
  auto result = work();
  if constexpr (std::is_same_v<decltype(result), absl::Status>) {
    span.End(result);
  } else {
    span.End(result.status());
  }
  return result;
}

}  // namespace kerf::tracing
