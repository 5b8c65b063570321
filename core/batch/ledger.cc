#include "core/batch/ledger.h"

#include <algorithm>

namespace kerf::batch {

const std::string* Ledger::NewSymbol(const Dim& size) const {
  if (size.terms().size() != 1 || size.offset() != 0) return nullptr;
  const Dim::Term& term = size.terms()[0];
  if (term.coefficient != 1 || term.factors.size() != 1 || size.is_unknown()) return nullptr;
  const std::string& name = term.factors[0].name;
  return uniform_.contains(name) || by_rows_.contains(name) ? nullptr : &name;
}

void Ledger::EnterUniform(const Dim& size) {
  if (const std::string* name = NewSymbol(size)) uniform_.insert(*name);
}

void Ledger::Enter(const Role& role, const Shape& dims) {
  if (!role.is_uniform() && !role.has_rows()) return;
  if (role.has_rows()) {
    if (const std::string* name = NewSymbol(role.rows.count)) by_rows_[*name] = role.rows.count;
  }
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (!role.has_rows() || axis != role.rows.axis) {
      EnterUniform(dims[axis]);
    } else if (const std::string* name = NewSymbol(dims[axis])) {
      by_rows_[*name] = role.rows.size();
    }
  }
}

Dim Ledger::Resolve(const Dim& size) const {
  if (size.is_constant()) return size;
  return size.Substitute([this](const Symbol& symbol) {
    const auto found = by_rows_.find(symbol.name);
    return found == by_rows_.end() ? Dim(symbol) : found->second;
  });
}

bool Ledger::IsUniform(const Dim& size) const {
  return std::ranges::all_of(size.terms(), [this](const Dim::Term& term) {
    return std::ranges::all_of(
        term.factors, [this](const Symbol& symbol) { return uniform_.contains(symbol.name); });
  });
}

std::optional<Rows> Ledger::AsRows(const Dim& size) const {
  if (size.is_constant()) return std::nullopt;
  for (const Symbol& symbol : size.terms()[0].factors) {
    if (!by_rows_.contains(symbol.name)) continue;
    const std::optional<Dim> each = Divide(size, Dim(symbol));
    if (each && IsUniform(*each)) return Rows{.count = Dim(symbol), .inner = *each};
  }
  return std::nullopt;
}

std::optional<Dim> Quotient(Shape dividends, Shape divisors) {
  // Divide takes no sum for a divisor, so equal sizes cancel first.
  for (Dim& divisor : divisors) {
    if (divisor == 0) return std::nullopt;
    const auto equal = std::ranges::find(dividends, divisor);
    if (equal != dividends.end()) *equal = divisor = 1;
  }
  const Dim dividend = Product(dividends);
  const Dim divisor = Product(divisors);
  return dividend == divisor ? 1 : Divide(dividend, divisor);
}

}  // namespace kerf::batch
