#include "core/passes/estimate.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/ir/dialect.h"
#include "core/ir/signature.h"

namespace kerf {
namespace {

// Round figures for a core or two and a kerfd on the same machine: see docs/performance.md.
constexpr double kOperationsPerSecond = 50e9;
constexpr double kWeightBytesPerSecond = 10e9;
constexpr double kTrafficBytesPerSecond = 1e9;
constexpr double kCallSeconds = 200e-6;
constexpr double kLargestOverhead = 0.1;

Span operator*(const Span& a, const Span& b) { return {a.least * b.least, a.most * b.most}; }
Span Exactly(double figure) { return {figure, figure}; }
Span Larger(const Span& a, const Span& b) {
  return {std::max(a.least, b.least), std::max(a.most, b.most)};
}

Span SizeOf(const Dim& dim) {
  Span size = Exactly(static_cast<double>(dim.offset()));
  for (const Dim::Term& term : dim.terms()) {
    Span product = Exactly(static_cast<double>(term.coefficient));
    for (const Symbol& factor : term.factors) {
      if (factor.bound != kUnbounded) product.most *= static_cast<double>(factor.bound);
    }
    size += product;
  }
  return size;
}

Span ElementsOf(const Value& value) {
  if (!value.type) return {};
  Span elements = Exactly(1);
  for (const Dim& dim : value.type->dims) elements = elements * SizeOf(dim);
  return elements;
}

Span BytesOf(const Graph& graph, std::span<const ValueId> values) {
  Span bytes;
  for (const ValueId id : values) {
    const Value& value = graph.value(id);
    if (value.type) bytes += ElementsOf(value) * Exactly(Info(value.type->dtype).bits / 8.0);
  }
  return bytes;
}

int64_t Saturated(double bytes) { return static_cast<int64_t>(std::min(bytes, 0x1p62)); }

struct Seconds {
  static Seconds Of(const Estimate& estimate, double Span::* size) {
    const double work = estimate.work.*size;
    // A small batch waits for its weights, each of which takes part in two operations or more.
    const double streamed =
        std::min(static_cast<double>(estimate.weight_bytes), sizeof(float) * work / 2);
    return {.host = std::max(work / kOperationsPerSecond, streamed / kWeightBytesPerSecond),
            .call = kCallSeconds + (estimate.traffic_bytes.*size / kTrafficBytesPerSecond)};
  }

  bool pay() const { return call <= kLargestOverhead * host; }

  double host;
  double call;
};

}  // namespace

Span& Span::operator+=(const Span& other) {
  return *this = {least + other.least, most + other.most};
}

Span WorkOf(const Graph& graph, const Node& node) {
  if (const Dim products = DialectOf(node).ProductsOf(graph, node); products != 0)
    return Exactly(2) * SizeOf(products);
  Span read;
  Span written;
  // A weight may be a table, of which the op reads little.
  for (const ValueId id : node.reads()) {
    if (graph.value(id).role != Value::Role::kWeight) read += ElementsOf(graph.value(id));
  }
  for (const ValueId id : node.outputs) written += ElementsOf(graph.value(id));
  Span work = Larger(read, written);
  for (const auto& [name, body] : node.bodies) {
    for (const Node& inner : body->nodes()) work += WorkOf(*body, inner);
  }
  return work;
}

int64_t LeastBytes(const Graph& graph, std::span<const ValueId> values) {
  return Saturated(BytesOf(graph, values).least);
}

int64_t MostBytes(const Graph& graph, std::span<const ValueId> values) {
  return Saturated(BytesOf(graph, values).most);
}

Estimate Estimate::Of(const Graph& graph, std::span<const NodeId> nodes, const Lowered& lowered) {
  Estimate estimate{.weight_bytes = WeightBytes(lowered.graph)};
  for (const NodeId id : nodes) estimate.work += WorkOf(graph, graph.node(id));
  estimate.traffic_bytes = BytesOf(graph, lowered.inputs);
  estimate.traffic_bytes += BytesOf(graph, lowered.outputs);
  return estimate;
}

bool Estimate::is_worthwhile() const {
  return Seconds::Of(*this, &Span::least).pay() && Seconds::Of(*this, &Span::most).pay();
}

std::string Estimate::WhyNotWorthwhile() const {
  const bool only_when_small = Seconds::Of(*this, &Span::most).pay();
  const Seconds seconds = Seconds::Of(*this, only_when_small ? &Span::least : &Span::most);
  return absl::StrFormat("a call adds about %.2f ms to %.2f ms of work%s", 1e3 * seconds.call,
                         1e3 * seconds.host, only_when_small ? " at the smallest sizes" : "");
}

}  // namespace kerf
