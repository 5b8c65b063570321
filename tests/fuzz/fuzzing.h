#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "core/payload.h"
#include "core/transform.h"

namespace kerf::fuzz {

inline void Require(bool holds, std::string_view message) {
  if (holds) return;
  std::cerr << message << '\n';
  std::abort();
}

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

// Each target defines this.
void Check(std::string_view bytes);

}  // namespace kerf::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is one file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kerf::fuzz::Check({reinterpret_cast<const char*>(data), size});
  return 0;
}
