#include "backends/ort/providers/runtime.h"

#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "backends/ort/prepared_model.h"
#include "backends/ort/providers/provider_session.h"
#include "base/text.h"

namespace kerf::ort {
namespace {

using provider::Failure;

constexpr onnxStatus kRefused = ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE;

// ONNX Runtime's own APIs write a provider's name with this ending and without.
bool IsSameProvider(std::string_view first, std::string_view second) {
  constexpr std::string_view kEnding = "ExecutionProvider";
  return absl::EqualsIgnoreCase(absl::StripSuffix(first, kEnding),
                                absl::StripSuffix(second, kEnding));
}

Owned<OrtSessionOptions> OptionsFor(const Library& ort, GraphOptimizationLevel level) {
  OrtSessionOptions* made = nullptr;
  ort.Check(ort->CreateSessionOptions(&made));
  Owned<OrtSessionOptions> options(made, ort->ReleaseSessionOptions);
  ort.Check(ort->DisablePerSessionThreads(made));
  ort.Check(ort->SetSessionGraphOptimizationLevel(made, level));
  ort.Check(ort->SetSessionLogSeverityLevel(made, ORT_LOGGING_LEVEL_FATAL));
  // Both would keep memory that no budget counts.
  ort.Check(ort->DisableMemPattern(made));
  ort.Check(ort->DisableCpuMemArena(made));
  // As in the bundled backend.
  ort.Check(
      ort->AddSessionConfigEntry(made, "optimization.disable_specified_optimizers", "Pad_Fusion"));
  return options;
}

Owned<OrtSession> Open(const Library& ort, std::string_view model,
                       const OrtSessionOptions* options) {
  OrtSession* session = nullptr;
  ort.Check(ort->CreateSessionFromArray(ort.env(), model.data(), model.size(), options, &session),
            ONNXIFI_STATUS_UNSUPPORTED_OPERATOR);
  return {session, ort->ReleaseSession};
}

// A provider's options, as the C API takes them.
struct Settings {
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

// CUDA and TensorRT each have functions of their own.
template <typename Options, typename Update, typename Append>
void AppendThrough(const Library& ort, OrtStatus* (*create)(Options**) noexcept, Update update,
                   Append append, void (*release)(Options*), const Settings& settings,
                   OrtSessionOptions* session) {
  Options* options = nullptr;
  ort.Check(create(&options), kRefused);
  const Owned<Options> owned(options, release);
  ort.Check(update(options, settings.keys.data(), settings.values.data(), settings.keys.size()),
            kRefused);
  ort.Check(append(session, options), kRefused);
}

const OrtEpDevice* DeviceOf(const Library& ort, const std::string& plugin, std::string_view name) {
  const std::vector<const OrtEpDevice*> devices = ort.DevicesOf(plugin);
  for (const OrtEpDevice* device : devices) {
    if (IsSameProvider(ort->EpDevice_EpName(device), name)) return device;
  }
  throw Failure(kRefused, devices.empty() ? "its library finds no device here"
                                          : "its library has the provider " +
                                                Quote(ort->EpDevice_EpName(devices[0])));
}

}  // namespace

Runtime::Runtime(std::string_view options) {
  const nlohmann::json parsed = nlohmann::json::parse(options);
  ort_ = &Library::At(parsed.at("runtime"));
  for (const nlohmann::json& provider : parsed.at("providers"))
    providers_.push_back({provider.at("name"), provider.at("library"), provider.at("options")});
  // That loads them, and takes no device before a session does.
  AppendProviders(OptionsFor(*ort_, ORT_DISABLE_ALL).get());
}

std::string Runtime::version() const {
  std::string version = "onnxruntime-" + ort_->version();
  for (const Provider& provider : providers_) absl::StrAppend(&version, "+", provider.name);
  return version;
}

void Runtime::AppendProviders(OrtSessionOptions* options) const {
  for (const Provider& provider : providers_) {
    try {
      Append(provider, options);
    } catch (const Failure& failure) {
      throw Failure(failure.status(), absl::StrCat("cannot load provider ", Quote(provider.name),
                                                   ": ", failure.what()));
    }
  }
}

void Runtime::Append(const Provider& provider, OrtSessionOptions* options) const {
  const Library& ort = *ort_;
  Settings settings;
  for (const auto& [key, value] : provider.options) {
    settings.keys.push_back(key.c_str());
    settings.values.push_back(value.c_str());
  }
  const auto& [keys, values] = settings;
  if (!provider.library.empty()) {
    const OrtEpDevice* device = DeviceOf(ort, provider.library, provider.name);
    ort.Check(ort->SessionOptionsAppendExecutionProvider_V2(
                  options, ort.env(), &device, 1, keys.data(), values.data(), keys.size()),
              kRefused);
  } else if (IsSameProvider(provider.name, "CUDA")) {
    AppendThrough(ort, ort->CreateCUDAProviderOptions, ort->UpdateCUDAProviderOptions,
                  ort->SessionOptionsAppendExecutionProvider_CUDA_V2,
                  ort->ReleaseCUDAProviderOptions, settings, options);
  } else if (IsSameProvider(provider.name, "TensorRT")) {
    AppendThrough(ort, ort->CreateTensorRTProviderOptions, ort->UpdateTensorRTProviderOptions,
                  ort->SessionOptionsAppendExecutionProvider_TensorRT_V2,
                  ort->ReleaseTensorRTProviderOptions, settings, options);
  } else if (!IsSameProvider(provider.name, "CPU")) {
    ort.Check(ort->SessionOptionsAppendExecutionProvider(options, provider.name.c_str(),
                                                         keys.data(), values.data(), keys.size()),
              kRefused);
  }
}

void Runtime::CheckKernels(std::string_view model) const {
  try {
    Open(*ort_, model, OptionsFor(*ort_, ORT_DISABLE_ALL).get());
  } catch (const Failure&) {
    Open(*ort_, model, OptionsFor(*ort_, ORT_ENABLE_ALL).get());
  }
}

std::unique_ptr<provider::Runnable> Runtime::OpenSession(const Model& model) const {
  const Library& ort = *ort_;
  PreparedModel prepared(model.bytes, model.weights);
  const Owned<OrtSessionOptions> options = OptionsFor(ort, ORT_ENABLE_ALL);
  ort.Check(
      ort->AddSessionConfigEntry(options.get(), "session.record_ep_graph_assignment_info", "1"));
  AppendProviders(options.get());
  const Borrowed weights(ort, prepared.MakeInitializers());
  ort.Check(ort->AddExternalInitializers(options.get(), weights.names(), weights.values(),
                                         weights.size()));
  const onnx::GraphProto& graph = prepared.proto().graph();
  return MakeRunnable(ort, Open(ort, prepared.proto().SerializeAsString(), options.get()), graph,
                      /*takes_turns=*/!providers_.empty());
}

}  // namespace kerf::ort
