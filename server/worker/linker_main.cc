// kerf-linker: the process in which kerfd and `kerf link` compile a whole model into a linked one.

#include "backends/ort/link/link.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/worker/serve_parent.h"

namespace kerf {
namespace {

class LinkRequests final : public ParentRequests {
 public:
  absl::Status Answer(const worker::v1::Request& request,
                      worker::v1::Response& /*response*/) override {
    const worker::v1::Request::Link& call = request.link();
    return ort::Link(
        {call.model(), call.weights(), {call.portable(), call.kernels()}, call.folder()});
  }

  absl::Status Run(const worker::v1::RunRequest& /*request*/,
                   std::span<const TensorView> /*inputs*/, const RunControl& /*control*/,
                   Lane& /*lane*/, worker::v1::RunResponse& /*response*/) override {
    return absl::UnimplementedError("a linker runs nothing");
  }

  void Release(uint64_t /*executable*/) override {}
};

}  // namespace
}  // namespace kerf

// The argument is the most memory, or 0.
// NOLINTNEXTLINE(bugprone-exception-escape): the parent reports an abort.
int main(int argc, char** argv) {
  if (argc != 2) return 2;
  kerf::ConfineChild(std::stoull(argv[1]));
  kerf::LinkRequests requests;
  kerf::ServeParent(requests);
}
