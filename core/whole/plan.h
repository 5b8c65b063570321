#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/source.h"
#include "core/whole/interface.h"

namespace kerf {

// How the service runs all of a net, for callers that have no runtime of their own.
struct WholeModel {
  ModelInterface interface;
  // One graph for all of it. Nothing if the plan's only partition is that already.
  std::optional<Partition> own;
  // If not empty, why the service cannot run it. It names the ops that are in the way.
  std::string obstacle;
};

// The bundled backend stands in for the host, so it also gets the ops that are
// blocked. Takes about as long as making the plan did, unless one partition is the whole.
WholeModel PlanWhole(absl::StatusOr<ModelInterface> interface, Source& source, Analysis& analysis,
                     const Plan& plan, const TransformOptions& options,
                     std::span<const Backend* const> backends);

// Gives its own graph a payload. A weight without a digest is an obstacle.
void LabelWhole(const Analysis& analysis, const std::string& model_id,
                std::span<const Backend* const> backends, WholeModel& whole);

}  // namespace kerf
