#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/dtype.h"
#include "client/transport/outgoing.h"

// The wire form of the few messages that the runtime client needs. An Outgoing borrows the
// tensors' elements. Decoders throw RpcError.
namespace kerf::transport {

struct HashedWeight {
  TensorView tensor;
  Digest digest;
};

// What AcquireGraph answers, and ModelInfer asks for.
struct ModelVersion {
  std::string name;
  std::string version;
  std::vector<std::string> inputs;
  int64_t max_run_bytes = 0;
};

// Nothing if the bytes are not one of kerf's payloads.
std::optional<std::string> AffinityOfPayload(std::string_view payload);

Outgoing EncodeFindMissing(std::span<const HashedWeight> weights);
std::vector<std::string> DecodeFindMissing(std::string_view response);

// A piece that starts at 0 carries the weight's digest and size.
Outgoing EncodeUploadPiece(const HashedWeight& weight, size_t offset, size_t size);

std::string EncodeAcquire(std::string_view payload, std::span<const HashedWeight> weights);
ModelVersion DecodeAcquire(std::string_view response);

// A tensor as the protocol has it, which may hold strings.
struct WireTensor {
  std::string_view name;
  std::string_view datatype;
  std::span<const int64_t> dims;
  std::string_view bytes;
};

Outgoing EncodeWireInfer(const ModelVersion& model, std::span<const WireTensor> inputs);
void DecodeWireInfer(std::string_view response, const std::function<void(const WireTensor&)>& sink);

// The same for tensors of numbers.
Outgoing EncodeInfer(const ModelVersion& model, std::span<const TensorView> inputs);
void DecodeInfer(std::string_view response, const std::function<void(const TensorView&)>& sink);

}  // namespace kerf::transport
