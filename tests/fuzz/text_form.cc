#include "core/ir/text_form.h"

#include "tests/fuzz/fuzzing.h"

void kerf::fuzz::Check(std::string_view bytes) {
  const absl::StatusOr<Graph> graph = ParseGraph(bytes);
  if (!graph.ok()) return;
  const std::string printed = PrintGraph(*graph);
  const absl::StatusOr<Graph> again = ParseGraph(printed);
  Require(again.ok() && PrintGraph(*again) == printed, printed + again.status().ToString());
}
