// libkerf_python.so: runs a model or a partition by name, for the Python package. kerf/_native.py
// mirrors these declarations.

#include <atomic>

#include "base/string_ops.h"
#include "base/text.h"
#include "client/transport/messages.h"
#include "client/transport/pool.h"
#include "client/transport/retry.h"
#include "client/transport/rpc_error.h"

namespace kerf::transport {

struct Array {  // NOLINT(misc-use-internal-linkage): KerfRun takes it.
  const char* name;
  const char* dtype;
  const int64_t* dims;
  size_t rank;
  const char* data;
  size_t size;
};

using OnOutput = void (*)(const Array* output);
using OnError = void (*)(int grpc_code, const char* message);

// Keeps a connection open between runs.
using Handle = std::atomic<std::shared_ptr<Connection>>;

namespace {

// The dtype of an array of strings, which the package has packed as the protocol does.
constexpr std::string_view kStrings = "object";

WireTensor ViewOf(const Array& array) {
  const std::span dims(array.dims, array.rank);
  if (array.dtype == kStrings)
    return {array.name, string_ops::kDatatype, dims, {array.data, array.size}};
  const std::optional<DType> dtype = DTypeNamed(array.dtype);
  if (!dtype || Info(*dtype).inference_name.empty()) {
    throw std::invalid_argument("input " + Quote(array.name) + " is " + array.dtype +
                                ", which a run cannot carry");
  }
  return {array.name, Info(*dtype).inference_name, dims, {array.data, array.size}};
}

void Run(Handle& handle, const Settings& settings, const ModelVersion& model,
         std::span<const Array> arrays, OnOutput on_output) {
  std::vector<WireTensor> inputs;
  for (const Array& array : arrays) inputs.push_back(ViewOf(array));
  const std::string affinity = PercentEncode(model.name.substr(0, model.name.rfind(':')));
  std::string response;
  const Deadline deadline = RunTimeout().FromNow();
  Retry(
      settings,
      [&] {
        const std::shared_ptr<Connection> connection = SharedConnection(settings, deadline);
        handle.store(connection);
        Call call(connection, "/inference.GRPCInferenceService/ModelInfer", affinity);
        call.Send(EncodeWireInfer(model, inputs), /*last=*/true);
        response = call.Finish(deadline);
      },
      deadline);
  DecodeWireInfer(response, [&](const WireTensor& output) {
    const std::optional<DType> numbers = DTypeFromInferenceName(output.datatype);
    const std::string name(output.name);
    const std::string dtype(numbers ? Info(*numbers).name : kStrings);
    const Array array{name.c_str(),       dtype.c_str(),       output.dims.data(),
                      output.dims.size(), output.bytes.data(), output.bytes.size()};
    on_output(&array);
  });
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage): Python finds them by name.
extern "C" Handle* KerfOpen() { return new Handle; }

extern "C" void KerfClose(Handle* handle) { delete handle; }

// Thread-safe. An empty `server` or `version` means the default.
extern "C" void KerfRun(Handle* handle, const char* server, const char* model, const char* version,
                        const Array* inputs, size_t count, OnOutput on_output, OnError on_error) {
  try {
    Run(*handle, Settings::FromEnvironment(server), {model, version}, {inputs, count}, on_output);
  } catch (const RpcError& error) {
    on_error(static_cast<int>(error.code()), error.what());
  } catch (const std::invalid_argument& error) {
    on_error(static_cast<int>(Code::kInvalidArgument), error.what());
  } catch (const std::exception& error) {
    on_error(static_cast<int>(Code::kInternal), error.what());
  }
}
// NOLINTEND(misc-use-internal-linkage)

}  // namespace kerf::transport
