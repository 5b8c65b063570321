#include "core/passes/oracle.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"
#include "core/onnx/model.h"

namespace kerf {

absl::Status Oracle::Ask(int backend, const Graph& graph) {
  const Graph anonymous = Anonymized(graph);
  const auto [entry, is_new] = answers_.try_emplace({backend, PrintGraph(anonymous)});
  if (is_new) {
    entry->second = Within("backend " + Quote(backends_[backend]->name()),
                           backends_[backend]->Supports(WriteOnnx(anonymous)));
  }
  return entry->second;
}

}  // namespace kerf
