#pragma once

#include <string_view>

#include "core/payload.h"
#include "core/transform.h"
#include "tests/fuzz/entry_point.h"

namespace kerf::fuzz {

// Takes every op, so that all the passes see all that they can.
class AnyBackend final : public Backend {
 public:
  explicit AnyBackend(bool fixed_shapes) : traits_{.fixed_shapes = fixed_shapes} {}

  const std::string& name() const override { return name_; }
  const std::string& version() const override { return name_; }
  const BackendTraits& traits() const override { return traits_; }
  absl::Status Supports(std::string_view /*model*/) const override { return absl::OkStatus(); }

 private:
  std::string name_ = "any";
  BackendTraits traits_;
};

// A bad net may be refused, but no net may break a pass, or give a payload that does not load.
inline void CheckTransform(const SerializedNet& net, TransformOptions options) {
  options.limits.ops = 10'000;
  options.limits.net_bytes = 1 << 20;
  const AnyBackend backend(/*fixed_shapes=*/net.bytes.size() % 4 == 0);
  const absl::StatusOr<Transformed> result = Transform(net, options, {{&backend}});
  Require(!absl::IsInternal(result.status()), result.status().message());
  if (!result.ok()) return;
  for (const Partition& partition : result->plan.partitions) {
    const absl::Status loaded = Payload::Parse(partition.payload).status();
    Require(loaded.ok(), loaded.message());
  }
}

}  // namespace kerf::fuzz
