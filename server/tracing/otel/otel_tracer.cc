// libkerf_otel.so: sends spans over OTLP, through OpenTelemetry's SDK.

#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/sdk/common/env_variables.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/resource/resource_detector.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/exporter.h>
#include <opentelemetry/sdk/trace/samplers/parent_factory.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h>
#include <opentelemetry/sdk/trace/tracer_provider_factory.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/tracing/tracer.h"

namespace kerf::tracing {
namespace {

namespace otel = opentelemetry;
namespace otlp = otel::exporter::otlp;
namespace sdk = otel::sdk::trace;
namespace diagnostics = otel::sdk::common::internal_log;

using SdkTracer = otel::nostd::shared_ptr<otel::trace::Tracer>;

constexpr std::chrono::seconds kLongestFlush(3);

otel::nostd::string_view View(std::string_view text) { return {text.data(), text.size()}; }

std::string Setting(const char* variable, std::string fallback) {
  otel::sdk::common::GetStringEnvironmentVariable(variable, fallback);
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(fallback));
}

std::unique_ptr<sdk::SpanExporter> Exporter() {
  std::string protocol = Setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "");
  if (protocol.empty()) protocol = Setting("OTEL_EXPORTER_OTLP_PROTOCOL", "");
  if (protocol == "grpc") return otlp::OtlpGrpcExporterFactory::Create();
  if (!protocol.empty() && protocol != "http/protobuf" && protocol != "http/json")
    throw std::invalid_argument(
        "OTEL_EXPORTER_OTLP_PROTOCOL must be grpc, http/protobuf or http/json");
  return otlp::OtlpHttpExporterFactory::Create();
}

// The SDK reads the other variables itself, but not these two.
std::unique_ptr<sdk::Sampler> Sampler() {
  const std::string setting = Setting("OTEL_TRACES_SAMPLER", "");
  std::string_view kind = setting;
  const bool follows_parent = kind.empty() || absl::ConsumePrefix(&kind, "parentbased_");
  double ratio = kind == "always_off" ? 0 : 1;
  if (kind == "traceidratio") {
    const std::string argument = Setting("OTEL_TRACES_SAMPLER_ARG", "");
    const bool fits =
        argument.empty() || (absl::SimpleAtod(argument, &ratio) && ratio >= 0 && ratio <= 1);
    if (!fits) throw std::invalid_argument("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1");
  } else if (!setting.empty() && kind != "always_on" && kind != "always_off") {
    throw std::invalid_argument(
        "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without "
        "parentbased_");
  }
  std::unique_ptr<sdk::Sampler> sampler = sdk::TraceIdRatioBasedSamplerFactory::Create(ratio);
  return follows_parent ? sdk::ParentBasedSamplerFactory::Create(std::move(sampler))
                        : std::move(sampler);
}

otel::sdk::resource::Resource OwnResource() {
  otel::sdk::resource::ResourceAttributes attributes = {{"service.name", "kerfd"},
                                                        {"service.version", KERF_VERSION}};
  const otel::sdk::resource::Resource given = otel::sdk::resource::OTELResourceDetector().Detect();
  for (const auto& [key, value] : given.GetAttributes()) attributes[key] = value;
  return otel::sdk::resource::Resource::Create(attributes);
}

class Complaints final : public diagnostics::LogHandler {
 public:
  explicit Complaints(Complain complain) : complain_(complain) {}

  void Handle(diagnostics::LogLevel /*level*/, const char* /*file*/, int /*line*/,
              const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    if (message != nullptr) complain_(message);
  }

 private:
  Complain complain_;
};

class Headers final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit Headers(const Parent& parent) : parent_(parent) {}

  otel::nostd::string_view Get(otel::nostd::string_view key) const noexcept override {
    return View(key == "traceparent" ? parent_.traceparent : parent_.tracestate);
  }
  void Set(otel::nostd::string_view /*key*/, otel::nostd::string_view /*value*/) noexcept override {
  }

 private:
  Parent parent_;
};

class SdkRecording final : public Recording {
 public:
  SdkRecording(SdkTracer tracer, std::string_view name,
               const otel::trace::StartSpanOptions& options)
      : tracer_(std::move(tracer)), span_(tracer_->StartSpan(View(name), options)) {}

  bool is_sampled() const { return span_->IsRecording(); }

  std::shared_ptr<Recording> StartChild(std::string_view name, Time start) override {
    otel::trace::StartSpanOptions options;
    options.parent = span_->GetContext();
    options.start_steady_time = start;
    options.start_system_time =
        std::chrono::system_clock::now() - (std::chrono::steady_clock::now() - start);
    return std::make_shared<SdkRecording>(tracer_, name, options);
  }

  void Set(std::string_view key, std::string_view value) override {
    span_->SetAttribute(View(key), View(value));
  }
  void Set(std::string_view key, int64_t value) override { span_->SetAttribute(View(key), value); }

  void End(std::string_view error, Time end) override {
    if (!error.empty()) span_->SetStatus(otel::trace::StatusCode::kError, View(error));
    span_->End({end});
  }

 private:
  SdkTracer tracer_;
  otel::nostd::shared_ptr<otel::trace::Span> span_;
};

class OtlpTracer final : public Tracer {
 public:
  OtlpTracer()
      : provider_(
            sdk::TracerProviderFactory::Create(
                sdk::BatchSpanProcessorFactory::Create(Exporter(), {}), OwnResource(), Sampler())
                .release()),
        tracer_(provider_->GetTracer("kerf", KERF_VERSION)) {}
  OtlpTracer(const OtlpTracer&) = delete;
  OtlpTracer& operator=(const OtlpTracer&) = delete;

  // The SDK's own shutdown would wait for a collector that is down, through all its retries. The
  // process is about to end, so the provider is left as it is.
  ~OtlpTracer() override { provider_->ForceFlush(kLongestFlush); }

  std::shared_ptr<Recording> StartCall(std::string_view name, const Parent& parent) override {
    otel::context::Context none;
    otel::trace::StartSpanOptions options;
    options.kind = otel::trace::SpanKind::kServer;
    options.parent = otel::trace::propagation::HttpTraceContext().Extract(Headers(parent), none);
    auto recording = std::make_shared<SdkRecording>(tracer_, name, options);
    return recording->is_sampled() ? recording : nullptr;
  }

 private:
  sdk::TracerProvider* provider_;
  SdkTracer tracer_;
};

}  // namespace
}  // namespace kerf::tracing

void KerfOpenTracer(kerf::tracing::Complain complain,
                    std::unique_ptr<kerf::tracing::Tracer>& tracer, std::string& error) {
  namespace diagnostics = kerf::tracing::diagnostics;
  diagnostics::GlobalLogHandler::SetLogHandler(std::shared_ptr<diagnostics::LogHandler>(
      std::make_shared<kerf::tracing::Complaints>(complain)));
  try {
    tracer = std::make_unique<kerf::tracing::OtlpTracer>();
  } catch (const std::invalid_argument& refusal) {
    error = refusal.what();
  }
}
