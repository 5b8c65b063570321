#pragma once

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf::ort {

// A session gives one tensor another's buffer if their dimensions' names agree, and fails a run in
// which they differ. A source whose inputs share a name wrongly may escape that by the order of its
// nodes, which saving changes. So each input that repeats a name is read through an Identity that
// declares others. A session infers its shapes from those, and then drops the Identity.
void KeepSharedNamesApart(onnx::GraphProto& graph);

}  // namespace kerf::ort
