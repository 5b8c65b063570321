// plan_and_ask MODEL.onnx ADDRESS
//
// Cuts a model in this process, for an accelerator that has only MatMul, and then asks a kerfd what
// it would do.

#include <fstream>
#include <iostream>
#include <sstream>

#include "client/api/client.h"
#include "core/transform.h"

namespace {

class MatMulOnly final : public kerf::Backend {
 public:
  const std::string& name() const override { return name_; }
  const std::string& version() const override { return version_; }
  const kerf::BackendTraits& traits() const override { return traits_; }
  absl::Status Supports(std::string_view /*model*/) const override { return absl::OkStatus(); }

 private:
  std::string name_ = "npu";
  std::string version_ = "1";
  kerf::BackendTraits traits_ = {.op_types = {"MatMul"}};
};

absl::Status PlanAndAsk(const std::string& model, const std::string& address) {
  const MatMulOnly npu;
  const std::vector<const kerf::Backend*> backends = {&npu};
  const auto planned = kerf::Transform({kerf::ModelFormat::kOnnx, model}, {}, backends);
  if (!planned.ok()) return planned.status();
  std::cout << "partitions on the npu: " << planned->plan.partitions.size() << '\n';

  const auto client = kerf::Client::For(address, kerf::Credentials::FromEnvironment());
  if (!client.ok()) return client.status();
  kerf::v1::TransformRequest request;
  request.set_onnx_model(model);
  request.set_goal(kerf::v1::GOAL_EXPLAIN);
  const auto response = client->Transform(request);
  if (!response.ok()) return response.status();
  std::cout << "partitions in kerfd: " << response->report().partitions_size() << '\n';
  return absl::OkStatus();
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can get here.
int main(int argc, char** argv) {
  std::ostringstream model;
  if (argc != 3 || !(model << std::ifstream(argv[1], std::ios::binary).rdbuf())) {
    std::cerr << "usage: plan_and_ask MODEL.onnx ADDRESS\n";
    return 2;
  }
  const absl::Status status = PlanAndAsk(model.str(), argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
