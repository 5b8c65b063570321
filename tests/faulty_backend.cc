// The ORT backend, with faults that an op of the model brings on:
//
//   when asked        Atan crashes
//   while compiling   Sinh crashes, Cosh hangs, Asinh exhausts memory, and Tan waits for as long as
//                     the file $KERF_FAULT_HOLD exists
//   while running     Acosh crashes, Atanh hangs, and Sin makes the last element of each output
//   wrong

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <thread>

#include "backends/ort/session.h"
#include "client/api/credentials.h"
#include "core/model.h"

namespace kerf::provider {
namespace {

bool Has(std::string_view model, std::string_view op) {
  const absl::StatusOr<Graph> graph = ReadModel(model);
  return graph.ok() && std::ranges::count(graph->nodes(), op, &Node::op) > 0;
}

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

void Hang() {
  for (int i = 0; i < 60'000; ++i) Pause();
}

ort::Model Compile(std::string_view model, std::span<const TensorView> weights) {
  if (Has(model, "Sinh")) std::raise(SIGSEGV);
  if (Has(model, "Cosh")) Hang();
  std::vector<std::string> hoard;
  while (Has(model, "Asinh") && hoard.size() < 64) hoard.emplace_back(size_t{64} << 20, 'x');
  while (Has(model, "Tan") && std::filesystem::exists(EnvironmentVariable("KERF_FAULT_HOLD")))
    Pause();
  return {std::string(model), {weights.begin(), weights.end()}};
}

class FaultyRunnable final : public Runnable {
 public:
  explicit FaultyRunnable(const ort::Model& model)
      : inner_(ort::OpenSession(model)),
        crashes_(Has(model.bytes, "Acosh")),
        hangs_(Has(model.bytes, "Atanh")),
        errs_(Has(model.bytes, "Sin")) {}

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const OutputSink& sink) override {
    if (crashes_) std::raise(SIGSEGV);
    if (hangs_) Hang();
    inner_->Run(inputs, control, [&](TensorView output) {
      std::string bytes(output.bytes);
      if (errs_ && !bytes.empty()) bytes.back() ^= 1;
      output.bytes = bytes;
      sink(output);
    });
  }

 private:
  std::unique_ptr<Runnable> inner_;
  bool crashes_;
  bool hangs_;
  bool errs_;
};

void SaveArtifact(std::string_view model, std::span<const TensorView> weights, const char* folder) {
  ort::SaveArtifact(Compile(model, weights), folder);
}

}  // namespace

Identity Identify() { return {"faulty", "1" + EnvironmentVariable("KERF_FAULT_VERSION"), "CPU"}; }

void CheckCompatibility(std::string_view model) {
  if (Has(model, "Atan")) std::raise(SIGSEGV);
  ort::CheckKernels(model);
}

const Compiler* GetCompiler() {
  static constexpr Compiler kCompiler{ort::OutputTypes, SaveArtifact, ort::LoadArtifact};
  return &kCompiler;
}

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  return std::make_unique<FaultyRunnable>(Compile(model, weights));
}

}  // namespace kerf::provider
