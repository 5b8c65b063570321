#include "backends/onnxifi/loader.h"

#include <algorithm>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backends/padding.h"
#include "base/lookup_op.h"
#include "base/mutex.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/signature.h"
#include "core/model.h"
#include "core/onnx/op_names.h"
#include "core/precision/tuning.h"

namespace kerf::onnxifi {
namespace {

absl::StatusCode CodeOf(onnxStatus status) {
  if (status == ONNXIFI_STATUS_BACKEND_UNAVAILABLE) return absl::StatusCode::kUnavailable;
  if (status >= ONNXIFI_STATUS_NO_SYSTEM_MEMORY && status <= ONNXIFI_STATUS_NO_DEVICE_RESOURCES) {
    return absl::StatusCode::kResourceExhausted;
  }
  switch (status >> 8) {
    case 1:
    case 3:
      return absl::StatusCode::kInvalidArgument;
    case 2:
      return absl::StatusCode::kUnimplemented;
    default:
      return absl::StatusCode::kInternal;
  }
}

// To a question about a model, "invalid" is a refusal too.
absl::Status AsAnswer(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? absl::UnimplementedError(status.message()) : status;
}

class OnnxifiEngine final : public Engine {
 public:
  OnnxifiEngine(std::string name, const Library& library, BackendTraits traits)
      : name_(std::move(name)), library_(library), traits_(std::move(traits)) {}
  OnnxifiEngine(const OnnxifiEngine&) = delete;
  OnnxifiEngine& operator=(const OnnxifiEngine&) = delete;

  ~OnnxifiEngine() override {
    if (backend_ != nullptr) library_.onnxReleaseBackend(backend_);
    for (onnxBackendID id : ids_) library_.onnxReleaseBackendID(id);
  }

  absl::Status Open(const std::string& options) {
    // Some libraries refuse to count their backends without a buffer.
    std::vector<onnxBackendID> ids(1);
    size_t count = ids.size();
    onnxStatus status = library_.onnxGetBackendIDs(ids.data(), &count);
    ids.resize(count);
    if (status == ONNXIFI_STATUS_FALLBACK) status = library_.onnxGetBackendIDs(ids.data(), &count);
    KERF_RETURN_IF_ERROR(Check("onnxGetBackendIDs", status));
    if (ids.empty()) return absl::FailedPreconditionError("the library offers no backend");
    ids_ = std::move(ids);
    last_error_ = library_.Extension<kerfLastErrorFunction>(ids_[0], "kerfLastErrorFunction");
    if (!options.empty()) KERF_RETURN_IF_ERROR(Configure(options));
    count_nodes_ = library_.Extension<kerfCountNodesFunction>(ids_[0], "kerfCountNodesFunction");
    run_graph_ = library_.Extension<kerfRunGraphFunction>(ids_[0], "kerfRunGraphFunction");
    infer_types_ = library_.Extension<kerfInferTypesFunction>(ids_[0], "kerfInferTypesFunction");
    save_ = library_.Extension<kerfSaveArtifactFunction>(ids_[0], "kerfSaveArtifactFunction");
    load_ = library_.Extension<kerfLoadArtifactFunction>(ids_[0], "kerfLoadArtifactFunction");
    traits_.returns_shapes = run_graph_ != nullptr;
    version_ = Printable(TextInfo(ONNXIFI_BACKEND_VERSION, 255));
    const std::vector<std::string> extensions =
        absl::StrSplit(TextInfo(ONNXIFI_BACKEND_EXTENSIONS, 4095), ' ');
    traits_.fuses_lookups = std::ranges::count(extensions, lookup_op::kExtension) > 0;
    for (std::string_view name : extensions) {
      if (!absl::ConsumePrefix(&name, kPrecisionExtensionPrefix)) continue;
      if (const auto precision = PrecisionNamed(name)) traits_.precisions.insert(*precision);
    }
    return absl::OkStatus();
  }

  const std::string& name() const override { return name_; }
  const std::string& version() const override { return version_; }
  const BackendTraits& traits() const override { return traits_; }

  absl::Status Supports(std::string_view model) const override {
    return AsAnswer(Check("onnxGetBackendCompatibility", library_.onnxGetBackendCompatibility(
                                                             ids_[0], model.size(), model.data())));
  }

