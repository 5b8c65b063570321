#include "tests/unit/testing.h"

#include <cstdlib>

#include "core/caffe2/netdef_io.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"
#include "core/onnx/model.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf {

Graph GraphOf(std::string_view text) {
  Graph graph = Must(ParseGraph(text));
  const std::string printed = PrintGraph(graph);
  EXPECT_EQ(PrintGraph(Must(ParseGraph(printed))), printed);
  EXPECT_EQ(PrintAnonymized(graph), PrintGraph(Anonymized(graph)));
  return graph;
}

std::string NetOf(std::string_view text) {
  return Must(caffe2::ParseNetDef(text, caffe2::Encoding::kText)).SerializeAsString();
}

absl::Status FakeBackend::Supports(std::string_view model) const {
  ++questions_;
  const Graph graph = Must(ReadOnnx(model));
  return accepts_ ? accepts_(graph) : absl::OkStatus();
}

}  // namespace kerf
