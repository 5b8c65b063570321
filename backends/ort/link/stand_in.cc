#include "backends/ort/link/stand_in.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "backends/ort/link/nodes.h"
#include "backends/ort/link/stock_session.h"
#include "backends/ort/session.h"
#include "base/lookup_op.h"
#include "base/text.h"
#include "core/onnx/scopes.h"
#include "onnx/defs/schema.h"

namespace kerf::ort {
namespace {

constexpr auto kKnownDomains = std::to_array<std::string_view>(
    {"", "ai.onnx", "ai.onnx.ml", kContribDomain, lookup_op::kDomain});

bool TakesOpset(const std::string& domain, int64_t version) {
  onnx::ModelProto model = EmptyModel();
  onnx::OperatorSetIdProto& opset =
      domain.empty() ? *model.mutable_opset_import(0) : *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
  onnx::ValueInfoProto& value = *model.mutable_graph()->add_input();
  value.set_name("x");
  value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  *model.mutable_graph()->add_output() = value;
  return OpenAsWorker(model, ".").ok();
}

bool IsTooNew(const onnx::NodeProto& node, const onnx::ModelProto& lowered) {
  const onnx::OperatorSetIdProto* opset = ImportOf(lowered, "");
  return opset != nullptr && IsSameDomain(node.domain(), "") &&
         onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset->version())) ==
             nullptr;
}

template <typename Importer>
void CapImport(const std::string& domain, int64_t version, Importer& importer) {
  for (onnx::OperatorSetIdProto& opset : *importer.mutable_opset_import()) {
    if (IsSameDomain(opset.domain(), domain)) opset.set_version(std::min(opset.version(), version));
  }
}

using Types = std::map<std::string_view, const onnx::TypeProto*>;

Types DeclaredTypes(const onnx::GraphProto& graph) {
  Types types;
  for (const auto* infos : {&graph.value_info(), &graph.output()}) {
    for (const onnx::ValueInfoProto& info : *infos) {
      if (info.type().value_case() != onnx::TypeProto::VALUE_NOT_SET)
        types[info.name()] = &info.type();
    }
  }
  return types;
}

std::set<std::string> NamesReadIn(const onnx::GraphProto& graph) {
  std::set<std::string> read;
  for (const onnx::ValueInfoProto& output : graph.output()) read.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    read.insert(node.input().begin(), node.input().end());
    for (std::string& name : CapturedNames(node)) read.insert(std::move(name));
  }
  return read;
}

}  // namespace

StandIn::StandIn(const onnx::ModelProto& source) : source_(source), model_(source) {
  if (source.ir_version() > onnx::IR_VERSION) {
    model_.set_ir_version(onnx::IR_VERSION);
    differs_ = true;
  }
  LowerOpset("");
  LowerOpset("ai.onnx.ml");
  CutOutForeignOps();
}

void StandIn::LowerOpset(const std::string& domain) {
  const onnx::OperatorSetIdProto* imported = ImportOf(source_, domain);
  if (imported == nullptr) return;
  const int64_t from = imported->version();
  const int64_t defined =
      onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at(domain).second;
  int64_t to = std::min(from, defined);
  while (to > 0 && !TakesOpset(domain, to)) --to;
  if (to == from || to < 1) return;
  differs_ = true;
  CapImport(domain, to, model_);
  for (onnx::FunctionProto& function : *model_.mutable_functions()) CapImport(domain, to, function);
  const auto changes = [&](const onnx::NodeProto& node) {
    const auto schema = [&](int64_t version) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(version), domain);
    };
    return IsSameDomain(node.domain(), domain) && (from > defined || schema(from) != schema(to));
  };
  if (AnyNode(source_, changes)) {
    doubt_ = absl::StrCat("it needs opset ", from, domain.empty() ? "" : " of " + Quote(domain),
                          ", and ONNX Runtime ", RuntimeVersion(), " takes none after ", to);
  }
}

