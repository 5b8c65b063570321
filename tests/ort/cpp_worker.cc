// Stock ONNX Runtime from C++: runs a model on two rows of 40 ones, and prints its output. The
// arguments are the op library, unless the model is a linked one, and the model.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <iostream>
#include <span>

// NOLINTNEXTLINE(bugprone-exception-escape): an exception is how it fails.
int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) return 2;
  const Ort::Env env;
  Ort::SessionOptions options;
  if (argc == 3) options.RegisterCustomOpsLibrary(argv[1]);
  Ort::Session session(env, argv[argc - 1], options);
  const std::array<int64_t, 2> dims = {2, 40};
  Ort::Value x =
      Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), dims.data(), dims.size());
  std::fill_n(x.GetTensorMutableData<float>(), 80, 1.0F);
  const char* input = "x";
  const char* output = "y";
  const std::vector<Ort::Value> y = session.Run(Ort::RunOptions(), &input, &x, 1, &output, 1);
  for (const float element :
       std::span(y[0].GetTensorData<float>(), y[0].GetTensorTypeAndShapeInfo().GetElementCount())) {
    std::cout << element << '\n';
  }
}
