#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/batch/role.h"
#include "core/ir/tensor.h"

namespace kerf::batch {

// What is known of the symbols in a graph's sizes. Shape inference makes a new one for each size
// that it cannot express, and such a symbol may depend on anything until it is entered here.
class Ledger {
 public:
  // Enters what a value's role says of its sizes.
  void Enter(const Role& role, const Shape& dims);
  // If the size is a symbol that is not known yet, it is the same in all runs.
  void EnterUniform(const Dim& size);

  // The same size, in terms of the rows' counts where it depends on them.
  Dim Resolve(const Dim& size) const;
  // These two take resolved sizes.
  bool IsUniform(const Dim& size) const;
  // For a count times something uniform: an axis of that size that has one row after another.
  std::optional<Rows> AsRows(const Dim& size) const;

 private:
  // Null unless the size is one symbol, which is not known yet.
  const std::string* NewSymbol(const Dim& size) const;

  absl::flat_hash_set<std::string> uniform_;
  // A count stands for itself.
  absl::flat_hash_map<std::string, Dim> by_rows_;
};

// The product of some sizes over that of others, if it is whole in every run.
std::optional<Dim> Quotient(Shape dividends, Shape divisors);

}  // namespace kerf::batch
