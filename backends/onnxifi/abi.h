// The ONNXIFI C ABI, as far as kerf uses it. It comes in two layouts with the same symbols and
// tags: that of ONNX 1.12, and that of foxi, the fork that Caffe2 is built against. They differ in
// the tensor descriptor and in the trailing parameters of two functions.
#pragma once

// NOLINTBEGIN: a C header, with the names that the standard gives.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t onnxStatus;
typedef void* onnxBackendID;
typedef void* onnxBackend;
typedef void* onnxGraph;
typedef void* onnxEvent;

enum {
  ONNXIFI_STATUS_SUCCESS = 0x0000,
  ONNXIFI_STATUS_FALLBACK = 0x0001,
  // 0x01xx: an argument is invalid.
  ONNXIFI_STATUS_INVALID_ID = 0x0101,
  ONNXIFI_STATUS_INVALID_SIZE = 0x0102,
  ONNXIFI_STATUS_INVALID_POINTER = 0x0103,
  ONNXIFI_STATUS_INVALID_PROTOBUF = 0x0104,
  ONNXIFI_STATUS_INVALID_MODEL = 0x0105,
  ONNXIFI_STATUS_INVALID_BACKEND = 0x0106,
  ONNXIFI_STATUS_INVALID_GRAPH = 0x0107,
  ONNXIFI_STATUS_INVALID_EVENT = 0x0108,
  ONNXIFI_STATUS_INVALID_STATE = 0x0109,
  ONNXIFI_STATUS_INVALID_NAME = 0x010A,
  ONNXIFI_STATUS_INVALID_SHAPE = 0x010B,
  // 0x02xx: an argument is valid, but the backend cannot handle it.
  ONNXIFI_STATUS_UNSUPPORTED_TAG = 0x0201,
  ONNXIFI_STATUS_UNSUPPORTED_VERSION = 0x0202,
  ONNXIFI_STATUS_UNSUPPORTED_OPERATOR = 0x0203,
  ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE = 0x0204,
  ONNXIFI_STATUS_UNSUPPORTED_SHAPE = 0x0205,
  ONNXIFI_STATUS_UNSUPPORTED_DATATYPE = 0x0206,
  ONNXIFI_STATUS_UNSUPPORTED_MEMORY_TYPE = 0x0207,
  ONNXIFI_STATUS_UNSUPPORTED_FENCE_TYPE = 0x0208,
  // 0x03xx: arguments disagree with the model.
  ONNXIFI_STATUS_UNIDENTIFIED_NAME = 0x0301,
  ONNXIFI_STATUS_MISMATCHING_SHAPE = 0x0302,
  ONNXIFI_STATUS_MISMATCHING_DATATYPE = 0x0303,
  // 0x04xx: the backend failed.
  ONNXIFI_STATUS_NO_SYSTEM_MEMORY = 0x0401,
  ONNXIFI_STATUS_NO_DEVICE_RESOURCES = 0x0404,
  ONNXIFI_STATUS_BACKEND_UNAVAILABLE = 0x0405,
  ONNXIFI_STATUS_INTERNAL_ERROR = 0x0406,
};

// What onnxGetBackendInfo can be asked.
enum {
  ONNXIFI_BACKEND_ONNXIFI_VERSION = 0,
  ONNXIFI_BACKEND_NAME = 1,
  ONNXIFI_BACKEND_VENDOR = 2,
  ONNXIFI_BACKEND_VERSION = 3,
  ONNXIFI_BACKEND_EXTENSIONS = 4,
  ONNXIFI_BACKEND_DEVICE = 5,
  ONNXIFI_BACKEND_DEVICE_TYPE = 6,
  ONNXIFI_BACKEND_ONNX_IR_VERSION = 7,
  ONNXIFI_BACKEND_OPSET_VERSION = 8,
  ONNXIFI_BACKEND_CAPABILITIES = 10,
  ONNXIFI_BACKEND_INIT_PROPERTIES = 11,
  ONNXIFI_BACKEND_MEMORY_TYPES = 12,
  ONNXIFI_BACKEND_GRAPH_INIT_PROPERTIES = 13,
  ONNXIFI_BACKEND_SYNCHRONIZATION_TYPES = 14,
  ONNXIFI_BACKEND_MEMORY_SIZE = 20,
  ONNXIFI_BACKEND_MAX_GRAPH_SIZE = 21,
  ONNXIFI_BACKEND_MAX_GRAPH_COUNT = 22,
};

