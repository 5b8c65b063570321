#include <algorithm>
#include <array>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ir/text_form.h"

namespace kerf {
namespace {

std::string Literal(int64_t number) { return absl::StrCat(number); }

// The shortest text that reads back as the same float. The suffix tells it from an integer.
std::string Literal(float number) {
  std::array<char, 32> buffer{};
  char* end = std::to_chars(buffer.begin(), buffer.end(), number).ptr;
  return std::string(buffer.data(), end) + "f";
}

std::string Literal(const std::string& text) {
  return absl::StrCat("\"", absl::CEscape(text), "\"");
}

template <typename T>
std::string Join(const std::vector<T>& items) {
  return absl::StrJoin(items, ",", [](std::string* out, const T& item) { *out += Literal(item); });
}

std::string Literal(const std::vector<int64_t>& list) { return "[" + Join(list) + "]"; }
std::string Literal(const std::vector<float>& list) { return "floats[" + Join(list) + "]"; }
std::string Literal(const std::vector<std::string>& list) { return "strings[" + Join(list) + "]"; }

std::string Elements(const Tensor& tensor) {
  if (const auto integers = tensor.Integers()) return "{" + Join(*integers) + "}";
  if (tensor.dtype == DType::kFloat32) return "{" + Join(tensor.Elements<float>()) + "}";
  return "{" + Literal(tensor.bytes) + "}";
}

std::string Literal(const Tensor& tensor) { return tensor.type().ToString() + Elements(tensor); }

std::string Literal(const OpaqueAttr& attr) { return "opaque" + Literal(attr.bytes); }

std::string Name(const std::string& name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  return !name.empty() && std::ranges::all_of(name, plain) ? name : Literal(name);
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph), labels_(graph.values().size()) {}

  std::string Print() && {
    for (const auto& [domain, version] : graph_.opsets()) {
      absl::StrAppend(&text_, "opset ", Name(domain), " ", version, "\n");
    }
    for (const auto& [name, bound] : graph_.Symbols()) {
      absl::StrAppend(&text_, "dim ", name, " <= ", bound, "\n");
    }
    for (const ValueId id : graph_.inputs()) absl::StrAppend(&text_, "input ", Define(id), "\n");
    for (const ValueId id : graph_.weights()) absl::StrAppend(&text_, "weight ", Define(id), "\n");
    for (const Node& node : graph_.nodes()) PrintNode(node);
    absl::StrAppend(&text_, graph_.outputs().empty() ? "return" : "return ", Uses(graph_.outputs()),
                    "\n");
    return std::move(text_);
  }

 private:
  std::string Define(ValueId id) {
    const Value& value = graph_.value(id);
    if (value.role == Value::Role::kOmitted) return "_";
    labels_[id] = "%" + Name(value.name);
    if (const int version = versions_[value.name]++; version > 0) {
      absl::StrAppend(&labels_[id], "#", version);
    }
    if (value.contents) return absl::StrCat(labels_[id], " holds ", Literal(*value.contents));
    if (!value.opaque_type.empty())
      return absl::StrCat(labels_[id], ": ", Literal(value.opaque_type));
    if (!value.type) return labels_[id];
    return absl::StrCat(labels_[id], ": ", value.type->ToString(),
                        value.elements ? " is " + ToString(*value.elements) : "");
  }

  std::string Uses(const std::vector<ValueId>& ids) const {
    return absl::StrJoin(ids, ", ", [this](std::string* out, ValueId id) {
      *out += id == kNoValue ? "_" : labels_[id];
    });
  }

  void PrintNode(const Node& node) {
    text_ += absl::StrJoin(node.outputs, ", ",
                           [this](std::string* out, ValueId id) { *out += Define(id); });
    text_ += node.outputs.empty() ? "call " : " = ";
    if (!node.domain.empty()) absl::StrAppend(&text_, Name(node.domain), "::");
    absl::StrAppend(&text_, Name(node.op), "(", Uses(node.inputs), ")");
    if (!node.attrs.empty()) {
      const auto append = [](std::string* out, const Attrs::value_type& attr) {
        absl::StrAppend(out, Name(attr.first), "=",
                        std::visit([](const auto& value) { return Literal(value); }, attr.second));
      };
      absl::StrAppend(&text_, " {", absl::StrJoin(node.attrs, ", ", append), "}");
    }
    if (node.position >= 0) absl::StrAppend(&text_, " @", node.position);
    if (!node.pinned.empty()) absl::StrAppend(&text_, " pinned ", Literal(node.pinned));
    if (!node.device.empty()) absl::StrAppend(&text_, " on ", Literal(node.device));
    if (node.captures > 0) absl::StrAppend(&text_, " captures ", node.captures);
    for (const auto& [name, body] : node.bodies) {
      absl::StrAppend(&text_, " body ", Name(name), " {\n", PrintGraph(*body), "}");
    }
    text_ += "\n";
  }

  const Graph& graph_;
  std::vector<std::string> labels_;
  absl::flat_hash_map<std::string_view, int> versions_;
  std::string text_;
};

}  // namespace

std::string PrintGraph(const Graph& graph) { return Printer(graph).Print(); }

}  // namespace kerf