  absl::StatusOr<std::string> InferTypes(std::string_view model) const override {
    if (infer_types_ == nullptr) return Engine::InferTypes(model);
    const auto receive = [](void* context, size_t size, const void* graph) {
      static_cast<std::string*>(context)->assign(static_cast<const char*>(graph), size);
    };
    std::string graph;
    KERF_RETURN_IF_ERROR(AsAnswer(Check(
        "kerfInferTypes", infer_types_(ids_[0], model.size(), model.data(), receive, &graph))));
    return graph;
  }

  absl::StatusOr<std::unique_ptr<CompiledGraph>> Compile(
      const Graph& graph, std::span<const std::string_view> weights) const override;

  bool saves_artifacts() const override { return save_ != nullptr && load_ != nullptr; }
  absl::Status SaveArtifact(const Graph& graph, std::span<const std::string_view> weights,
                            const std::string& folder) const override;
  absl::StatusOr<std::unique_ptr<CompiledGraph>> LoadArtifact(
      const Graph& graph, const std::string& folder,
      std::span<const std::string> files) const override;

  // FALLBACK is a success that took a slower way.
  absl::Status Check(std::string_view call, onnxStatus status) const {
    if (status == ONNXIFI_STATUS_SUCCESS || status == ONNXIFI_STATUS_FALLBACK) {
      return absl::OkStatus();
    }
    if (last_error_ != nullptr) return {CodeOf(status), Printable(last_error_())};
    return Error(CodeOf(status), "%s returned status 0x%04X", call, status);
  }

  const Library& library() const { return library_; }
  onnxBackend backend() const { return backend_; }
  kerfRunGraphFunction run_graph() const { return run_graph_; }
  kerfCountNodesFunction count_nodes() const { return count_nodes_; }

 private:
  using ModelUser = std::function<absl::Status(std::string_view model, const Descriptors& weights)>;

  absl::Status Configure(const std::string& options) {
    const auto configure =
        library_.Extension<kerfConfigureFunction>(ids_[0], "kerfConfigureFunction");
    if (configure == nullptr) return absl::FailedPreconditionError("the library takes no options");
    onnxBackendID configured = nullptr;
    KERF_RETURN_IF_ERROR(Check("kerfConfigure", configure(ids_[0], options.c_str(), &configured)));
    ids_.insert(ids_.begin(), configured);
    return absl::OkStatus();
  }

  // Empty if the backend does not say.
  std::string TextInfo(int32_t what, size_t most_bytes) const {
    std::vector<char> text(most_bytes + 1);
    library_.onnxGetBackendInfo(ids_[0], what, text.data(), &most_bytes);
    return text.data();
  }

  // Not before the first graph, since a process that only plans should not take the device.
  absl::Status InitBackend() const {
    const std::scoped_lock lock(init_mutex_);
    if (backend_ != nullptr) return absl::OkStatus();
    const uint64_t no_properties = ONNXIFI_PROPERTY_NONE;
    return Check("onnxInitBackend", library_.onnxInitBackend(ids_[0], &no_properties, &backend_));
  }

  // The graph as the backend sees it.
  Graph Submitted(const Graph& graph) const {
    return traits_.fixed_shapes ? Anonymized(AtBounds(graph)) : Anonymized(graph);
  }
  absl::Status Submit(const Graph& graph, std::span<const std::string_view> weights,
                      const ModelUser& use) const;
  absl::StatusOr<std::unique_ptr<CompiledGraph>> Adopt(const Graph& graph, onnxGraph handle) const;

  std::string name_;
  std::string version_;
  Library library_;
  BackendTraits traits_;
  std::vector<onnxBackendID> ids_;
  mutable std::mutex init_mutex_;
  mutable onnxBackend backend_ = nullptr;
  kerfLastErrorFunction last_error_ = nullptr;
  kerfRunGraphFunction run_graph_ = nullptr;
  kerfCountNodesFunction count_nodes_ = nullptr;
  kerfInferTypesFunction infer_types_ = nullptr;
  kerfSaveArtifactFunction save_ = nullptr;
  kerfLoadArtifactFunction load_ = nullptr;
};

class OnnxifiGraph final : public CompiledGraph {
 public:
  OnnxifiGraph(const OnnxifiEngine& engine, onnxGraph handle, Signature signature)
      : engine_(engine), handle_(handle), signature_(std::move(signature)) {}
  OnnxifiGraph(const OnnxifiGraph&) = delete;
  OnnxifiGraph& operator=(const OnnxifiGraph&) = delete;
  ~OnnxifiGraph() override { engine_.library().onnxReleaseGraph(handle_); }