enum {
  ONNXIFI_CAPABILITY_THREAD_SAFE = 0x01,
  ONNXIFI_CAPABILITY_SYMBOLIC_BATCH_SIZE = 0x02,
  ONNXIFI_CAPABILITY_SYMBOLIC_SIZE_TENSORS = 0x04,
  ONNXIFI_CAPABILITY_VARIABLE_BATCH_SIZE = 0x08,
};

enum {
  ONNXIFI_DEVICE_TYPE_CPU = 0x08,
  ONNXIFI_MEMORY_TYPE_CPU = 0,
  ONNXIFI_SYNCHRONIZATION_EVENT = 0,
  ONNXIFI_PROPERTY_NONE = 0,
  ONNXIFI_EVENT_STATE_NONSIGNALLED = 0x16BD,
  ONNXIFI_EVENT_STATE_SIGNALLED = 0x3395,
  ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1 = 0x43DFBF69,
  ONNXIFI_TAG_MEMORY_FENCE_V1 = 0x23E08AAB,
};

// dataType is an ONNX element type.
typedef struct onnxTensorDescriptorV1 {
  int32_t tag;
  const char* name;
  uint64_t dataType;
  uint64_t memoryType;
  uint32_t dimensions;
  const uint64_t* shape;
  uint64_t buffer;
} onnxTensorDescriptorV1;

typedef struct foxiTensorDescriptorV1 {
  int32_t tag;
  const char* name;
  uint64_t dataType;
  uint64_t memoryType;
  uint32_t dimensions;
  const uint64_t* shape;
  // Caffe2 leaves the axis and the pointers uninitialized when quantizationParams is 0.
  uint32_t quantizationAxis;
  uint64_t quantizationParams;
  const float* scales;
  const int32_t* biases;
  uint8_t isOffline;
  uint64_t buffer;
} foxiTensorDescriptorV1;

typedef struct onnxMemoryFenceV1 {
  int32_t tag;
  uint64_t type;
  onnxEvent event;
} onnxMemoryFenceV1;

typedef onnxStatus (*onnxExtensionFunctionPointer)(void);

// X(name, parameters, arguments) for each function that a library exports but onnxInitGraph.
// Descriptors are untyped here, since their layout is the library's.
#define ONNXIFI_COMMON_FUNCTIONS(X)                                                           \
  X(onnxGetBackendIDs, (onnxBackendID * ids, size_t* count), (ids, count))                    \
  X(onnxReleaseBackendID, (onnxBackendID id), (id))                                           \
  X(onnxGetBackendInfo, (onnxBackendID id, int32_t what, void* value, size_t* size),          \
    (id, what, value, size))                                                                  \
  X(onnxGetBackendCompatibility, (onnxBackendID id, size_t size, const void* model),          \
    (id, size, model))                                                                        \
  X(onnxInitBackend, (onnxBackendID id, const uint64_t* properties, onnxBackend* backend),    \
    (id, properties, backend))                                                                \
  X(onnxReleaseBackend, (onnxBackend backend), (backend))                                     \
  X(onnxInitEvent, (onnxBackend backend, onnxEvent * event), (backend, event))                \
  X(onnxSignalEvent, (onnxEvent event), (event))                                              \
  X(onnxGetEventState, (onnxEvent event, int32_t* state), (event, state))                     \
  X(onnxWaitEvent, (onnxEvent event), (event))                                                \
  X(onnxReleaseEvent, (onnxEvent event), (event))                                             \
  X(onnxSetGraphIO,                                                                           \
    (onnxGraph graph, uint32_t input_count, const void* inputs, uint32_t output_count,        \
     const void* outputs),                                                                    \
    (graph, input_count, inputs, output_count, outputs))                                      \
  X(onnxRunGraph, (onnxGraph graph, const onnxMemoryFenceV1* start, onnxMemoryFenceV1* done), \
    (graph, start, done))                                                                     \
  X(onnxReleaseGraph, (onnxGraph graph), (graph))                                             \
  X(onnxGetExtensionFunctionAddress,                                                          \
    (onnxBackendID id, const char* name, onnxExtensionFunctionPointer* function),             \
    (id, name, function))

