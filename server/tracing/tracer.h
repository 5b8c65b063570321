#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

// What kerfd needs of the OpenTelemetry module. All of it is thread-safe.
namespace kerf::tracing {

using Time = std::chrono::steady_clock::time_point;

// A span that is being recorded.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual std::shared_ptr<Recording> StartChild(std::string_view name, Time start) = 0;
  virtual void Set(std::string_view key, std::string_view value) = 0;
  virtual void Set(std::string_view key, int64_t value) = 0;
  // `error` is empty for a success.
  virtual void End(std::string_view error, Time end) = 0;
};

// A caller's headers of these names, which may be empty.
struct Parent {
  std::string_view traceparent;
  std::string_view tracestate;
};

class Tracer {
 public:
  // Sends what is left, for a few seconds at most.
  virtual ~Tracer() = default;

  // Null if the call is not sampled.
  virtual std::shared_ptr<Recording> StartCall(std::string_view name, const Parent& parent) = 0;
};

// For the exporter's own failures.
using Complain = void (*)(std::string_view problem);

}  // namespace kerf::tracing

// The module's entry. It reads the OTEL_* variables, and sets `tracer`, or else `error`.
extern "C" void KerfOpenTracer(kerf::tracing::Complain complain,
                               std::unique_ptr<kerf::tracing::Tracer>& tracer, std::string& error);