  absl::Status Run(std::span<const TensorView> inputs, const RunControl& control,
                   OutputBuffers& outputs) const override {
    return engine_.run_graph() != nullptr ? RunWithExtension(inputs, control, outputs)
                                          : RunPlain(inputs, outputs);
  }

  std::map<std::string, int64_t> NodesByProvider() const override {
    std::map<std::string, int64_t> counts;
    const auto receive = [](void* context, const char* provider, int64_t nodes) {
      (*static_cast<decltype(counts)*>(context))[Printable(provider)] = nodes;
    };
    if (engine_.count_nodes() != nullptr) engine_.count_nodes()(handle_, receive, &counts);
    return counts;
  }

 private:
  // Copies the outputs that a backend lends, one after another.
  struct Receiver {
    absl::Status Take(const kerfTensor& output) {
      const std::optional<DType> dtype = DTypeFromOnnx(output.dataType);
      if (!dtype || count == expected) return WrongOutputs();
      KERF_ASSIGN_OR_RETURN(const std::span<char> room,
                            buffers.Allocate(count++, *dtype, {output.shape, output.rank}));
      std::copy_n(static_cast<const char*>(output.data), room.size(), room.begin());
      return absl::OkStatus();
    }

    OutputBuffers& buffers;
    size_t expected;
    size_t count = 0;
    absl::Status status;
  };

  static absl::Status WrongOutputs() {
    return absl::InternalError("the backend did not return the graph's outputs");
  }

  absl::Status RunWithExtension(std::span<const TensorView> inputs, const RunControl& control,
                                OutputBuffers& outputs) const {
    std::vector<kerfTensor> lent;
    lent.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      lent.push_back({signature_.inputs[i].name.c_str(), static_cast<uint64_t>(inputs[i].dtype),
                      inputs[i].dims.size(), inputs[i].dims.data(),
                      std::span(inputs[i].bytes).data()});
    }
    const auto receive = [](void* context, const kerfTensor* output) {
      auto* receiver = static_cast<Receiver*>(context);
      receiver->status.Update(receiver->Take(*output));
    };
    kerfRunControl limits{.maxBytes = control.max_bytes, .context = &control.cancelled};
    if (control.cancelled)
      limits.cancelled = [](const void* cancelled) {
        return IsSet(*static_cast<const Cancelled*>(cancelled)) ? 1 : 0;
      };
    Receiver receiver{outputs, signature_.outputs.size()};
    KERF_RETURN_IF_ERROR(engine_.Check(
        "kerfRunGraph",
        engine_.run_graph()(handle_, lent.size(), lent.data(), &limits, receive, &receiver)));
    KERF_RETURN_IF_ERROR(receiver.status);
    return receiver.count == receiver.expected ? absl::OkStatus() : WrongOutputs();
  }

  // Plain ONNXIFI returns no shapes, so we work them out first.
  absl::Status RunPlain(std::span<const TensorView> inputs, OutputBuffers& outputs) const {
    KERF_ASSIGN_OR_RETURN(const auto dims, signature_.OutputDims(inputs));
    std::vector<TensorView> named_inputs(inputs.begin(), inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) named_inputs[i].name = signature_.inputs[i].name;
    std::vector<TensorView> buffers;
    for (size_t i = 0; i < dims.size(); ++i) {
      const Port& port = signature_.outputs[i];
      KERF_ASSIGN_OR_RETURN(const std::span<char> room,
                            outputs.Allocate(i, port.type.dtype, dims[i]));
      // What the backend leaves unwritten must not show another run's data.
      std::ranges::fill(room, 0);
      buffers.push_back({port.name, port.type.dtype, dims[i], {room.data(), room.size()}});
    }
    const Layout layout = engine_.library().layout;
    return SetAndRun({named_inputs, layout}, {buffers, layout});
  }

