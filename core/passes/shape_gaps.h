#pragma once

#include <string>
#include <vector>

namespace kerf {

// What shape inference could not find out.
struct ShapeGaps {
  // By node: why its shape rule gave no answer. Empty if it did.
  std::vector<std::string> of_node;
  // By value: the first cause of its having no type. Empty if it has one.
  std::vector<std::string> of_value;
};

}  // namespace kerf
