#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

// Arithmetic on sizes saturates at this value.
inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

inline constexpr std::string_view kBatchSymbol = "batch";
inline constexpr std::string_view kSeqSymbolPrefix = "seq";

// A size that is chosen anew for each run, from 0 to `bound`.
struct Symbol {
  std::string name;
  int64_t bound = kUnbounded;

  auto operator<=>(const Symbol&) const = default;
};

using SymbolBounds = std::map<std::string, int64_t, std::less<>>;

// Caffe2's view of a dimension.
enum class DimKind : uint8_t { kUnknown, kConstant, kBatch, kSeq };

// The exact size of a dimension: a polynomial in symbols, with coefficients of at least 0. It
// grows with each symbol, so its bound is its value at theirs. Equal polynomials compare equal.
class Dim {
 public:
  struct Term {
    std::vector<Symbol> factors;  // Sorted, and never empty.
    int64_t coefficient = 1;

    auto operator<=>(const Term&) const = default;
  };

  Dim(int64_t size = 0) : constant_(size) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(Symbol symbol);

  // A size of which nothing is known. Two of these may differ, though they compare equal.
  static Dim Unknown();

  bool is_unknown() const;
  bool is_constant() const { return terms_ == nullptr; }
  // The size itself, for a constant.
  int64_t bound() const { return is_constant() ? constant_ : BoundOfTerms(); }
  DimKind kind() const;

  // The part without symbols, and the rest.
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const { return is_constant() ? std::span<const Term>() : *terms_; }
  void AddSymbolsTo(SymbolBounds& bounds) const;

  Dim Substitute(const std::function<Dim(const Symbol&)>& replacement) const;

  // "2*batch+1"
  std::string ToString() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  // Nothing if a coefficient would be negative. The offset may be.
  friend std::optional<Dim> Subtract(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  Dim(int64_t constant, std::vector<Term> terms);

  int64_t BoundOfTerms() const;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// The exact quotient, if `divisor` is a constant or a single term that divides every term.
std::optional<Dim> Divide(const Dim& dividend, const Dim& divisor);

Dim Product(std::span<const Dim> dims);

// Reads what Dim::ToString writes. Nothing if it is malformed or has a symbol not in `bounds`.
std::optional<Dim> ParseDim(std::string_view text, const SymbolBounds& bounds);

}  // namespace kerf