void StandIn::CutOutForeignOps() {
  std::set<std::pair<std::string_view, std::string_view>> functions;
  for (const onnx::FunctionProto& function : source_.functions())
    functions.emplace(function.domain(), function.name());
  const auto is_call = [&](const onnx::NodeProto& node) {
    return functions.contains({node.domain(), node.op_type()});
  };
  const NodeTest is_unknown = [&](const onnx::NodeProto& node) {
    const bool is_known = std::ranges::count(kKnownDomains, node.domain()) > 0;
    return !is_call(node) && (!is_known || (!doubt_.empty() && IsTooNew(node, model_)));
  };
  const auto has_unknown = [&](const onnx::NodeProto& node) { return AnyNode(node, is_unknown); };
  if (std::ranges::any_of(source_.functions(), [&](const onnx::FunctionProto& function) {
        return std::ranges::any_of(function.node(), has_unknown);
      }))
    foreign_functions_ = std::exchange(*model_.mutable_functions(), {});
  const NodeTest is_foreign = [&](const onnx::NodeProto& node) {
    return is_unknown(node) || (!foreign_functions_.empty() && is_call(node));
  };
  google::protobuf::erase_if(*model_.mutable_graph()->mutable_node(), [&](const auto& node) {
    if (!AnyNode(node, is_foreign)) return false;
    foreign_.push_back(node);
    return true;
  });
  if (foreign_.empty()) return;
  differs_ = true;
  ExposeEdges();
}

void StandIn::ExposeEdges() {
  onnx::GraphProto& graph = *model_.mutable_graph();
  const Types types = DeclaredTypes(source_.graph());
  std::set<std::string> exposed = {""};
  for (const auto* infos : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& info : *infos) exposed.insert(info.name());
  }
  const std::set<std::string> read = NamesReadIn(graph);
  for (const onnx::NodeProto& node : foreign_) {
    for (const std::string& name : node.output()) {
      exposed.insert(name);
      if (name.empty() || !read.contains(name)) continue;
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(name);
      if (types.contains(name)) {
        *input.mutable_type() = *types.at(name);
        continue;
      }
      // A guess is good enough to pack weights by.
      input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      if (!doubt_.empty()) continue;
      doubt_ = absl::StrCat("it does not declare the type of ", Quote(name), ", which its op ",
                            Quote(node.op_type()), " of an unknown domain writes");
    }
  }
  for (const onnx::NodeProto& node : foreign_) {
    std::vector<std::string> names = CapturedNames(node);
    names.insert(names.end(), node.input().begin(), node.input().end());
    for (const std::string& name : names) {
      if (exposed.insert(name).second) graph.add_output()->set_name(name);
    }
  }
}

absl::Status StandIn::PutBack(onnx::ModelProto& optimized) const {
  if (foreign_.empty()) return absl::OkStatus();
  onnx::GraphProto& graph = *optimized.mutable_graph();
  const int inputs = model_.graph().input_size() - source_.graph().input_size();
  const int outputs = model_.graph().output_size() - source_.graph().output_size();
  std::set<std::string_view> declared;
  for (const auto* infos : {&graph.value_info(), &source_.graph().output()}) {
    for (const onnx::ValueInfoProto& info : *infos) declared.insert(info.name());
  }
  graph.mutable_input()->DeleteSubrange(graph.input_size() - inputs, inputs);
  graph.mutable_output()->DeleteSubrange(graph.output_size() - outputs, outputs);
  std::set<std::string_view> written;
  for (const onnx::NodeProto& node : foreign_) {
    *graph.add_node() = node;
    written.insert(node.output().begin(), node.output().end());
  }
  for (const onnx::ValueInfoProto& info : source_.graph().value_info()) {
    if (written.contains(info.name()) && !declared.contains(info.name()))
      *graph.add_value_info() = info;
  }
  // The ops that were cut out may call functions that the optimizer has inlined elsewhere.
  *optimized.mutable_functions() =
      foreign_functions_.empty() ? model_.functions() : foreign_functions_;
  return SortNodes(graph).status();
}

}  // namespace kerf::ort
