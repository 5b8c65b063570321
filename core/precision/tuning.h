#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/options.h"
#include "core/passes/plan.h"

namespace kerf {

// The metadata entry, or a NetDef's argument, with which a net says what a recipe made of it.
inline constexpr std::string_view kTunedKey = "kerf.tuned";

// Between names and precisions: "float32" for none, else such as "int8" or "block8+rows8".
absl::StatusOr<std::vector<Precision>> ParsePrecisions(std::string_view text);
std::string FormatPrecisions(std::span<const Precision> precisions);

// Those that the graph's weights have, each once.
std::vector<Precision> LowerPrecisionsIn(const Graph& graph);

// "ort int8; openvino float32"
std::string DescribeTunings(std::span<const Tuning> tunings);

// Stands for the ops that a partition has, whatever their bounds.
std::string CutId(const Graph& source, const Partition& partition);

// Gives each partition the backend of its tuning, and its weights their precisions.
// FAILED_PRECONDITION says what the backends lack, and UNIMPLEMENTED why one refuses its partition.
absl::Status ApplyTunings(const Graph& source, std::span<const Tuning> tunings,
                          std::span<const Backend* const> backends, const Oracle& oracle,
                          Plan& plan);

}  // namespace kerf
