#pragma once

struct OrtCustomOpDomain;

namespace kerf::ort {

// What a session of the bundled ONNX Runtime needs to run kerf's own kernels.
OrtCustomOpDomain* KernelDomain();

}  // namespace kerf::ort
