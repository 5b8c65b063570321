#include <algorithm>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"

namespace kerf {
namespace {

// Writes the pieces of the text form. A transform prints each op several times, so this avoids
// strings in between.
class Writer {
 public:
  // `numbering`, if given, renames the symbols.
  explicit Writer(SymbolNumbering* numbering = nullptr) : numbering_(numbering) {}

  Writer& operator<<(std::string_view text) {
    size_ += text.copy(Room(text.size()), text.size());
    return *this;
  }

  template <typename T>
    requires std::is_arithmetic_v<T>
  Writer& operator<<(T number) {
    constexpr size_t kLongest = 32;
    char* const start = Room(kLongest);
    size_ += std::to_chars(start, start + kLongest, number).ptr - start;
    return *this;
  }

  template <typename Items, typename Write>
  void Join(const Items& items, std::string_view separator, const Write& write) {
    std::string_view before;
    for (const auto& item : items) {
      *this << std::exchange(before, separator);
      write(item);
    }
  }

  void Name(const std::string& name) {
    const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    if (!name.empty() && std::ranges::all_of(name, plain)) {
      *this << name;
    } else {
      Literal(name);
    }
  }

  void Literal(const std::string& text) { *this << "\"" << absl::CEscape(text) << "\""; }

  // What follows a value's label where it is defined.
  void Declaration(const Value& value) {
    if (value.contents) {
      *this << " holds ";
      Literal(*value.contents);
    } else if (!value.opaque_type.empty()) {
      *this << ": ";
      Literal(value.opaque_type);
    } else if (value.type) {
      *this << ": " << Info(value.type->dtype).name << (value.type->ranked ? "" : "[...]");
      if (value.type->ranked) Dims(value.type->dims);
      if (value.elements) (*this << " is ").Dims(*value.elements);
    }
  }

  void OpType(const Node& node) {
    if (!node.domain.empty()) {
      Name(node.domain);
      *this << "::";
    }
    Name(node.op);
  }

  void Attributes(const Attrs& attrs) {
    if (attrs.empty()) return;
    *this << " {";
    Join(attrs, ", ", [this](const Attrs::value_type& attr) {
      Name(attr.first);
      *this << "=";
      std::visit([this](const auto& value) { Literal(value); }, attr.second);
    });
    *this << "}";
  }

  // The text, after the lines for the graph's opsets and for the symbols that were written.
  std::string Finish(const Graph& graph, bool with_bounds = true) && {
    const size_t body = size_;
    for (const auto& [domain, version] : graph.opsets()) {
      (*this << "opset ").Name(domain);
      *this << " " << version << "\n";
    }
    for (const auto& [name, bound] : symbols_) {
      if (with_bounds) *this << "dim " << name << " <= " << bound << "\n";
    }
    text_.resize(size_);
    return std::move(text_.insert(0, text_.substr(body)).erase(size_));
  }

 private:
  char* Room(size_t bytes) {
    if (text_.size() < size_ + bytes) text_.resize(std::max<size_t>(2 * (size_ + bytes), 256));
    return &text_[size_];
  }

  void Dims(const Shape& dims) {
    *this << "[";
    Join(dims, ",", [this](const Dim& dim) {
      if (dim.is_constant()) {
        *this << dim.offset();
      } else {
        Varying(dim);
      }
    });
    *this << "]";
  }

  void Varying(const Dim& dim) {
    if (dim != last_varying_) {
      const Dim shown = numbering_ != nullptr ? numbering_->Rename(dim) : dim;
      shown.AddSymbolsTo(symbols_);
      last_varying_ = dim;
      last_varying_text_ = shown.ToString();
    }
    *this << last_varying_text_;
  }

  void Literal(int64_t number) { *this << number; }
  // The shortest text that reads back as the same float. The suffix tells it from an integer.
  void Literal(float number) { *this << number << "f"; }
  void Literal(const std::vector<int64_t>& list) { List("[", list, "]"); }
  void Literal(const std::vector<float>& list) { List("floats[", list, "]"); }
  void Literal(const std::vector<std::string>& list) { List("strings[", list, "]"); }
  void Literal(const OpaqueAttr& attr) { (*this << "opaque").Literal(attr.bytes); }

  void Literal(const Tensor& tensor) {
    (*this << Info(tensor.dtype).name).Literal(tensor.dims);
    if (const auto integers = tensor.Integers()) {
      List("{", *integers, "}");
    } else if (tensor.dtype == DType::kFloat32) {
      List("{", tensor.Elements<float>(), "}");
    } else {
      List("{", std::span(&tensor.bytes, 1), "}");
    }
  }

  template <typename Items>
  void List(std::string_view open, const Items& items, std::string_view close) {
    *this << open;
    Join(items, ",", [&](const auto& item) { Literal(item); });
    *this << close;
  }

