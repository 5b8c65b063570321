#pragma once

#include <compare>
#include <map>

#include "core/ir/graph.h"

namespace kerf::fuse {

// An integer of a loop over bags that only a run decides.
struct Unknown {
  enum class Kind : uint8_t {
    kBag,       // The outer loop's turn.
    kPosition,  // That of a loop over one bag's indices.
    kCount,     // The number of elements in `of`.
    kOffset,    // of[bag + shift]
    kIndex,     // of[position]
    kKept,      // How many of the bag's indices are no padding.
  };

  Kind kind;
  ValueId of = kNoValue;
  int64_t shift = 0;

  auto operator<=>(const Unknown&) const = default;
};

// A constant plus multiples of unknowns. Equal formulas compare equal. Its numbers stay far from
// overflowing, or it throws NotKnown.
class Formula {
 public:
  // NOLINTBEGIN(google-explicit-constructor): formulas are written with both.
  Formula(int64_t constant = 0);
  Formula(const Unknown& unknown) : factors_{{unknown, 1}} {}
  // NOLINTEND(google-explicit-constructor)

  int64_t constant() const { return constant_; }
  bool is_constant() const { return factors_.empty(); }
  // The first of that kind in it, or null.
  const Unknown* Find(Unknown::Kind kind) const;

  Formula operator+(const Formula& other) const { return Plus(other, 1); }
  Formula operator-(const Formula& other) const { return Plus(other, -1); }
  Formula operator-() const { return Formula() - *this; }
  bool operator==(const Formula&) const = default;

 private:
  Formula Plus(const Formula& other, int64_t sign) const;

  int64_t constant_ = 0;
  std::map<Unknown, int64_t> factors_;
};

}  // namespace kerf::fuse
