#include "core/ir/dim.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kerf {
namespace {

// Products of sums can have exponentially many terms. Past these limits a size has no bound, which
// keeps its op on the host.
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxDegree = 32;

constexpr std::string_view kUnknownSymbol = "unknown";

size_t Degree(const Dim& dim) {
  size_t degree = 0;
  for (const Dim::Term& term : dim.terms()) degree = std::max(degree, term.factors.size());
  return degree;
}

int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kUnbounded : sum;
}

int64_t SaturatingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kUnbounded : product;
}

}  // namespace

Dim::Dim(Symbol symbol) : Dim(0, {Term{.factors = {std::move(symbol)}}}) {}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.coefficient == 0) continue;
    if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = SaturatingAdd(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Dim Dim::Unknown() { return Dim(Symbol{std::string(kUnknownSymbol), kUnbounded}); }

bool Dim::is_unknown() const {
  return std::ranges::any_of(terms(), [](const Term& term) {
    return std::ranges::count(term.factors, kUnknownSymbol, &Symbol::name) > 0;
  });
}

void Dim::AddSymbolsTo(SymbolBounds& bounds) const {
  for (const Term& term : terms()) {
    for (const Symbol& symbol : term.factors) bounds.try_emplace(symbol.name, symbol.bound);
  }
}

int64_t Dim::BoundOfTerms() const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const Symbol& factor : term.factors) product = SaturatingMultiply(product, factor.bound);
    if (product == kUnbounded) return kUnbounded;
    sum = SaturatingAdd(sum, product);
  }
  return sum;
}

DimKind Dim::kind() const {
  DimKind kind = DimKind::kConstant;
  for (const Term& term : terms()) {
    for (const Symbol& factor : term.factors) {
      if (factor.name.starts_with(kSeqSymbolPrefix)) {
        kind = DimKind::kSeq;
      } else if (factor.name != kBatchSymbol) {
        return DimKind::kUnknown;
      } else if (kind == DimKind::kConstant) {
        kind = DimKind::kBatch;
      }
    }
  }
  return kind;
}

Dim Dim::Substitute(const std::function<Dim(const Symbol&)>& replacement) const {
  Dim sum = constant_;
  for (const Term& term : terms()) {
    Dim product = term.coefficient;
    for (const Symbol& factor : term.factors) product = product * replacement(factor);
    sum = sum + product;
  }
  return sum;
}

std::string Dim::ToString() const {
  std::string text;
  for (const Term& term : terms()) {
    if (term.coefficient != 1) absl::StrAppend(&text, term.coefficient, "*");
    for (const Symbol& factor : term.factors) absl::StrAppend(&text, factor.name, "*");
    text.back() = '+';
  }
  if (constant_ != 0 || text.empty()) return absl::StrCat(text, constant_);
  text.pop_back();
  return text;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = SaturatingAdd(a.constant_, b.constant_);
    return sum;
  }
  if (a.terms().size() + b.terms().size() > kMaxTerms) return Dim::Unknown();
  std::vector<Dim::Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {SaturatingAdd(a.constant_, b.constant_), std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return SaturatingMultiply(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.terms().size() * b.terms().size() > kMaxTerms || Degree(a) + Degree(b) > kMaxDegree)
    return Dim::Unknown();
  std::vector<Dim::Term> terms;
  for (const Dim::Term& x : a.terms()) {
    terms.push_back({x.factors, SaturatingMultiply(x.coefficient, b.constant_)});
    for (const Dim::Term& y : b.terms()) {
      terms.push_back({{}, SaturatingMultiply(x.coefficient, y.coefficient)});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(terms.back().factors));
    }
  }
  for (const Dim::Term& y : b.terms()) {
    terms.push_back({y.factors, SaturatingMultiply(y.coefficient, a.constant_)});
  }
  return {SaturatingMultiply(a.constant_, b.constant_), std::move(terms)};
}

std::optional<Dim> Subtract(const Dim& a, const Dim& b) {
  int64_t offset = 0;
  if (__builtin_sub_overflow(a.constant_, b.constant_, &offset)) return std::nullopt;
  std::vector<Dim::Term> terms(a.terms().begin(), a.terms().end());
  for (const Dim::Term& term : b.terms()) {
    const auto like = std::ranges::find(terms, term.factors, &Dim::Term::factors);
    if (like == terms.end() || like->coefficient < term.coefficient) return std::nullopt;
    like->coefficient -= term.coefficient;
  }
  return Dim(offset, std::move(terms));
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ &&
         (a.terms_ == b.terms_ || std::ranges::equal(a.terms(), b.terms()));
}

std::optional<Dim> Divide(const Dim& dividend, const Dim& divisor) {
  if (divisor.bound() <= 0) return std::nullopt;
  if (dividend == divisor) return 1;
  if (divisor.terms().size() + (divisor.offset() != 0 ? 1 : 0) != 1) return std::nullopt;
  const Dim::Term by = divisor.is_constant() ? Dim::Term{{}, divisor.offset()} : divisor.terms()[0];
  std::vector<Dim::Term> terms(dividend.terms().begin(), dividend.terms().end());
  if (dividend.offset() != 0) terms.push_back({{}, dividend.offset()});
  Dim quotient;
  for (const Dim::Term& term : terms) {
    if (term.coefficient % by.coefficient != 0 ||
        !std::ranges::includes(term.factors, by.factors)) {
      return std::nullopt;
    }
    std::vector<Symbol> factors;
    std::ranges::set_difference(term.factors, by.factors, std::back_inserter(factors));
    Dim product = term.coefficient / by.coefficient;
    for (const Symbol& factor : factors) product = product * Dim(factor);
    quotient = quotient + product;
  }
  return quotient;
}

Dim Product(std::span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

std::optional<Dim> ParseDim(std::string_view text, const SymbolBounds& bounds) {
  Dim sum;
  for (const std::string_view term : absl::StrSplit(text, '+')) {
    Dim product = 1;
    for (const std::string_view factor : absl::StrSplit(term, '*')) {
      int64_t number = 0;
      if (absl::SimpleAtoi(factor, &number) && number >= 0) {
        product = product * number;
      } else if (const auto symbol = bounds.find(factor); symbol != bounds.end()) {
        product = product * Dim(Symbol{symbol->first, symbol->second});
      } else {
        return std::nullopt;
      }
    }
    sum = sum + product;
  }
  return sum;
}

}  // namespace kerf
