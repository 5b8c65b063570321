// kerf-ort-host JOB.json: runs a model in ONNX Runtime for `kerf verify` and `kerf tune`. See
// cli/verify/host.h.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/stopwatch.h"

namespace kerf {
namespace {

using Json = nlohmann::json;

void Write(const std::string& path, std::string_view bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush))
    throw std::runtime_error("cannot write " + path);
}

std::vector<const char*> Pointers(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

Ort::Value ReadTensor(const Json& entry) {
  const std::vector<int64_t> dims = entry.at("dims");
  if (entry.contains("strings")) {
    Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), dims.data(),
                                                dims.size(), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    const std::vector<std::string> strings = entry.at("strings");
    value.FillStringTensor(Pointers(strings).data(), strings.size());
    return value;
  }
  const DType dtype = DTypeNamed(entry.at("dtype").get<std::string>()).value_or(DType::kUInt8);
  Ort::Value value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), dims.data(), dims.size(),
                               static_cast<ONNXTensorElementDataType>(dtype));
  const std::string file = entry.at("file");
  if (!std::ifstream(file, std::ios::binary)
           .read(static_cast<char*>(value.GetTensorMutableRawData()),
                 static_cast<std::streamsize>(value.GetTensorSizeInBytes()))) {
    throw std::runtime_error("cannot read " + file);
  }
  return value;
}

// Adds the value's tensors to `list`. A map is its keys and its values.
void WriteValue(const Ort::Value& value, const std::string& name, const std::string& stem,
                Json& list) {
  if (value == nullptr || !value.HasValue()) return;
  if (!value.IsTensor()) {
    for (int i = 0; std::cmp_less(i, value.GetCount()); ++i) {
      WriteValue(value.GetValue(i, Ort::AllocatorWithDefaultOptions()),
                 name + "[" + std::to_string(i) + "]", stem, list);
    }
    return;
  }
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const std::string file = stem + "-" + std::to_string(list.size());
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    std::string joined;
    for (size_t i = 0; i < info.GetElementCount(); ++i)
      joined += value.GetStringTensorElement(i) + '\0';
    Write(file, joined);
  } else {
    Write(file, {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()});
  }
  const std::optional<DType> dtype = DTypeFromOnnx(info.GetElementType());
  list.push_back({{"name", name},
                  {"dtype", dtype ? Info(*dtype).name : ""},
                  {"dims", info.GetShape()},
                  {"file", file}});
}

struct Request {
  explicit Request(const Json& entries) {
    for (const Json& entry : entries) {
      names.push_back(entry.at("name"));
      inputs.push_back(ReadTensor(entry));
    }
  }

  std::vector<Ort::Value> RunIn(Ort::Session& session,
                                const std::vector<std::string>& outputs) const {
    return session.Run(Ort::RunOptions(), Pointers(names).data(), inputs.data(), inputs.size(),
                       Pointers(outputs).data(), outputs.size());
  }

  std::vector<std::string> names;
  std::vector<Ort::Value> inputs;
};

void Time(const Json& load, const Json& runs, Ort::Session& session) {
  const std::vector<std::string> output_names = session.GetOutputNames();
  std::vector<Request> requests;
  for (const Json& run : runs) requests.emplace_back(run.at("inputs"));
  const size_t count = load.at("requests");
  std::atomic<size_t> next = 0;
  const Stopwatch watch;
  std::vector<std::future<void>> clients(load.at("clients").get<size_t>());
  for (std::future<void>& client : clients) {
    client = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < count; i = next++)
        requests[i % requests.size()].RunIn(session, output_names);
    });
  }
  for (std::future<void>& client : clients) client.get();
  Write(load.at("file"), Json(watch.seconds()).dump());
}

void Work(const Json& job) {
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  Ort::SessionOptions options;
  Write(job.at("runtime"), "onnxruntime-" + Ort::GetVersionString());
  const bool vary = job.at("vary");
  options.SetIntraOpNumThreads(vary ? 2 : 1);  // Idle threads would spin while kerfd works.
  if (vary) options.DisableCpuMemArena();
  if (job.contains("library"))
    options.RegisterCustomOpsLibrary(job.at("library").get<std::string>().c_str());
  Ort::Session session(environment, job.at("net").get<std::string>().c_str(), options);
  const std::vector<std::string> output_names = session.GetOutputNames();
  for (const Json& run : job.at("runs")) {
    const Request request(run.at("inputs"));
    const std::vector<Ort::Value> outputs = request.RunIn(session, output_names);
    Json list = Json::array();
    for (size_t i = 0; i < outputs.size(); ++i)
      WriteValue(outputs[i], output_names[i], run.at("outputs"), list);
    Write(run.at("outputs"), list.dump());
  }
  if (job.contains("load")) Time(job.at("load"), job.at("runs"), session);
}

}  // namespace
}  // namespace kerf

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can get here.
int main(int argc, char** argv) {
  try {
    kerf::Work(kerf::Json::parse(std::ifstream(argc == 2 ? argv[1] : "")));
    return 0;
  } catch (const std::exception& error) {
    std::string line = error.what();
    std::ranges::replace(line, '\n', ' ');
    std::cerr << line << '\n';
    return 1;
  }
}
