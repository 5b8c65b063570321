#include "server/planning/hand_over.h"

#include "base/text.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/store/records.h"

namespace kerf::planning {
namespace {

using Whole = store::v1::Record::Whole;

void HandOver(Partition& partition, const WeightDigests& digests, store::v1::Record::Entry& entry,
              worker::v1::Response& answer) {
  for (auto& [name, bytes] : partition.held_attributes)
    answer.add_held_attributes(std::move(bytes));
  entry.set_payload(std::move(partition.payload));
  const auto weights = digests.Of(partition.lowered.graph);
  if (!weights) return;
  entry.set_weights_known(true);
  for (const Digest& digest : *weights) entry.add_weight_sha256(digest.hex());
}

void Encode(const ModelTensor& tensor, Whole::Tensor& out) {
  out.set_name(tensor.name);
  out.set_datatype(tensor.datatype);
  out.set_obstacle(Printable(tensor.obstacle));
  out.set_unranked(!tensor.dims);
  if (tensor.dims) out.mutable_dims()->Assign(tensor.dims->begin(), tensor.dims->end());
  out.set_hidden(tensor.is_hidden);
  out.set_port(tensor.port);
  out.set_shape_port(tensor.shape_port);
  if (!tensor.fallback || tensor.port.empty()) return;
  Whole::Tensor::Default& fallback = *out.mutable_fallback();
  fallback.mutable_dims()->Assign(tensor.fallback->dims.begin(), tensor.fallback->dims.end());
  fallback.set_contents(tensor.fallback->bytes);
  if (tensor.fallback->digest) fallback.set_sha256(tensor.fallback->digest->hex());
}

}  // namespace

void HandOverPartitions(Transformed& result, worker::v1::Response& answer) {
  for (Partition& partition : result.plan.partitions)
    HandOver(partition, result.analysis.digests, *answer.add_partitions(), answer);
}

void HandOverWhole(Transformed& result, worker::v1::Response& answer) {
  Whole& whole = *answer.mutable_whole();
  whole.set_format(kWholeFormat);
  whole.set_model_id(result.model_id);
  whole.set_obstacle(Printable(result.whole.obstacle));
  if (!result.whole.obstacle.empty()) return;
  for (const ModelTensor& input : result.whole.interface.inputs) Encode(input, *whole.add_inputs());
  for (const ModelTensor& output : result.whole.interface.outputs)
    Encode(output, *whole.add_outputs());
  if (result.whole.own)
    HandOver(*result.whole.own, result.analysis.digests, *whole.mutable_entry(), answer);
}

}  // namespace kerf::planning
