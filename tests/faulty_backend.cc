// The ORT backend, with faults that an op of the model brings on:
//
//   when asked        Atan crashes, and Softsign hangs
//   while compiling   Sinh crashes, Cosh hangs, Asinh exhausts memory, and Tan waits for as long as
//                     the file $KERF_FAULT_HOLD exists
//   while running     Acosh crashes, Atanh hangs, and Sin makes the last element of each output
//                     wrong. Asin crashes on another thread, if its first element is negative,
//                     and Acos then waits as Tan does

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "backends/ort/session.h"
#include "client/api/credentials.h"

namespace kerf::provider {
namespace {

// Looks for a node's op_type field, which an artifact's model has too.
bool Has(std::string_view model, std::string_view op) {
  const std::string field = std::string{'\x22', static_cast<char>(op.size())}.append(op);
  return model.find(field) != std::string_view::npos;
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
  FaultyRunnable(std::unique_ptr<Runnable> inner, std::string_view model)
      : inner_(std::move(inner)),
        crashes_(Has(model, "Acosh")),
        crashes_on_data_(Has(model, "Asin")),
        waits_on_data_(Has(model, "Acos")),
        hangs_(Has(model, "Atanh")),
        errs_(Has(model, "Sin")) {}

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const OutputSink& sink) override {
    if (crashes_) std::raise(SIGSEGV);
    if (crashes_on_data_ && *reinterpret_cast<const float*>(inputs[0].bytes.data()) < 0)
      std::thread([] { std::raise(SIGSEGV); }).join();
    while (waits_on_data_ && *reinterpret_cast<const float*>(inputs[0].bytes.data()) < 0 &&
           std::filesystem::exists(EnvironmentVariable("KERF_FAULT_HOLD")))
      Pause();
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
  bool crashes_on_data_;
  bool waits_on_data_;
  bool hangs_;
  bool errs_;
};

void SaveArtifact(std::string_view model, std::span<const TensorView> weights, const char* folder) {
  ort::SaveArtifact(Compile(model, weights), folder);
}

std::unique_ptr<Runnable> LoadArtifact(const char* folder, std::span<const char* const> files) {
  std::ostringstream model;
  model << std::ifstream(std::filesystem::path(folder) / files[0]).rdbuf();
  return std::make_unique<FaultyRunnable>(ort::LoadArtifact(folder, files), model.str());
}

}  // namespace

Identity Identify() { return {"faulty", "1" + EnvironmentVariable("KERF_FAULT_VERSION"), "CPU"}; }

void CheckCompatibility(std::string_view model) {
  if (Has(model, "Atan")) std::raise(SIGSEGV);
  if (Has(model, "Softsign")) Hang();
  ort::CheckKernels(model);
}

const Compiler* GetCompiler() {
  static constexpr Compiler kCompiler{ort::OutputTypes, SaveArtifact, LoadArtifact};
  return &kCompiler;
}

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  return std::make_unique<FaultyRunnable>(ort::OpenSession(Compile(model, weights)), model);
}

}  // namespace kerf::provider
