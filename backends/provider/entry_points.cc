// The C functions of an ONNXIFI library, on top of provider.h.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <utility>

#include "backends/provider/graph_handle.h"
#include "base/text.h"

namespace kerf::provider {
namespace {

// Longer than any process lives, and short of overflowing a clock.
constexpr std::chrono::milliseconds kForever = std::chrono::years(100);

thread_local std::string last_error;
std::atomic<bool> caller_reads_errors = false;

// An id and its backend are one address: this, or that of a configured backend.
char backend_token = 0;

struct ConfiguredBackends {
  // Never destroyed: a host may release its graphs while it exits.
  static ConfiguredBackends& Get() {
    static auto* const kAll = new ConfiguredBackends;
    return *kAll;
  }

  Mutex mutex;
  std::map<const void*, std::unique_ptr<Configured>> by_id KERF_GUARDED_BY(mutex);
};

onnxStatus Guard(const std::function<void()>& work) {
  Outcome outcome = Attempt(work);
  last_error = std::move(outcome.message);
  return outcome.status;
}

template <typename T>
T& Deref(T* pointer, onnxStatus if_null = ONNXIFI_STATUS_INVALID_POINTER) {
  if (pointer == nullptr) throw Failure(if_null, "an argument is null");
  return *pointer;
}

// Null for the library's own backend.
const Configured* CheckToken(const void* handle, onnxStatus if_wrong) {
  if (handle == &backend_token) return nullptr;
  ConfiguredBackends& all = ConfiguredBackends::Get();
  const MutexLock lock(all.mutex);
  const auto found = all.by_id.find(handle);
  if (found == all.by_id.end()) throw Failure(if_wrong, "the backend is not this library's");
  return found->second.get();
}

GraphHandle& GraphOf(onnxGraph graph) {
  return Deref(static_cast<GraphHandle*>(graph), ONNXIFI_STATUS_INVALID_GRAPH);
}

EventHandle& EventOf(onnxEvent event) {
  return Deref(static_cast<EventHandle*>(event), ONNXIFI_STATUS_INVALID_EVENT);
}

void CheckFence(const onnxMemoryFenceV1* fence) {
  if (Deref(fence).tag != ONNXIFI_TAG_MEMORY_FENCE_V1) {
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_TAG, "a fence has an unknown tag");
  }
  if (fence->type != ONNXIFI_SYNCHRONIZATION_EVENT) {
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_FENCE_TYPE, "fences must be events");
  }
}

std::string_view ModelOf(size_t size, const void* model) {
  if (size == 0) throw Failure(ONNXIFI_STATUS_INVALID_SIZE, "the model is empty");
  return {&Deref(static_cast<const char*>(model)), size};
}

std::map<std::string_view, void*> Extensions(const Configured* configured);

