#include "core/caffe2/arguments.h"

#include "absl/functional/overload.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

template <typename Field>
void AddList(const Field& field, std::vector<Attr>& values) {
  if (field.empty()) return;
  values.emplace_back(std::vector<typename Field::value_type>(field.begin(), field.end()));
}

std::vector<Attr> ValuesOf(const Argument& arg) {
  std::vector<Attr> values;
  if (arg.has_i()) values.emplace_back(arg.i());
  if (arg.has_f()) values.emplace_back(arg.f());
  if (arg.has_s()) values.emplace_back(arg.s());
  AddList(arg.ints(), values);
  AddList(arg.floats(), values);
  AddList(arg.strings(), values);
  const bool structured = arg.has_n() || arg.has_t() || !arg.nets().empty() ||
                          !arg.tensors().empty() || !arg.qtensors().empty();
  // An empty list leaves no trace of its type.
  if (values.empty() && !structured) values.emplace_back(std::vector<int64_t>());
  return values;
}

}  // namespace

absl::Status ImportArguments(const OperatorDef& op, Attrs& attrs) {
  for (const Argument& arg : op.arg()) {
    if (arg.name() == "net_pos") continue;
    for (const Attr& value : ValuesOf(arg)) {
      const auto [entry, is_new] = attrs.try_emplace(arg.name(), value);
      if (!is_new && entry->second != value) {
        return Invalid("argument %s has more than one value", Quote(arg.name()));
      }
    }
  }
  return absl::OkStatus();
}

void AddArgument(OperatorDef& op, std::string_view name, const Attr& value) {
  Argument& arg = *op.add_arg();
  arg.set_name(name);
  std::visit(
      absl::Overload{
          [&](int64_t number) { arg.set_i(number); },
          [&](float number) { arg.set_f(number); },
          [&](const std::string& text) { arg.set_s(text); },
          [&](const std::vector<int64_t>& list) {
            arg.mutable_ints()->Assign(list.begin(), list.end());
          },
          [&](const std::vector<float>& list) {
            arg.mutable_floats()->Assign(list.begin(), list.end());
          },
          [&](const std::vector<std::string>& list) {
            arg.mutable_strings()->Assign(list.begin(), list.end());
          },
          [](const Tensor&) { throw std::logic_error("Caffe2 ops take no tensors"); },
          [](const OpaqueAttr&) { throw std::logic_error("Caffe2 ops take no ONNX attributes"); },
      },
      value);
}

std::vector<const NetDef*> NestedNets(const OperatorDef& op) {
  std::vector<const NetDef*> nets;
  for (const Argument& arg : op.arg()) {
    if (arg.has_n()) nets.push_back(&arg.n());
    for (const NetDef& net : arg.nets()) nets.push_back(&net);
  }
  return nets;
}

}  // namespace kerf::caffe2
