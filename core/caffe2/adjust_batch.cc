#include "core/caffe2/adjust_batch.h"

#include "absl/strings/str_cat.h"
#include "core/caffe2/arguments.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {

Wiring BatchAdjuster::Pad(const Lowered& partition, const Wiring& real) {
  Wiring padded = real;
  for (size_t i = 0; i < partition.inputs.size(); ++i) {
    const ValueId id = partition.inputs[i];
    if (graph_.type(id).is_static()) continue;
    const auto [entry, is_new] = padded_.try_emplace(id);
    if (is_new) entry->second = PadInput(id, real.inputs[i]);
    padded.inputs[i] = entry->second;
  }
  for (size_t i = 0; i < partition.outputs.size(); ++i) {
    const ValueId id = partition.outputs[i];
    if (graph_.type(id).is_static()) continue;
    padded.outputs[i] = net_.Blob(graph_.value(id).name + "_pre_adjust_batch");
  }
  return padded;
}

void BatchAdjuster::Cut(const Lowered& partition, const Wiring& padded, const Wiring& real) {
  for (size_t i = 0; i < partition.outputs.size(); ++i) {
    const TensorType& type = graph_.type(partition.outputs[i]);
    if (type.is_static()) continue;
    net_.Append("AdjustBatch", {padded.outputs[i], SizeBlob(type.dims[0].terms()[0])},
                {real.outputs[i]});
  }
}

std::string BatchAdjuster::PadInput(ValueId id, const std::string& blob) {
  const std::string& name = graph_.value(id).name;
  const Dim& rows = graph_.type(id).dims[0];
  const Dim::Term& term = rows.terms()[0];
  std::vector<std::string> outputs = {net_.Blob(name + "_post_adjust_batch")};
  std::map<int64_t, std::string>& known = sizes_[term.factors[0].name];
  if (rows.kind() != DimKind::kBatch) {
    outputs.push_back(net_.Blob(name + "_real_seq_size"));
  } else if (term.coefficient == 1 && !known.contains(1)) {
    outputs.push_back(net_.Blob("real_batch_size"));
  } else if (known.empty()) {
    outputs.push_back(net_.Blob(name + "_real_rows"));
  }
  if (outputs.size() > 1) known.try_emplace(term.coefficient, outputs[1]);
  AddArgument(net_.Append("AdjustBatch", {blob}, outputs), "max_batch_size", rows.bound());
  return outputs[0];
}

std::string BatchAdjuster::SizeBlob(const Dim::Term& rows) {
  std::map<int64_t, std::string>& known = sizes_.at(rows.factors[0].name);
  if (const auto found = known.find(rows.coefficient); found != known.end()) return found->second;
  const auto& [multiple, size] = *known.begin();
  const std::string single = Scaled("Div", size, multiple);
  return known[rows.coefficient] = Scaled("Mul", single, rows.coefficient);
}

std::string BatchAdjuster::Scaled(std::string_view op, const std::string& size, int64_t factor) {
  if (factor == 1) return size;
  const std::string constant = net_.Scratch(absl::StrCat("factor_", factor));
  OperatorDef& fill = net_.Append("ConstantFill", {size}, {constant});
  AddArgument(fill, "value", factor);
  AddArgument(fill, "dtype", int64_t{TensorProto::INT64});
  std::string result = net_.Scratch("rows");
  net_.Append(op, {size, constant}, {result});
  return result;
}

}  // namespace kerf::caffe2
