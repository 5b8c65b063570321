#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/ir/graph.h"

namespace kerf {

// Models that differ only in names share an executable, so a backend sees numbers in their place.
// This puts one model's names back into the backend's errors.
class OpNames {
 public:
  // Names the ops of an anonymized graph, those in bodies too, by their numbers.
  static void Number(Graph& graph);

  // `graph` is that graph with its names. An op without one goes by its first output.
  explicit OpNames(const Graph& graph);

  std::string RestoreIn(std::string_view message) const;

 private:
  void Add(const Graph& graph, bool is_main);
  // Of the op that `given` is named after, or of the one that a backend fused it from. Empty if
  // that does not show.
  std::string_view Find(std::string_view given) const;

  std::vector<std::string> names_;
  std::vector<int> producers_;  // By value of the main graph: an index into names_, or -1.
};

}  // namespace kerf
