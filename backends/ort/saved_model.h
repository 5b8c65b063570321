#pragma once

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf::ort {

// Mends what is known to keep a graph that ONNX Runtime has optimized and saved from loading.
void MendSavedGraph(onnx::GraphProto& graph);

// A session gives one tensor another's buffer if their dimensions' names agree, and then fails on
// tensors that share a name and differ. The optimizer needs those names for its fusions, so this is
// for afterwards.
void NameDimensionsApart(onnx::GraphProto& graph);

}  // namespace kerf::ort
