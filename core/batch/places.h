#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "core/batch/step.h"

namespace kerf::batch {

// Follows the rows' positions, which are mixed values, as far as a Gather that reads each row at
// its own. Exporters write `mask[arange(batch), arange(length)]` that way.
class PlaceTracker {
 public:
  // Whether Follow may have anything to do.
  bool Concerns(const Node& node) const;
  // Notes what the op makes of positions. Returns its output's rows if that is free of them again.
  std::optional<Rows> Follow(const onnx_ops::Op& op, std::vector<const Role*> roles,
                             const Ledger& ledger);

 private:
  // Each element is its row's number times `stride`, plus a number below `span` that is the same in
  // a run apart. The stride of a uniform value is 0.
  struct Places {
    // What its role would be without the rows' numbers.
    Role role;
    Dim stride;
    Dim span;
    // If so, that holds only for the first entry along its last axis, and the others have rows.
    bool is_tuples = false;
  };

  // These throw as rules do.
  const Places& At(const Step& op, size_t input) const;
  Places OfResult(const Step& op) const;
  Places OfArithmetic(const Step& op) const;
  Rows OfGathered(const Step& op) const;

  absl::flat_hash_map<ValueId, Places> places_;
};

}  // namespace kerf::batch