typedef onnxStatus (*onnxInitGraphFunction)(onnxBackend backend, const uint64_t* properties,
                                            size_t model_size, const void* model,
                                            uint32_t weight_count, const void* weights,
                                            onnxGraph* graph);
typedef onnxStatus (*foxiInitGraphFunction)(onnxBackend backend, const uint64_t* properties,
                                            size_t model_size, const void* model,
                                            uint32_t weight_count, const void* weights,
                                            onnxGraph* graph, uint32_t max_seq_length,
                                            void* weight_reader);

// Extensions, which onnxGetExtensionFunctionAddress finds under the name of their type. Both
// layouts of the first go by "onnxSetIOAndRunGraphFunction".
typedef onnxStatus (*onnxSetIOAndRunGraphFunction)(onnxGraph graph, uint32_t input_count,
                                                   const void* inputs, uint32_t output_count,
                                                   const void* outputs, onnxMemoryFenceV1* done);
typedef onnxStatus (*foxiSetIOAndRunGraphFunction)(onnxGraph graph, uint32_t input_count,
                                                   const void* inputs, uint32_t output_count,
                                                   const void* outputs, onnxMemoryFenceV1* done,
                                                   void* trace_events);
typedef onnxStatus (*onnxWaitEventForFunction)(onnxEvent event, uint32_t timeout_ms, int32_t* state,
                                               onnxStatus* status, char* message,
                                               size_t* message_size);

// kerf's own extensions, for what ONNXIFI lacks: reasons, bool and empty tensors, real output
// shapes, limits on a run, saved graphs, and the types of ops that ONNX does not define. A backend
// need not offer them.

// Why the calling thread's last call failed. Valid until that thread's next call.
typedef const char* (*kerfLastErrorFunction)(void);

// A packed tensor, lent for the length of a call.
typedef struct kerfTensor {
  const char* name;
  uint64_t dataType;
  size_t rank;
  const int64_t* shape;
  const void* data;
} kerfTensor;

// What ends a run early.
typedef struct kerfRunControl {
  // For its intermediate tensors and outputs. 0 means no limit.
  uint64_t maxBytes;
  // May be null. The backend polls it during the call, from any thread, and stops once it is not 0.
  int (*cancelled)(const void* context);
  const void* context;
} kerfRunControl;

// Runs the graph and, before it returns, calls `receive` for each output in the model's order. Safe
// to call concurrently on one graph.
typedef onnxStatus (*kerfRunGraphFunction)(onnxGraph graph, size_t input_count,
                                           const kerfTensor* inputs, const kerfRunControl* control,
                                           void (*receive)(void* context, const kerfTensor* output),
                                           void* context);

// Takes an ONNX model whose outputs have no types. Before it returns, calls `receive` with a
// serialized GraphProto whose outputs have them, in the same order.
typedef onnxStatus (*kerfInferTypesFunction)(onnxBackendID id, size_t size, const void* model,
                                             void (*receive)(void* context, size_t size,
                                                             const void* graph),
                                             void* context);

// Compiles as onnxInitGraph does, but writes the result into the empty `folder`, as files named 0,
// 1 and so on. Files with equal contents are stored once.
typedef onnxStatus (*kerfSaveArtifactFunction)(onnxBackend backend, size_t model_size,
                                               const void* model, uint32_t weight_count,
                                               const void* weights, const char* folder);

// Makes a graph of those files, perhaps in another process. They are now in `folder` under the
// given names, in their order. The backend may map them, but must not open them after the call.
// Only file 0 and the others' sizes have been checked by then. If another turns out to be damaged,
// the graph is released without a run.
typedef onnxStatus (*kerfLoadArtifactFunction)(onnxBackend backend, const char* folder,
                                               size_t count, const char* const* files,
                                               onnxGraph* graph);

// Makes the id of another backend, which `options` describe in the library's own terms. It is valid
// until the process ends.
typedef onnxStatus (*kerfConfigureFunction)(onnxBackendID id, const char* options,
                                            onnxBackendID* configured);

// Before it returns, calls `receive` for each execution provider that has nodes of the graph.
typedef onnxStatus (*kerfCountNodesFunction)(onnxGraph graph,
                                             void (*receive)(void* context, const char* provider,
                                                             int64_t nodes),
                                             void* context);

#ifdef __cplusplus
}
#endif
// NOLINTEND
