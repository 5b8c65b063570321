#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/source.h"
#include "core/whole/plan.h"

namespace kerf {

// A serialized NetDef or ONNX model.
struct SerializedNet {
  ModelFormat format;
  std::string_view bytes;
};

struct Transformed {
  Analysis analysis;
  std::string model_id;
  Plan plan;
  // In the format of the source.
  std::string net;
  // Only TransformForService and PlanForService plan this.
  WholeModel whole;
};

// Imports the net and infers its bound shapes. `backends` are asked about ONNX ops that only they
// know.
absl::StatusOr<Analysis> Analyze(const SerializedNet& net, const TransformOptions& options,
                                 std::span<const Backend* const> backends);

// All that Transform would decide, with no ids, payloads or net. It needs no weight's digest.
absl::StatusOr<Transformed> PlanOnly(const SerializedNet& net, const TransformOptions& options,
                                     std::span<const Backend* const> backends);

// The same, and says what is in the way of running the whole net in the service.
absl::StatusOr<Transformed> PlanForService(const SerializedNet& net,
                                           const TransformOptions& options,
                                           std::span<const Backend* const> backends);

// The name that PlanOnly was released under.
inline absl::StatusOr<Transformed> Rehearse(const SerializedNet& net,
                                            const TransformOptions& options,
                                            std::span<const Backend* const> backends) {
  return PlanOnly(net, options, backends);
}

// Puts Onnxifi ops in place of all that `backends` can run. Equal arguments give equal bytes.
//
// Returns INVALID_ARGUMENT for a fault in the net or the options, and INTERNAL if a pass breaks the
// graph. Safe to call concurrently.
absl::StatusOr<Transformed> Transform(const SerializedNet& net, const TransformOptions& options,
                                      std::span<const Backend* const> backends);

// The same, and plans how the service runs the whole net. No obstacle to that is an error.
absl::StatusOr<Transformed> TransformForService(const SerializedNet& net,
                                                const TransformOptions& options,
                                                std::span<const Backend* const> backends);

}  // namespace kerf
