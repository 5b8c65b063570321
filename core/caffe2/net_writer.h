#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/name_pool.h"
#include "core/ir/graph.h"

namespace kerf::caffe2 {

class NetDef;
class OperatorDef;

// Appends ops of kerf's own making to a net, and names their blobs.
class NetWriter {
 public:
  // No new blob gets the name of one in `graph`.
  NetWriter(NetDef& net, const Graph& graph);

  // From now on, scratch blobs are named after `group`, and ops run on the device of `like`.
  void BeginGroup(std::string group, const OperatorDef& like);

  OperatorDef& Append(std::string_view type, const std::vector<std::string>& inputs,
                      const std::vector<std::string>& outputs);

  // A new blob of that name or, if it is taken, of one like it.
  std::string Blob(std::string_view name) { return names_.Take(name); }
  std::string Scratch(std::string_view name);

 private:
  NetDef& net_;
  NamePool names_;
  std::string group_ = "saved";
  const OperatorDef* like_ = nullptr;
};

}  // namespace kerf::caffe2
