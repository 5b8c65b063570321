#include "backends/ort/link/link.h"

#include <algorithm>
#include <climits>

#include "absl/strings/str_cat.h"
#include "artifact/linked.h"
#include "backends/ort/link/cpu_guard.h"
#include "backends/ort/link/nodes.h"
#include "backends/ort/link/parts.h"
#include "backends/ort/link/shared_names.h"
#include "backends/ort/link/stand_in.h"
#include "backends/ort/link/stock_session.h"
#include "backends/ort/saved_data.h"
#include "backends/ort/saved_model.h"
#include "backends/ort/session.h"
#include "backends/provider/provider.h"
#include "base/status.h"
#include "core/onnx/fuse/lookups.h"
#include "core/onnx/marks.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

// The first in which an initializer need not be an input.
constexpr int64_t kIrWithConstants = 4;

// `source` with the optimizer's graph. All that a caller can see stays the source's own.
onnx::ModelProto WithGraphOf(const onnx::ModelProto& saved, onnx::ModelProto source) {
  onnx::GraphProto& graph = *source.mutable_graph();
  if (source.ir_version() < kIrWithConstants) {
    FreezeInitializers(graph);
    source.set_ir_version(kIrWithConstants);
  }
  *graph.mutable_node() = saved.graph().node();
  *graph.mutable_initializer() = saved.graph().initializer();
  *graph.mutable_sparse_initializer() = saved.graph().sparse_initializer();
  // A worker optimizes it again, and would act on false ones that the first pass had no use for.
  graph.clear_value_info();
  graph.clear_quantization_annotation();
  source.clear_training_info();
  *source.mutable_functions() = saved.functions();
  MendSavedGraph(graph);
  // Hoisted before the check, which then covers it.
  HoistWeights(graph);
  KeepSharedNamesApart(graph);
  AddCpuGuard(graph);
  for (const onnx::OperatorSetIdProto& opset : saved.opset_import()) {
    if (UsesDomain(source, opset.domain()) && ImportOf(source, opset.domain()) == nullptr)
      *source.add_opset_import() = opset;
  }
  return source;
}

// Opens it as a worker will.
absl::Status CheckInterface(const onnx::ModelProto& linked, const fs::path& folder,
                            const Interface& expected) {
  KERF_ASSIGN_OR_RETURN(const Interface actual, OpenAsWorker(linked, folder));
  return actual == expected ? absl::OkStatus()
                            : Unsupported("its inputs or outputs would not be the same");
}

// Fails if that would not be the same model to a worker.
absl::StatusOr<onnx::ModelProto> Optimized(const StandIn& stand_in, const onnx::ModelProto& saved,
                                           const Interface& interface, const fs::path& folder) {
  onnx::ModelProto linked = WithGraphOf(saved, stand_in.model());
  if (!CheckInterface(linked, folder, interface).ok()) {
    // A session adds what it infers to the outputs' shapes, and can infer less through fused ops.
    *linked.mutable_graph()->mutable_output() = saved.graph().output();
    KERF_RETURN_IF_ERROR(CheckInterface(linked, folder, interface));
  }
  KERF_RETURN_IF_ERROR(stand_in.PutBack(linked));
  return linked;
}

// Sets `note` if it is not optimized.
absl::StatusOr<onnx::ModelProto> Compile(onnx::ModelProto source, const LinkJob& job,
                                         std::string& note) {
  const std::string runtime = "ONNX Runtime " + RuntimeVersion();
  const StandIn stand_in(source);
  const absl::StatusOr<Interface> interface =
      Optimize(stand_in.model(), job.weights, job.options.portable, job.folder);
  if (absl::IsResourceExhausted(interface.status())) return interface.status();
  if (!interface.ok()) {
    const std::string cause =
        absl::StrCat(runtime, " cannot open it: ", interface.status().message());
    // A later release has more kernels, more attributes on its own ops, and a mended optimizer.
    const bool may_open_later = absl::IsUnimplemented(interface.status()) || stand_in.differs() ||
                                UsesDomain(source, kContribDomain) ||
                                OpensLessOptimized(source, job.weights);
    if (!may_open_later) return absl::InvalidArgumentError(cause);
    note = stand_in.doubt().empty() ? cause : stand_in.doubt();
    return source;
  }
  onnx::ModelProto saved = ReadModel(job.folder / kOptimizedModel);
  MendSavedWeights(saved, job.folder);
  if (!stand_in.doubt().empty()) {
    note = stand_in.doubt();
    CopyPacking(saved, source);
    return source;
  }
  absl::StatusOr<onnx::ModelProto> linked = Optimized(stand_in, saved, *interface, job.folder);
  if (linked.ok() || absl::IsResourceExhausted(linked.status())) return linked;
  note = absl::StrCat("what ", runtime, " makes of it is of no use: ", linked.status().message());
  return source;
}

void Declare(const Interface::Value& value, onnx::ValueInfoProto& info) {
  if (value.dims.empty() || !info.type().has_tensor_type()) return;
  onnx::TensorShapeProto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
  shape.Clear();
  for (size_t axis = 0; axis < value.dims.size(); ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (!value.dim_names[axis].empty()) dim.set_dim_param(value.dim_names[axis]);
    if (value.dims[axis] >= 0) dim.set_dim_value(value.dims[axis]);
  }
}

// A session infers no shape through a kernel, so the outputs declare those that it had without.
absl::Status UseKernels(onnx::ModelProto& model, const fs::path& weights) {
  onnx::ModelProto source = model;
  if (FuseLookups(model).empty()) return absl::OkStatus();
  KERF_RETURN_IF_ERROR(ResolveMarks(source, weights));
  const absl::StatusOr<Interface> interface = OpenAsWorker(StandIn(source).model(), weights);
  if (!interface.ok()) return absl::OkStatus();
  for (int i = 0; i < model.graph().output_size(); ++i)
    Declare(interface->outputs.at(i), *model.mutable_graph()->mutable_output(i));
  return absl::OkStatus();
}

absl::Status LinkOrThrow(const LinkJob& job) {
  onnx::ModelProto source;
  if (!source.ParseFromString(job.model) || !source.has_graph())
    return Invalid("it is not an ONNX model");
  KERF_RETURN_IF_ERROR(RefuseExternalData(source));
  if (DependsOnCpu(source)) {
    return Invalid(
        "it is already optimized for one kind of CPU, and does not say which; link the model that "
        "it was made from");
  }
  if (job.options.kernels) KERF_RETURN_IF_ERROR(UseKernels(source, job.weights));
  KERF_RETURN_IF_ERROR(ResolveMarks(source, job.weights));
  std::string note;
  KERF_ASSIGN_OR_RETURN(onnx::ModelProto linked, Compile(std::move(source), job, note));
  AddSaturationGuard(linked);
  WriteParts(linked, job.weights, job.folder);
  onnx::StringStringEntryProto& entry = *linked.add_metadata_props();
  entry.set_key(kLinkNoteKey);
  entry.set_value(note);
  if (linked.ByteSizeLong() > INT_MAX)
    return Unsupported("its small weights alone pass the 2 GiB that one ONNX file holds");
  WriteModel(linked, job.folder);
  fs::remove(job.folder / kOptimizedModel);
  fs::remove(job.folder / kOptimizedData);
  return absl::OkStatus();
}

}  // namespace

absl::Status Link(const LinkJob& job) {
  try {
    return LinkOrThrow(job);
  } catch (const provider::Failure& failure) {
    return absl::InternalError(failure.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("it ran out of memory");
  }
}

}  // namespace kerf::ort
