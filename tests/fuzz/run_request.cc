#include <future>

#include "base/reason.h"
#include "inference/inference.pb.h"
#include "server/common/log.h"
#include "server/rpc/calls.h"
#include "tests/fuzz/fuzzing.h"

namespace kerf::fuzz {
namespace {

// $KERF_FUZZ_STORE is a store with the models that the seeds ask for.
Service& OpenService() {
  static Service* const kService = [] {
    SilenceLog();
    const char* store = std::getenv("KERF_FUZZ_STORE");  // NOLINT(concurrency-mt-unsafe)
    Require(store != nullptr, "set KERF_FUZZ_STORE");
    absl::StatusOr<std::unique_ptr<Service>> service =
        Service::Open({.store = store, .config = std::filesystem::path(store) / "../config.json"});
    Require(service.ok(), service.status().message());
    return service->release();
  }();
  return *kService;
}

}  // namespace

// A request goes all the way into ONNX Runtime.
void Check(std::string_view bytes) {
  inference::ModelInferRequest request;
  if (!request.ParseFromString(bytes)) return;
  Service& service = OpenService();
  inference::ModelInferResponse response;
  const auto answer = std::make_shared<std::promise<absl::Status>>();
  calls::ModelInfer({service, service.TenantNamed(""), Rights::kRun}, request, response,
                    [answer](absl::Status status) { answer->set_value(std::move(status)); });
  const absl::Status status = answer->get_future().get();
  Require(reason::Of(status) != reason::kRunnerCrashed, status.message());
  Require(!status.ok() || response.outputs_size() == response.raw_output_contents_size(),
          "an output has no contents");
}

}  // namespace kerf::fuzz