  absl::Status SetAndRun(const Descriptors& inputs, const Descriptors& outputs) const {
    const Library& lib = engine_.library();
    onnxMemoryFenceV1 start{ONNXIFI_TAG_MEMORY_FENCE_V1, ONNXIFI_SYNCHRONIZATION_EVENT, nullptr};
    onnxMemoryFenceV1 done = start;
    const absl::Cleanup release = [&] {
      for (onnxEvent event : {start.event, done.event}) {
        if (event != nullptr) lib.onnxReleaseEvent(event);
      }
    };
    const MutexLock lock(io_mutex_);
    KERF_RETURN_IF_ERROR(
        engine_.Check("onnxSetGraphIO", lib.onnxSetGraphIO(handle_, inputs.count(), inputs.data(),
                                                           outputs.count(), outputs.data())));
    KERF_RETURN_IF_ERROR(
        engine_.Check("onnxInitEvent", lib.onnxInitEvent(engine_.backend(), &start.event)));
    KERF_RETURN_IF_ERROR(engine_.Check("onnxSignalEvent", lib.onnxSignalEvent(start.event)));
    KERF_RETURN_IF_ERROR(engine_.Check("onnxRunGraph", lib.onnxRunGraph(handle_, &start, &done)));
    return engine_.Check("onnxWaitEvent", lib.onnxWaitEvent(done.event));
  }

  const OnnxifiEngine& engine_;
  onnxGraph handle_;
  Signature signature_;
  // What onnxSetGraphIO sets is state of the graph.
  mutable Mutex io_mutex_;
};

absl::Status OnnxifiEngine::Submit(const Graph& graph, std::span<const std::string_view> weights,
                                   const ModelUser& use) const {
  // A replica may have another CPU than the one that planned.
  for (const Precision precision : LowerPrecisionsIn(graph)) {
    if (traits_.precisions.contains(precision)) continue;
    return Error(absl::StatusCode::kFailedPrecondition, "its precision %s needs %s",
                 Info(precision).name, Info(precision).needs);
  }
  KERF_RETURN_IF_ERROR(InitBackend());
  Graph submitted = Submitted(graph);
  OpNames::Number(submitted);
  const Signature signature = Signature::Of(submitted);
  std::vector<std::vector<int64_t>> dims(weights.size());
  std::vector<TensorView> views;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Port& port = signature.weights[i];
    dims[i] = port.type.Bounds();
    views.push_back({port.name, port.type.dtype, dims[i], weights[i]});
  }
  return use(WriteModel(submitted), {views, library_.layout});
}

absl::StatusOr<std::unique_ptr<CompiledGraph>> OnnxifiEngine::Adopt(const Graph& graph,
                                                                    onnxGraph handle) const {
  auto compiled = std::make_unique<OnnxifiGraph>(*this, handle, Signature::Of(Submitted(graph)));
  if (!traits_.fixed_shapes || graph.Symbols().empty()) return compiled;
  return WithPadding(std::move(compiled), Signature::Of(graph));
}

absl::StatusOr<std::unique_ptr<CompiledGraph>> OnnxifiEngine::Compile(
    const Graph& graph, std::span<const std::string_view> weights) const {
  onnxGraph handle = nullptr;
  KERF_RETURN_IF_ERROR(
      Submit(graph, weights, [&](std::string_view model, const Descriptors& given) {
        return Check("onnxInitGraph", library_.InitGraph(backend_, model, given, &handle));
      }));
  return Adopt(graph, handle);
}

absl::Status OnnxifiEngine::SaveArtifact(const Graph& graph,
                                         std::span<const std::string_view> weights,
                                         const std::string& folder) const {
  if (!saves_artifacts()) return absl::UnimplementedError("it saves no artifacts");
  return Submit(graph, weights, [&](std::string_view model, const Descriptors& given) {
    return Check("kerfSaveArtifact", save_(backend_, model.size(), model.data(), given.count(),
                                           given.data(), folder.c_str()));
  });
}

absl::StatusOr<std::unique_ptr<CompiledGraph>> OnnxifiEngine::LoadArtifact(
    const Graph& graph, const std::string& folder, std::span<const std::string> files) const {
  if (!saves_artifacts()) return absl::UnimplementedError("it saves no artifacts");
  KERF_RETURN_IF_ERROR(InitBackend());
  std::vector<const char*> names;
  for (const std::string& file : files) names.push_back(file.c_str());
  onnxGraph handle = nullptr;
  KERF_RETURN_IF_ERROR(Check("kerfLoadArtifact",
                             load_(backend_, folder.c_str(), names.size(), names.data(), &handle)));
  return Adopt(graph, handle);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> LoadEngine(std::string name,
                                                   const std::filesystem::path& path, Layout layout,
                                                   BackendTraits traits,
                                                   const std::string& options) {
  KERF_ASSIGN_OR_RETURN(const Library library, Library::Load(path, layout));
  auto engine = std::make_unique<OnnxifiEngine>(std::move(name), library, std::move(traits));
  KERF_RETURN_IF_ERROR(engine->Open(options));
  return engine;
}

}  // namespace kerf::onnxifi
