#include "client/cli/tune/deployment.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/parallel.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "client/cli/output.h"

namespace kerf::cli {
namespace {

bool Has(const auto& tensors, const std::string& name) {
  return std::ranges::count(tensors, name, &v1::TensorBounds::name) > 0;
}

absl::StatusOr<Host> HostFor(const Subject& subject, std::span<const Trial> samples,
                             const std::filesystem::path& folder) {
  if (!subject.job.onnx && subject.flags.caffe2_python.empty()) {
    return Invalid(
        "Caffe2 itself has to run a part of this net or fill some of its weights; name a Python "
        "that has it with --caffe2-python PATH");
  }
  Flags flags = subject.flags;
  flags.link = false;  // Candidates are thin models, whatever the recipe is for.
  return Host::Create(subject.job.onnx ? Host::Runtime::kOnnx : Host::Runtime::kCaffe2, flags,
                      subject.job, subject.plan.explanation(),
                      {.runs = {samples.begin(), samples.end()}}, folder,
                      VariablesFor(flags, subject.client));
}

}  // namespace

bool Subject::IsOneCall(const Trial& sample) const {
  if (plan.partitions_size() != 1 || !plan.host_ops().empty()) return false;
  const v1::Report::Partition& partition = plan.partitions(0);
  const v1::Explanation& explanation = plan.explanation();
  const auto is_given = [&](const v1::TensorBounds& input) {
    return std::ranges::count(std::views::keys(sample.inputs), input.name()) > 0;
  };
  const auto is_returned = [&](int id) {
    return Has(partition.outputs(), explanation.tensors(id).name());
  };
  const auto has_values = [&](const std::string& weight) { return job.weights.contains(weight); };
  if (!std::ranges::all_of(partition.inputs(), is_given)) return false;
  // What else a Caffe2 net returns follows from its shapes.
  return job.onnx
             ? std::ranges::all_of(explanation.outputs(), is_returned)
             : std::ranges::all_of(partition.weights(), has_values) && flags.caffe2_python.empty();
}

absl::StatusOr<std::vector<NamedTensors>> Subject::RunOnHost(const std::filesystem::path& net,
                                                             std::span<const Trial> samples) const {
  KERF_ASSIGN_OR_RETURN(const auto scratch, TemporaryFolder::Create(folder));
  KERF_ASSIGN_OR_RETURN(const Host host, HostFor(*this, samples, scratch->path()));
  KERF_ASSIGN_OR_RETURN(Results results, host.Run(net));
  std::vector<NamedTensors> outputs;
  for (absl::StatusOr<NamedTensors>& result : results) {
    KERF_ASSIGN_OR_RETURN(outputs.emplace_back(), std::move(result));
  }
  return outputs;
}

absl::StatusOr<std::unique_ptr<Deployment>> Deployment::Of(const Subject& subject,
                                                           std::span<const v1::Tuning> tunings) {
  std::unique_ptr<Deployment> deployment(new Deployment(subject));
  const Job& job = subject.job;
  v1::TransformRequest request = job.request;
  request.set_model_id(deployment->model_.id());
  request.mutable_tunings()->Assign(tunings.begin(), tunings.end());
  KERF_ASSIGN_OR_RETURN(const Deployed deployed,
                        Deploy(subject.flags, job, subject.client, request));
  KERF_ASSIGN_OR_RETURN(deployment->folder_, TemporaryFolder::Create(subject.folder));
  deployment->net_ = deployment->folder_->path() / (job.onnx ? "thin.onnx" : "offloaded.pb");
  std::vector<OutputFile> files = {{deployment->net_, std::string(deployed.response.caffe2_net())}};
  if (job.onnx) {
    KERF_ASSIGN_OR_RETURN(files,
                          job.onnx->FilesFor(deployed.response.onnx_model(), deployment->net_));
  }
  KERF_RETURN_IF_ERROR(WriteFiles(files));
  return deployment;
}

absl::Status Deployment::Call(const Trial& sample,
                              const std::function<void(const TensorView&)>& sink) const {
  std::vector<TensorView> inputs;
  for (const auto& [name, tensor] : sample.inputs) {
    if (Has(subject_.plan.partitions(0).inputs(), name))
      inputs.push_back({name, tensor.dtype, tensor.dims, tensor.bytes});
  }
  return subject_.client.Run(model_.id() + ":0", inputs, subject_.job.request.affinity(), sink);
}

absl::StatusOr<std::vector<NamedTensors>> Deployment::Run(std::span<const Trial> samples) const {
  const auto is_one_call = std::bind_front(&Subject::IsOneCall, &subject_);
  if (!std::ranges::all_of(samples, is_one_call)) return subject_.RunOnHost(net_, samples);
  const v1::Explanation& explanation = subject_.plan.explanation();
  std::vector<NamedTensors> all;
  for (const Trial& sample : samples) {
    std::map<std::string, Tensor> by_name;
    KERF_RETURN_IF_ERROR(Call(sample, [&](const TensorView& output) {
      by_name[std::string(output.name)] = {
          output.dtype, {output.dims.begin(), output.dims.end()}, std::string(output.bytes)};
    }));
    NamedTensors& outputs = all.emplace_back();
    for (const int id : explanation.outputs()) {
      const auto found = by_name.find(explanation.tensors(id).name());
      if (found != by_name.end()) outputs.emplace_back(*found);
    }
  }
  return all;
}

absl::StatusOr<double> Deployment::Time(std::span<const Trial> samples, int requests,
                                        int clients) const {
  if (!std::ranges::all_of(samples, std::bind_front(&Subject::IsOneCall, &subject_))) {
    if (clients > 1 && !subject_.job.onnx)
      return Invalid(
          "--for throughput takes only a Caffe2 net that is wholly offloaded, and no "
          "--caffe2-python");
    KERF_ASSIGN_OR_RETURN(const auto scratch, TemporaryFolder::Create(subject_.folder));
    KERF_ASSIGN_OR_RETURN(const Host host, HostFor(subject_, samples, scratch->path()));
    KERF_ASSIGN_OR_RETURN(const double seconds, host.Time(net_, requests, clients));
    return seconds / requests;
  }
  const auto call = [&](size_t i) {
    return Call(samples[i % samples.size()], [](const TensorView& /*output*/) {});
  };
  // The last candidate's weights are in the caches, and its engine's threads may still spin.
  KERF_RETURN_IF_ERROR(call(0));
  const Stopwatch watch;
  KERF_RETURN_IF_ERROR(
      InParallel(std::views::iota(size_t{0}, static_cast<size_t>(requests)), call, clients));
  return watch.seconds() / requests;
}

absl::StatusOr<int64_t> Deployment::MemoryBytes() const {
  KERF_ASSIGN_OR_RETURN(const v1::ListGraphsResponse listing, subject_.client.ListGraphs());
  int64_t bytes = 0;
  for (const v1::ListGraphsResponse::Graph& graph : listing.graphs()) {
    if (std::ranges::count(graph.names(), model_.id(), &v1::ListGraphsResponse::Name::model_id) > 0)
      bytes += graph.memory_bytes();
  }
  return bytes;
}

}  // namespace kerf::cli
