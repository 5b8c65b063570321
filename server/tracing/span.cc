#include "server/tracing/span.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/environment.h"
#include "server/common/log.h"
#include "server/common/module.h"

namespace kerf::tracing {
namespace {

thread_local Span current;

// Empty if it is not set.
std::string Setting(const char* variable) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(FromEnvironment(variable)));
}

void LogComplaint(std::string_view problem) {
  Log("tracing_failed", {{"error", std::string(problem)}});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tracer>> OpenTracer() {
  const std::string exporter = Setting("OTEL_TRACES_EXPORTER");
  const bool has_endpoint = !Setting("OTEL_EXPORTER_OTLP_ENDPOINT").empty() ||
                            !Setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").empty();
  if (Setting("OTEL_SDK_DISABLED") == "true" || exporter == "none" ||
      (exporter.empty() && !has_endpoint))
    return nullptr;
  if (!exporter.empty() && exporter != "otlp")
    return Invalid("OTEL_TRACES_EXPORTER is %s, but must be otlp or none", Quote(exporter));
  KERF_ASSIGN_OR_RETURN(void* entry, LoadModule("lib/kerf/libkerf_otel.so", "KerfOpenTracer"));
  std::unique_ptr<Tracer> tracer;
  std::string error;  // NOLINT(misc-const-correctness): the call writes it.
  reinterpret_cast<decltype(&KerfOpenTracer)>(entry)(LogComplaint, tracer, error);
  if (!tracer) return Invalid("%s", Printable(error));
  return tracer;
}

Span Span::Current() { return current; }

Span Span::StartChild(std::string_view name, Time start) const {
  return recording_ ? Span(recording_->StartChild(name, start)) : Span();
}

void Span::Set(std::string_view key, std::string_view value) const {
  // A collector refuses a whole batch for one string that is not UTF-8.
  if (recording_ && !value.empty()) recording_->Set(key, Printable(value));
}

void Span::Set(std::string_view key, int64_t value) const {
  if (recording_) recording_->Set(key, value);
}

void Span::End(const absl::Status& status, Time end) const {
  if (recording_) recording_->End(status.ok() ? "" : Printable(Describe(status)), end);
}

Within::Within(Span span) : outer_(std::exchange(current, std::move(span))) {}

Within::~Within() { current = std::move(outer_); }

}  // namespace kerf::tracing
