#pragma once

#include <map>
#include <string>

#include "core/caffe2/net_writer.h"
#include "core/caffe2/onnxifi_op.h"

namespace kerf::caffe2 {

// Puts AdjustBatch ops around the partitions of one net, for hosts that have that op. With one
// input and max_batch_size, it pads the first dimension with zeros and can return the real size.
// With a size as its second input, it cuts the first dimension back to that.
//
// Only first dimensions may vary, each as a multiple of one symbol, as CheckPaddable demands.
class BatchAdjuster {
 public:
  BatchAdjuster(const Graph& graph, NetWriter& net) : graph_(graph), net_(net) {}

  // Pads the inputs that vary. Returns the blobs for the Onnxifi op to use in place of `real`.
  Wiring Pad(const Lowered& partition, const Wiring& real);
  // Cuts the outputs that vary.
  void Cut(const Lowered& partition, const Wiring& padded, const Wiring& real);

 private:
  std::string PadInput(ValueId id, const std::string& blob);
  std::string SizeBlob(const Dim::Term& rows);
  std::string Scaled(std::string_view op, const std::string& size, int64_t factor);

  const Graph& graph_;
  NetWriter& net_;
  std::map<ValueId, std::string> padded_;
  // By symbol and then by multiple: the blob that holds that real size.
  std::map<std::string, std::map<int64_t, std::string>> sizes_;
};

}  // namespace kerf::caffe2
