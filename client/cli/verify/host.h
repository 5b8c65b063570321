#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/verify/inputs.h"

namespace kerf::cli {

// By trial: the net's outputs, or what its runtime said instead.
using Results = std::vector<absl::StatusOr<NamedTensors>>;

// A stock runtime, in processes of its own: one of the programs under client/hosts.
//
// Such a program takes the path of a job, in JSON. It loads "net", after "init_net" and "weights"
// for Caffe2 and with any "library" for ONNX Runtime. For each of "runs" it feeds the "inputs", and
// writes a list of the outputs to the file "outputs". A tensor is its "name", "dtype", "dims" and
// the "file" of its packed elements, or an input's "strings". It names its runtime in the file
// "runtime", and with "vary" it uses other threads and memory than otherwise. At a failure, the
// program prints the cause last and exits.
//
// With "load", it then does that many "requests" more, going round the runs on so many "clients",
// and writes the seconds that they took to its "file". Caffe2 has one client.
class Host {
 public:
  enum class Runtime : uint8_t { kOnnx, kCaffe2 };
  // A net's answers should not depend on these.
  enum class Conditions : uint8_t { kUsual, kOther };

  // `variables` are for kerf's library. `folder` must outlive this.
  static absl::StatusOr<Host> Create(Runtime runtime, const Flags& flags, const Job& job,
                                     const v1::Explanation& explanation, const Trials& trials,
                                     const std::filesystem::path& folder,
                                     std::map<std::string, std::string> variables);

  // Fails only if the runtime cannot be asked.
  absl::StatusOr<Results> Run(const std::filesystem::path& net,
                              Conditions conditions = Conditions::kUsual) const;
  // The seconds for so many more runs, after one of each trial.
  absl::StatusOr<double> Time(const std::filesystem::path& net, int requests, int clients) const;
  // After a run: "onnxruntime-1.24.2".
  std::string runtime() const;

 private:
  std::vector<std::string> command_;
  std::map<std::string, std::string> variables_;
  std::filesystem::path folder_;
  std::string job_;  // Without its net.
};

}  // namespace kerf::cli