// The bytes that onnxGetBackendInfo returns.
std::string BackendInfo(const Configured* configured, int32_t what) {
  const auto text = [](const std::string& value) { return value + '\0'; };
  const auto number = [](uint64_t value) {
    return std::string(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  const Identity identity = configured == nullptr ? Identify() : configured->Identify();
  std::string extensions = identity.extensions;
  for (const auto& [name, function] : Extensions(configured))
    extensions.append(extensions.empty() ? "" : " ").append(name);
  const std::map<int32_t, std::string> all = {
      {ONNXIFI_BACKEND_ONNXIFI_VERSION, number(uint64_t{1} << 32)},
      {ONNXIFI_BACKEND_NAME, text(identity.name)},
      {ONNXIFI_BACKEND_VENDOR, text("kerf")},
      {ONNXIFI_BACKEND_VERSION, text(identity.version)},
      {ONNXIFI_BACKEND_EXTENSIONS, text(extensions)},
      {ONNXIFI_BACKEND_DEVICE, text(identity.device)},
      {ONNXIFI_BACKEND_DEVICE_TYPE, number(ONNXIFI_DEVICE_TYPE_CPU)},
      {ONNXIFI_BACKEND_ONNX_IR_VERSION, text("8")},
      {ONNXIFI_BACKEND_OPSET_VERSION, text("ai.onnx:17")},
      {ONNXIFI_BACKEND_CAPABILITIES,
       number(ONNXIFI_CAPABILITY_THREAD_SAFE | ONNXIFI_CAPABILITY_SYMBOLIC_BATCH_SIZE |
              ONNXIFI_CAPABILITY_SYMBOLIC_SIZE_TENSORS | ONNXIFI_CAPABILITY_VARIABLE_BATCH_SIZE)},
      {ONNXIFI_BACKEND_INIT_PROPERTIES, number(0)},
      {ONNXIFI_BACKEND_MEMORY_TYPES, number(0)},
      {ONNXIFI_BACKEND_GRAPH_INIT_PROPERTIES, number(0)},
      {ONNXIFI_BACKEND_SYNCHRONIZATION_TYPES, number(0)},
      {ONNXIFI_BACKEND_MEMORY_SIZE, number(UINT64_MAX)},
      {ONNXIFI_BACKEND_MAX_GRAPH_SIZE, number(UINT64_MAX)},
      {ONNXIFI_BACKEND_MAX_GRAPH_COUNT, number(UINT64_MAX)},
  };
  const auto found = all.find(what);
  if (found == all.end()) throw Failure(ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE, "unknown query");
  return found->second;
}

// ONNXIFI's way to return a list: a buffer that is too small gets only the size that is needed.
template <typename List>
void ReturnList(const List& list, typename List::value_type* buffer, size_t* size) {
  const size_t capacity = std::exchange(Deref(size), list.size());
  if (buffer == nullptr || capacity < list.size()) throw Failure(ONNXIFI_STATUS_FALLBACK, "");
  std::ranges::copy(list, buffer);
}

#ifdef KERF_ONNX_LAYOUT
#define KERF_FOXI_ONLY(...)
#else
#define KERF_FOXI_ONLY(...) , __VA_ARGS__
#endif

// Caffe2 shows a failure's text only if it comes through onnxWaitEventFor, so a run that fails is
// still reported as started.
onnxStatus SetIOAndRunGraph(onnxGraph graph, uint32_t input_count, const void* inputs,
                            uint32_t output_count, const void* outputs,
                            onnxMemoryFenceV1* done KERF_FOXI_ONLY(void* /*trace_events*/)) {
  return Guard([&] {
    CheckFence(done);
    done->event = GraphOf(graph).RunNow(ReadDescriptors(input_count, inputs),
                                        ReadDescriptors(output_count, outputs));
  });
}

onnxStatus WaitEventFor(onnxEvent event, uint32_t timeout_ms, int32_t* state, onnxStatus* status,
                        char* message, size_t* message_size) {
  return Guard([&] {
    const std::optional<Outcome> signalled = EventOf(event).event->Wait(
        timeout_ms == 0 ? kForever : std::chrono::milliseconds(timeout_ms));
    Deref(state) = signalled ? ONNXIFI_EVENT_STATE_SIGNALLED : ONNXIFI_EVENT_STATE_NONSIGNALLED;
    const Outcome outcome = signalled.value_or(Outcome());
    Deref(status) = outcome.status;
    if (message == nullptr || Deref(message_size) == 0) return;
    // Python cannot show a message that ends in half a character.
    const std::string text = outcome.message.empty() ? "" : "kerf: " + outcome.message;
    size_t size = std::min(text.size(), *message_size - 1);
    while (size < text.size() && (text[size] & 0xC0) == 0x80) --size;
    *std::copy_n(text.data(), size, message) = '\0';
    *message_size = size;
  });
}

const char* LastError() { return last_error.c_str(); }

onnxStatus RunGraph(onnxGraph graph, size_t input_count, const kerfTensor* inputs,
                    const kerfRunControl* limits, void (*receive)(void*, const kerfTensor*),
                    void* context) {
  return Guard([&] {
    std::vector<TensorView> views;
    for (const kerfTensor& input : std::span(inputs, input_count)) {
      const std::optional<DType> dtype = DTypeFromOnnx(input.dataType);
      if (!dtype) throw Failure(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE, "unknown element type");
      const std::span dims(input.shape, input.rank);
      const auto size = static_cast<size_t>(ByteSize(*dtype, dims).value_or(0));
      views.push_back({input.name, *dtype, dims, {static_cast<const char*>(input.data), size}});
    }
    RunControl control{.max_bytes = Deref(limits).maxBytes};
    if (limits->cancelled != nullptr)
      control.cancelled = [limits] { return limits->cancelled(limits->context) != 0; };
    GraphOf(graph).runnable().Run(views, control, [&](const TensorView& output) {
      const std::string name(output.name);
      const kerfTensor lent{name.c_str(), static_cast<uint64_t>(output.dtype), output.dims.size(),
                            output.dims.data(), std::span(output.bytes).data()};
      receive(context, &lent);
    });
  });
}

onnxStatus InferOutputTypes(onnxBackendID id, size_t size, const void* model,
                            void (*receive)(void*, size_t, const void*), void* context) {
  return Guard([&] {
    CheckToken(id, ONNXIFI_STATUS_INVALID_ID);
    const std::string graph = GetCompiler()->infer_types(ModelOf(size, model));
    receive(context, graph.size(), graph.data());
  });
}

onnxStatus SaveArtifact(onnxBackend backend, size_t model_size, const void* model,
                        uint32_t weight_count, const void* weights, const char* folder) {
  return Guard([&] {
    CheckToken(backend, ONNXIFI_STATUS_INVALID_BACKEND);
    const std::vector<Buffer> buffers = ReadDescriptors(weight_count, weights);
    GetCompiler()->save_artifact(ModelOf(model_size, model), ViewsOf(buffers), &Deref(folder));
  });
}

onnxStatus LoadArtifact(onnxBackend backend, const char* folder, size_t count,
                        const char* const* files, onnxGraph* graph) {
  return Guard([&] {
    CheckToken(backend, ONNXIFI_STATUS_INVALID_BACKEND);
    onnxGraph& result = Deref(graph) = nullptr;
    result = new GraphHandle(GetCompiler()->load_artifact(&Deref(folder), {files, count}));
  });
}

onnxStatus Configure(onnxBackendID id, const char* options, onnxBackendID* result) {
  return Guard([&] {
    CheckToken(id, ONNXIFI_STATUS_INVALID_ID);
    std::unique_ptr<Configured> configured = GetCompiler()->configure(&Deref(options));
    Deref(result) = configured.get();
    ConfiguredBackends& all = ConfiguredBackends::Get();
    const MutexLock lock(all.mutex);
    all.by_id[*result] = std::move(configured);
  });
}

onnxStatus CountNodes(onnxGraph graph, void (*receive)(void*, const char*, int64_t),
                      void* context) {
  return Guard([&] {
    for (const auto& [provider, nodes] : GraphOf(graph).runnable().NodesByProvider())
      receive(context, provider.c_str(), nodes);
  });
}

std::map<std::string_view, void*> Extensions(const Configured* configured) {
  std::map<std::string_view, void*> all = {
      {"onnxSetIOAndRunGraphFunction", reinterpret_cast<void*>(SetIOAndRunGraph)},
      {"onnxWaitEventForFunction", reinterpret_cast<void*>(WaitEventFor)},
      {"kerfLastErrorFunction", reinterpret_cast<void*>(LastError)},
      {"kerfRunGraphFunction", reinterpret_cast<void*>(RunGraph)},
  };
  if (GetCompiler() == nullptr) return all;
  all["kerfInferTypesFunction"] = reinterpret_cast<void*>(InferOutputTypes);
  if (configured != nullptr) {
    all["kerfCountNodesFunction"] = reinterpret_cast<void*>(CountNodes);
    return all;
  }
  if (GetCompiler()->configure != nullptr)
    all["kerfConfigureFunction"] = reinterpret_cast<void*>(Configure);
  all["kerfSaveArtifactFunction"] = reinterpret_cast<void*>(SaveArtifact);
  all["kerfLoadArtifactFunction"] = reinterpret_cast<void*>(LoadArtifact);
  return all;
}

void* FindExtension(const Configured* configured, std::string_view name) {
  void* function = Extensions(configured)[name];
  if (function == nullptr)
    throw Failure(ONNXIFI_STATUS_UNIDENTIFIED_NAME, "there is no extension " + Quote(name));
  if (name == "kerfLastErrorFunction") caller_reads_errors = true;
  return function;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the ABI's own names.
#pragma GCC visibility push(default)
extern "C" {

onnxStatus onnxGetBackendIDs(onnxBackendID* ids, size_t* count) {
  return Guard([&] {
    ReturnList(std::vector<onnxBackendID>(Identify().backend_count, &backend_token), ids, count);
  });
}

onnxStatus onnxReleaseBackendID(onnxBackendID id) {
  return Guard([&] { CheckToken(id, ONNXIFI_STATUS_INVALID_ID); });
}

onnxStatus onnxGetBackendInfo(onnxBackendID id, int32_t what, void* value, size_t* size) {
  return Guard([&] {
    ReturnList(BackendInfo(CheckToken(id, ONNXIFI_STATUS_INVALID_ID), what),
               static_cast<char*>(value), size);
  });
}

onnxStatus onnxGetBackendCompatibility(onnxBackendID id, size_t size, const void* model) {
  return Guard([&] {
    if (const Configured* configured = CheckToken(id, ONNXIFI_STATUS_INVALID_ID)) {
      configured->CheckCompatibility(ModelOf(size, model));
    } else {
      CheckCompatibility(ModelOf(size, model));
    }
  });
}

onnxStatus onnxInitBackend(onnxBackendID id, const uint64_t* /*properties*/, onnxBackend* backend) {
  return Guard([&] {
    CheckToken(id, ONNXIFI_STATUS_INVALID_ID);
    Deref(backend) = id;
  });
}

onnxStatus onnxReleaseBackend(onnxBackend backend) {
  return Guard([&] { CheckToken(backend, ONNXIFI_STATUS_INVALID_BACKEND); });
}

onnxStatus onnxInitEvent(onnxBackend backend, onnxEvent* event) {
  return Guard([&] {
    CheckToken(backend, ONNXIFI_STATUS_INVALID_BACKEND);
    onnxEvent& result = Deref(event);
    result = new EventHandle;
  });
}

onnxStatus onnxSignalEvent(onnxEvent event) {
  return Guard([&] {
    if (!EventOf(event).event->Signal({})) {
      throw Failure(ONNXIFI_STATUS_INVALID_STATE, "the event is signalled already");
    }
  });
}

onnxStatus onnxGetEventState(onnxEvent event, int32_t* state) {
  return Guard([&] {
    Deref(state) = EventOf(event).event->Wait({}) ? ONNXIFI_EVENT_STATE_SIGNALLED
                                                  : ONNXIFI_EVENT_STATE_NONSIGNALLED;
  });
}

onnxStatus onnxWaitEvent(onnxEvent event) {
  return Guard([&] {
    const Outcome outcome = EventOf(event).event->Wait(kForever).value_or(Outcome());
    if (outcome.status != ONNXIFI_STATUS_SUCCESS) throw Failure(outcome.status, outcome.message);
  });
}

onnxStatus onnxReleaseEvent(onnxEvent event) {
  return Guard([&] {
    const EventHandle& handle = EventOf(event);
    if (!handle.owned_by_graph) delete &handle;
  });
}

onnxStatus onnxInitGraph(onnxBackend backend, const uint64_t* /*properties*/, size_t model_size,
                         const void* model, uint32_t weight_count, const void* weights,
                         onnxGraph* graph KERF_FOXI_ONLY(uint32_t /*max_seq_length*/,
                                                         void* /*weight_reader*/)) {
  const onnxStatus status = Guard([&] {
    const Configured* configured = CheckToken(backend, ONNXIFI_STATUS_INVALID_BACKEND);
    onnxGraph& result = Deref(graph) = nullptr;
    const std::vector<Buffer> buffers = ReadDescriptors(weight_count, weights);
    const std::string_view bytes = ModelOf(model_size, model);
    result =
        new GraphHandle(configured == nullptr ? InitGraph(bytes, ViewsOf(buffers))
                                              : configured->InitGraph(bytes, ViewsOf(buffers)));
  });
  // All that Caffe2 will say is "onnxInitGraph failed".
  if (status != ONNXIFI_STATUS_SUCCESS && !caller_reads_errors) {
    std::fprintf(stderr, "kerf: %s\n", Printable(last_error).c_str());
  }
  return status;
}

onnxStatus onnxSetGraphIO(onnxGraph graph, uint32_t input_count, const void* inputs,
                          uint32_t output_count, const void* outputs) {
  return Guard([&] {
    GraphOf(graph).SetIO(ReadDescriptors(input_count, inputs),
                         ReadDescriptors(output_count, outputs));
  });
}

onnxStatus onnxRunGraph(onnxGraph graph, const onnxMemoryFenceV1* start, onnxMemoryFenceV1* done) {
  return Guard([&] {
    CheckFence(start);
    CheckFence(done);
    done->event = GraphOf(graph).RunAfter(*EventOf(start->event).event);
  });
}

onnxStatus onnxReleaseGraph(onnxGraph graph) {
  return Guard([&] { delete &GraphOf(graph); });
}

onnxStatus onnxGetExtensionFunctionAddress(onnxBackendID id, const char* name,
                                           onnxExtensionFunctionPointer* function) {
  return Guard([&] {
    const Configured* configured = CheckToken(id, ONNXIFI_STATUS_INVALID_ID);
    Deref(function) = nullptr;
    *function =
        reinterpret_cast<onnxExtensionFunctionPointer>(FindExtension(configured, &Deref(name)));
  });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace kerf::provider
