#include "client/cli/verify/host.h"

#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "client/api/credentials.h"
#include "client/cli/interrupt.h"
#include "client/cli/program.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Json> WriteTensors(const NamedTensors& tensors, const std::string& stem) {
  Json list = Json::array();
  for (const auto& [name, tensor] : tensors) {
    const std::string file = absl::StrCat(stem, "-", list.size());
    // There can be thousands, so they are not synced as WriteFile would.
    if (!(std::ofstream(file, std::ios::binary) << tensor.bytes << std::flush))
      return absl::ErrnoToStatus(errno, "cannot write " + Quote(file));
    list.push_back({{"name", name},
                    {"dtype", Info(tensor.dtype).name},
                    {"dims", tensor.dims},
                    {"file", file}});
  }
  return list;
}

absl::StatusOr<NamedTensors> ReadTensors(const fs::path& list) {
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadFile(list));
  NamedTensors tensors;
  for (const Json& entry : Json::parse(text)) {
    Tensor tensor{DTypeNamed(entry.at("dtype").get<std::string>()).value_or(DType::kUInt8),
                  entry.at("dims")};
    KERF_ASSIGN_OR_RETURN(tensor.bytes, ReadFile(entry.at("file").get<std::string>()));
    // What is not numbers, such as strings, is compared as its bytes.
    if (ByteSize(tensor.dtype, tensor.dims) != std::ssize(tensor.bytes))
      tensor.dims = {std::ssize(tensor.bytes)};
    tensors.emplace_back(entry.at("name"), std::move(tensor));
  }
  return tensors;
}

}  // namespace

absl::StatusOr<Host> Host::Create(Runtime runtime, const Flags& flags, const Job& job,
                                  const v1::Explanation& explanation, const Trials& trials,
                                  const fs::path& folder,
                                  std::map<std::string, std::string> variables) {
  Host host;
  Json common;
  if (runtime == Runtime::kOnnx) {
    host.command_ = {BundledFile("libexec/kerf-ort-host")};
    if (!flags.ort_python.empty())
      host.command_ = {flags.ort_python, BundledFile("libexec/kerf-ort-host.py")};
    if (!flags.link || flags.kernels)
      common["library"] = BundledFile("lib/kerf/libkerf_ort_ops.so");
  } else {
    host.command_ = {flags.caffe2_python, BundledFile("libexec/kerf-caffe2-host.py")};
    const std::string others = EnvironmentVariable("LD_LIBRARY_PATH");
    variables["LD_LIBRARY_PATH"] =
        BundledFile("lib/kerf/remote").string() + (others.empty() ? "" : ":") + others;
    common["init_net"] = folder / "init_net.pb";
    KERF_RETURN_IF_ERROR(WriteFile(folder / "init_net.pb", job.init_net.SerializeAsString()));
    KERF_ASSIGN_OR_RETURN(common["weights"], WriteTensors(trials.weights, folder / "weight"));
    common["output_names"] = Json::array();
    for (const int id : explanation.outputs())
      common["output_names"].push_back(explanation.tensors(id).name());
  }
  for (const Trial& trial : trials.runs) {
    Json& inputs = common["runs"].emplace_back()["inputs"];
    KERF_ASSIGN_OR_RETURN(inputs, WriteTensors(trial.inputs, folder / trial.size));
    for (const auto& [name, strings] : trial.strings)
      inputs.push_back({{"name", name}, {"dims", strings.dims}, {"strings", strings.elements}});
  }
  common["runtime"] = folder / "runtime";
  host.variables_ = std::move(variables);
  host.folder_ = folder;
  host.job_ = common.dump();
  return host;
}

std::string Host::runtime() const { return ReadFile(folder_ / "runtime").value_or(""); }

absl::StatusOr<double> Host::Time(const fs::path& net, int requests, int clients) const {
  Host timed = *this;
  Json job = Json::parse(job_);
  job["load"] = {{"requests", requests}, {"clients", clients}, {"file", folder_ / "seconds"}};
  timed.job_ = job.dump();
  KERF_RETURN_IF_ERROR(RemoveFile(folder_ / "seconds"));
  KERF_ASSIGN_OR_RETURN(const Results results, timed.Run(net));
  for (const absl::StatusOr<NamedTensors>& result : results) KERF_RETURN_IF_ERROR(result.status());
  const absl::StatusOr<std::string> seconds = ReadFile(folder_ / "seconds");
  if (!seconds.ok()) return absl::AbortedError("a run failed while it was being timed");
  return Json::parse(*seconds).get<double>();
}

absl::StatusOr<Results> Host::Run(const fs::path& net, Conditions conditions) const {
  KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create(folder_));
  Json job = Json::parse(job_);
  job["net"] = fs::absolute(net);
  job["vary"] = conditions == Conditions::kOther;
  std::map<std::string, std::string> variables = variables_;
  // The C library then fills new memory, which shows a result that nothing has written.
  if (conditions == Conditions::kOther) variables["MALLOC_PERTURB_"] = "165";
  Json& runs = job["runs"];
  for (size_t i = 0; i < runs.size(); ++i)
    runs[i]["outputs"] = folder->path() / absl::StrCat("outputs-", i);
  std::vector<std::string> command = command_;
  command.push_back(folder->path() / "job.json");
  Results results;
  // A run that fails takes its process with it, so another does the rest.
  while (!runs.empty()) {
    KERF_RETURN_IF_ERROR(WriteFile(command.back(), job.dump()));
    absl::Status status = RunProgram(command, variables, folder->path() / "log");
    if (absl::IsNotFound(status)) return status;
    for (bool done = true; done && !runs.empty(); runs.erase(0)) {
      const fs::path outputs = runs[0]["outputs"].get<std::string>();
      done = fs::exists(outputs);
      results.push_back(done || status.ok() ? ReadTensors(outputs) : status);
    }
  }
  return results;
}

}  // namespace kerf::cli
