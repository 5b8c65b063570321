#pragma once

namespace onnx {
class GraphProto;
class ModelProto;
}  // namespace onnx

// ONNX Runtime's optimizer lays convolutions out in blocks of as many channels as the CPU's vectors
// hold. On a CPU with another block size, such a graph runs without an error and is wrong.
namespace kerf::ort {

bool DependsOnCpu(const onnx::ModelProto& model);

// If the graph has such ops, adds some that keep it from opening where the block size is not this
// CPU's. Where it is, a session folds them away.
void AddCpuGuard(onnx::GraphProto& graph);

// If a recipe has given the model int8 weights, adds ops that fail where their sums would saturate.
// Where they do not, a session folds them away.
void AddSaturationGuard(onnx::ModelProto& model);

}  // namespace kerf::ort
