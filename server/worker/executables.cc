#include "server/worker/executables.h"

#include <malloc.h>

#include "base/files.h"
#include "base/status.h"
#include "core/onnx/held_attributes.h"
#include "core/payload.h"
#include "server/common/process_usage.h"

namespace kerf::executables {
namespace {

using worker::v1::Source;

// A source, parsed and with its weights mapped.
struct Opened {
  static absl::StatusOr<Opened> From(BackendSet& backends, const Source& source) {
    Opened opened;
    KERF_ASSIGN_OR_RETURN(Payload payload, Payload::Parse(source.payload()));
    KERF_ASSIGN_OR_RETURN(opened.engine, backends.Named(payload.backend));
    opened.graph = std::move(payload.graph);
    for (const std::string& path : source.weight_paths()) {
      KERF_ASSIGN_OR_RETURN(opened.files.emplace_back(), MappedFile::Open(path));
      opened.weights.push_back(opened.files.back()->bytes());
    }
    if (source.files().empty())
      KERF_RETURN_IF_ERROR(RestoreAttributes(opened.graph, opened.weights));
    return opened;
  }

  absl::StatusOr<std::unique_ptr<CompiledGraph>> Load(const Source& source) const {
    if (source.files().empty()) return engine->Compile(graph, weights);
    return engine->LoadArtifact(graph, source.folder(),
                                std::vector(source.files().begin(), source.files().end()));
  }

  const Engine* engine = nullptr;
  Graph graph;
  std::vector<std::unique_ptr<MappedFile>> files;
  std::vector<std::string_view> weights;
};

// The heap's figure is exact. The process's moves with fragmentation, but also has what a backend
// maps for itself.
struct MemoryLevel {
  static MemoryLevel Now() {
    malloc_trim(0);
    const struct mallinfo2 heap = mallinfo2();
    return {static_cast<int64_t>(heap.uordblks + heap.hblkhd),
            MemoryUsage::Of(getpid()).anonymous_bytes};
  }

  int64_t Above(const MemoryLevel& lower) const {
    constexpr int64_t kNoise = 1 << 20;
    return std::max({int64_t{0}, heap - lower.heap, anonymous - lower.anonymous - kNoise});
  }

  int64_t heap;
  int64_t anonymous;
};

// By what releasing it frees, which leaves out what the engine sets up once.
absl::Status MeasureOpened(const Opened& opened, const Source& artifact,
                           worker::v1::Response& response) {
  KERF_ASSIGN_OR_RETURN(std::unique_ptr<CompiledGraph> graph, opened.Load(artifact));
  const MemoryLevel loaded = MemoryLevel::Now();
  graph.reset();
  response.set_private_bytes(loaded.Above(MemoryLevel::Now()));
  return absl::OkStatus();
}

// Puts the outputs that were asked for into the lane.
class LaneOutputs final : public OutputBuffers {
 public:
  LaneOutputs(const worker::v1::RunRequest& request, Lane& lane, worker::v1::RunResponse& response)
      : lane_(lane) {
    for (const uint32_t position : request.outputs()) {
      if (position >= wanted_.size()) wanted_.resize(position + 1);
      wanted_[position] = response.add_outputs();
    }
  }

  absl::StatusOr<std::span<char>> Allocate(size_t position, DType dtype,
                                           std::span<const int64_t> dims) override {
    if (position >= wanted_.size() || wanted_[position] == nullptr)
      return unwanted_.Allocate(position, dtype, dims);
    bytes_ += ByteSize(dtype, dims).value_or(0);
    if (bytes_ > kMaxMessageBytes) {
      return Error(absl::StatusCode::kOutOfRange,
                   "the outputs have %d bytes; one run can return %d", bytes_, kMaxMessageBytes);
    }
    return lane_.Allocate(dtype, dims, *wanted_[position]);
  }

 private:
  Lane& lane_;
  std::vector<worker::v1::Tensor*> wanted_;  // By position.
  OutputTensors unwanted_;
  int64_t bytes_ = 0;
};

}  // namespace

absl::Status Compile(BackendSet& backends, const worker::v1::Request::Compile& call,
                     worker::v1::Response& response) {
  KERF_ASSIGN_OR_RETURN(const Opened opened, Opened::From(backends, call.source()));
  KERF_RETURN_IF_ERROR(opened.engine->SaveArtifact(opened.graph, opened.weights, call.folder()));
  Source artifact;
  artifact.set_folder(call.folder());
  const size_t count = ListFolder(call.folder()).size();
  if (count == 0) return absl::InternalError("it saved no file");
  for (size_t i = 0; i < count; ++i) artifact.add_files(std::to_string(i));
  return Within("it cannot load what it compiled", MeasureOpened(opened, artifact, response));
}

absl::Status Measure(BackendSet& backends, const Source& source, worker::v1::Response& response) {
  KERF_ASSIGN_OR_RETURN(const Opened opened, Opened::From(backends, source));
  return MeasureOpened(opened, source, response);
}

absl::Status Table::Load(BackendSet& backends, const Source& source,
                         worker::v1::Response& response) {
  KERF_ASSIGN_OR_RETURN(const Opened opened, Opened::From(backends, source));
  // Without an artifact, this is the only place to measure it, though other threads allocate too.
  std::optional<MemoryLevel> before;
  if (source.files().empty()) before = MemoryLevel::Now();
  KERF_ASSIGN_OR_RETURN(std::unique_ptr<CompiledGraph> graph, opened.Load(source));
  if (before) response.set_private_bytes(MemoryLevel::Now().Above(*before));
  for (const auto& [provider, nodes] : graph->NodesByProvider())
    (*response.mutable_provider_nodes())[provider] = nodes;
  const MutexLock lock(mutex_);
  response.set_executable(++last_id_);
  graphs_[last_id_] = std::move(graph);
  return absl::OkStatus();
}

absl::Status Table::Run(const worker::v1::RunRequest& request, std::span<const TensorView> inputs,
                        const RunControl& control, Lane& lane, worker::v1::RunResponse& response) {
  std::shared_ptr<const CompiledGraph> graph;
  {
    const MutexLock lock(mutex_);
    graph = graphs_.at(request.executable());
  }
  LaneOutputs outputs(request, lane, response);
  return graph->Run(inputs, control, outputs);
}

void Table::Release(uint64_t id) {
  std::shared_ptr<const CompiledGraph> graph;  // Freed after the lock is.
  const MutexLock lock(mutex_);
  if (auto entry = graphs_.extract(id)) graph = std::move(entry.mapped());
}

}  // namespace kerf::executables
