#pragma once

struct OrtCustomOpDomain;

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf::ort {

// On some inputs, ONNX Runtime's integer Div and Mod and its TopK raise a signal, which would end
// the whole process. This puts an op before each that fails the run instead.
void AddGuards(onnx::ModelProto& model);

// What a session needs to run those ops.
OrtCustomOpDomain* GuardDomain();

}  // namespace kerf::ort
