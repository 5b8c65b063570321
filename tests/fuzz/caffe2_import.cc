#include "core/caffe2/import.h"
#include "core/caffe2/netdef_io.h"
#include "kerf/caffe2/netdef.pb.h"
#include "tests/fuzz/fuzzing.h"

// A blob that the net only reads gets its shape from its name: "x 4 8" is float32[4,8], and a name
// that starts with "i" holds integers.
void kerf::fuzz::Check(std::string_view bytes) {
  const absl::StatusOr<caffe2::NetDef> net = ParseNetDef(bytes, caffe2::Encoding::kBinary);
  if (!net.ok()) return;
  const absl::StatusOr<Graph> graph = ImportNet(*net, {});
  if (!graph.ok()) return;
  TransformOptions options{.spec = {.max_batch_size = 4, .max_seq_size = 9},
                           .offload_lookups = true};
  for (const ValueId id : graph->inputs()) {
    const std::string& name = graph->value(id).name;
    Hint& hint = options.spec.inputs.emplace_back(
        name, name.starts_with('i') ? DType::kInt32 : DType::kFloat32);
    for (size_t at = name.find(' '); at != std::string::npos; at = name.find(' ', at + 1)) {
      hint.dims.push_back(std::strtoll(&name[at], nullptr, 10));
    }
  }
  CheckTransform({ModelFormat::kNetDef, bytes}, options);
}
