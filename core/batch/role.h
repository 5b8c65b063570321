#pragma once

#include <memory>
#include <string>

#include "core/ir/dim.h"

// The proof that a graph computes each row by itself. It compares a *joined* run, whose inputs are
// those of several requests one after another, with the runs of those requests apart.
namespace kerf::batch {

// Where a tensor has the rows. Its `axis` merges three: `outer`, then one entry for each row, and
// then `inner`. All else about its shape is the same however many rows there are.
struct Rows {
  Dim size() const { return outer * count * inner; }
  Rows At(int64_t other_axis) const { return {other_axis, count, outer, inner}; }

  int64_t axis = 0;
  // The symbol for their number: the batch, or the length of a list.
  Dim count;
  Dim outer = 1;
  Dim inner = 1;

  bool operator==(const Rows&) const = default;
};

// Why a value cannot be cut into the results of runs apart. Rules throw it, without the op.
struct Hazard {
  std::string reason;
  std::string op;
};

// What a value of a joined run is to those of the runs apart.
struct Role {
  enum class Kind : uint8_t {
    kUniform,  // The same in all of them.
    kRows,     // Theirs, one after another.
    kSizes,    // A few numbers that follow from shapes, some of which count rows.
    kMixed,    // Anything else.
  };

  static Role Of(Rows rows) { return {Kind::kRows, std::move(rows)}; }
  static Role Of(Hazard hazard) {
    return {.kind = Kind::kMixed, .hazard = std::make_shared<const Hazard>(std::move(hazard))};
  }

  bool is_uniform() const { return kind == Kind::kUniform; }
  bool has_rows() const { return kind == Kind::kRows; }
  bool is_mixed() const { return kind == Kind::kMixed; }

  Kind kind = Kind::kUniform;
  Rows rows;
  std::shared_ptr<const Hazard> hazard;
};

}  // namespace kerf::batch
