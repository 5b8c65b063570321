// OpenVINO's CPU plugin as an ONNXIFI library, for the ONNX models that kerfd writes.
//
// An artifact is that model in file 0, and then a file for each of its weights. OpenVINO's own
// saved form has all weights in one file, which no two graphs could share.

#include "backends/provider/provider.h"

#include <deque>

#include "absl/strings/str_cat.h"
#include "backends/openvino/compile.h"
#include "backends/openvino/executable.h"
#include "backends/openvino/support.h"
#include "backends/ort/saved_data.h"
#include "backends/ort/session.h"
#include "base/files.h"
#include "core/onnx/model.h"

namespace kerf::provider {
namespace {

namespace fs = std::filesystem;

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  if (!result.ok())
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL, std::string(result.status().message()));
  return *std::move(result);
}

// A payload need not have come from this server's own plan.
void CheckOffered(std::string_view model) {
  const std::string why = openvino::WhyNotOffered(OrThrow(ReadOnnx(model)));
  if (!why.empty()) throw Failure(ONNXIFI_STATUS_UNSUPPORTED_OPERATOR, why);
}

void SaveArtifact(std::string_view model, std::span<const TensorView> weights, const char* folder) {
  CheckOffered(model);
  ort::WriteBytes(model, fs::path(folder) / "0");
  for (size_t i = 0; i < weights.size(); ++i)
    ort::WriteBytes(weights[i].bytes, fs::path(folder) / std::to_string(i + 1));
}

std::unique_ptr<Runnable> LoadArtifact(const char* folder, std::span<const char* const> files) {
  if (files.empty()) throw Failure(ONNXIFI_STATUS_INVALID_MODEL, "the artifact has no files");
  const auto mapped = std::make_shared<std::vector<std::unique_ptr<MappedFile>>>();
  std::vector<std::string_view> weights;
  for (const char* file : files.subspan(1))
    weights.push_back(
        mapped->emplace_back(OrThrow(MappedFile::Open(fs::path(folder) / file)))->bytes());
  return openvino::MakeExecutable(OrThrow(ReadFile(fs::path(folder) / files[0])), weights, mapped);
}

}  // namespace

Identity Identify() {
  return {"openvino", "openvino-" + openvino::Version(), "CPU", 1,
          openvino::HasBFloat16()
              ? absl::StrCat(kPrecisionExtensionPrefix, Info(Precision::kBFloat16).name)
              : ""};
}

void CheckCompatibility(std::string_view model) {
  CheckOffered(model);
  ort::CheckKernels(model);  // For the runs that fall back on it.
  openvino::CheckConverts(model);
}

const Compiler* GetCompiler() {
  static constexpr Compiler kCompiler{ort::OutputTypes, SaveArtifact, LoadArtifact};
  return &kCompiler;
}

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  CheckOffered(model);
  const auto copies = std::make_shared<std::deque<std::string>>();
  std::vector<std::string_view> elements;
  for (const TensorView& weight : weights)
    elements.emplace_back(copies->emplace_back(weight.bytes));
  return openvino::MakeExecutable(std::string(model), elements, copies);
}

}  // namespace kerf::provider