  SymbolNumbering* numbering_;
  SymbolBounds symbols_;
  // Most tensors have the same one, the batch.
  Dim last_varying_;
  std::string last_varying_text_;
  std::string text_;  // With room to spare.
  size_t size_ = 0;
};

class Printer {
 public:
  Printer(const Graph& graph, bool anonymous, bool with_bounds = true)
      : graph_(graph),
        anonymous_(anonymous),
        with_bounds_(with_bounds),
        out_(anonymous ? &numbering_ : nullptr),
        numbers_(graph.values().size()),
        versions_(anonymous ? 0 : graph.values().size()) {}

  std::string Print() && {
    for (const ValueId id : graph_.inputs()) Argument("input ", id);
    for (const ValueId id : graph_.weights()) {
      out_ << "weight ";
      const Precision precision = graph_.value(id).precision;
      if (precision != Precision::kFloat32) out_ << Info(precision).name << " ";
      Argument("", id);
    }
    for (const Node& node : graph_.nodes()) PrintNode(node);
    out_ << (graph_.outputs().empty() ? "return" : "return ");
    Uses(graph_.outputs());
    out_ << "\n";
    return std::move(out_).Finish(graph_, with_bounds_);
  }

 private:
  void Label(ValueId id) {
    if (id == kNoValue) {
      out_ << "_";
    } else if (anonymous_) {
      out_ << "%v" << numbers_[id];
    } else {
      (out_ << "%").Name(graph_.value(id).name);
      if (numbers_[id] > 0) out_ << "#" << numbers_[id];
    }
  }

  void Define(ValueId id) {
    const Value& value = graph_.value(id);
    const int position = defined_++;
    if (value.role == Value::Role::kOmitted) {
      Label(kNoValue);
      return;
    }
    numbers_[id] = anonymous_ ? position : versions_[value.name]++;
    Label(id);
    out_.Declaration(value);
  }

  void Argument(std::string_view keyword, ValueId id) {
    out_ << keyword;
    Define(id);
    out_ << "\n";
  }

  void Uses(const std::vector<ValueId>& ids) {
    out_.Join(ids, ", ", [this](ValueId id) { Label(id); });
  }

  void PrintNode(const Node& node) {
    out_.Join(node.outputs, ", ", [this](ValueId id) { Define(id); });
    (out_ << (node.outputs.empty() ? "call " : " = ")).OpType(node);
    out_ << "(";
    Uses(node.inputs);
    (out_ << ")").Attributes(node.attrs);
    if (node.position >= 0 && !anonymous_) out_ << " @" << node.position;
    if (!node.pinned.empty()) (out_ << " pinned ").Literal(node.pinned);
    if (!node.device.empty()) (out_ << " on ").Literal(node.device);
    if (node.captures > 0) out_ << " captures " << node.captures;
    for (const auto& [name, body] : node.bodies) {
      (out_ << " body ").Name(name);
      out_ << " {\n" << Printer(*body, anonymous_, with_bounds_).Print() << "}";
    }
    out_ << "\n";
  }

  const Graph& graph_;
  bool anonymous_;
  bool with_bounds_;
  SymbolNumbering numbering_;
  Writer out_;
  int defined_ = 0;
  // By value: its place among all if anonymous, and otherwise among those of its name.
  std::vector<int> numbers_;
  absl::flat_hash_map<std::string_view, int> versions_;
};

}  // namespace

std::string PrintGraph(const Graph& graph) { return Printer(graph, /*anonymous=*/false).Print(); }

std::string PrintAnonymized(const Graph& graph) {
  return Printer(graph, /*anonymous=*/true).Print();
}

std::string PrintAnonymizedWithoutBounds(const Graph& graph) {
  return Printer(graph, /*anonymous=*/true, /*with_bounds=*/false).Print();
}

std::optional<std::string> OpSignature(const Graph& graph, const Node& node,
                                       std::span<const ValueId> results) {
  constexpr size_t kMostPorts = 16;  // The loops below take the square of it.
  if (!node.bodies.empty() || node.inputs.size() + node.outputs.size() > kMostPorts)
    return std::nullopt;
  Writer out;
  out.OpType(node);
  out.Attributes(node.attrs);
  for (const ValueId id : node.inputs) {
    out << "\n" << std::ranges::find(node.inputs, id) - node.inputs.begin();
    if (id == kNoValue) continue;
    const Value& value = graph.value(id);
    (out << (value.role == Value::Role::kWeight ? " weight" : " input")).Declaration(value);
  }
  for (const ValueId id : node.outputs) {
    const Value& value = graph.value(id);
    out << (std::ranges::count(results, id) > 0 ? "\nresult" : "\nunread");
    (out << (value.role == Value::Role::kOmitted ? " _" : "")).Declaration(value);
  }
  return std::move(out).Finish(graph);
}

}  // namespace kerf
