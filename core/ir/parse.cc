#include <algorithm>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"

namespace kerf {
namespace {

// Splits text into tokens. The first error sticks and ends the input, so every loop stops.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), rest_(text) {}

  const absl::Status& status() const { return status_; }

  void Fail(std::string_view message) {
    const std::string_view done = text_.substr(0, text_.size() - rest_.size());
    status_.Update(Invalid("line %d: %s", 1 + std::ranges::count(done, '\n'), message));
    rest_ = {};
  }

  bool AtEnd() { return Rest().empty(); }
  bool Peek(std::string_view token) { return Rest().starts_with(token); }
  bool Accept(std::string_view token) { return absl::ConsumePrefix(&Rest(), token); }

  void Expect(std::string_view token) {
    if (!Accept(token)) Fail("expected " + Quote(token));
  }

  // Letters, digits, '_', '.' and the characters in `extra`.
  std::string_view Word(std::string_view extra = "") {
    const std::string_view rest = Rest();
    const auto* end = std::ranges::find_if_not(rest, [&](char c) {
      return absl::ascii_isalnum(c) || c == '_' || c == '.' ||
             extra.find(c) != std::string_view::npos;
    });
    const std::string_view word(rest.begin(), end);
    rest_.remove_prefix(word.size());
    if (word.empty()) Fail("expected a name or a number");
    return word;
  }

  std::string String() {
    Expect("\"");
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    std::string text;
    if (end < rest_.size() && absl::CUnescape(rest_.substr(0, end), &text)) {
      rest_.remove_prefix(end + 1);
    } else {
      Fail("malformed string");
    }
    return text;
  }

  std::string Name() { return Peek("\"") ? String() : std::string(Word()); }

  template <typename T>
  T Number() {
    return ToNumber<T>(Word("+-"));
  }

  template <typename T>
  T ToNumber(std::string_view word) {
    if (std::is_floating_point_v<T> && !absl::ConsumeSuffix(&word, "f")) Fail("expected a float");
    T number{};
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (error != std::errc() || end != word.end()) Fail(Quote(word) + " is not a number");
    return number;
  }

  // Items between commas, up to and including `close`.
  template <typename Read>
  auto List(std::string_view close, Read read) {
    std::vector<decltype(read())> items;
    if (Accept(close)) return items;
    items.push_back(read());
    while (Accept(",")) items.push_back(read());
    Expect(close);
    return items;
  }

  template <typename T>
  std::vector<T> Numbers(std::string_view close) {
    return List(close, [this] { return Number<T>(); });
  }

 private:
  std::string_view& Rest() { return rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  std::string_view text_;
  std::string_view rest_;
  absl::Status status_;
};

class Parser {
 public:
  Parser(Scanner& in, int depth) : in_(in), depth_(depth) {}

  // Reads up to the end of the text, or to the brace that closes a body.
  Graph Parse() && {
    while (!in_.AtEnd() && !in_.Peek("return")) ParseStatement();
    in_.Expect("return");
    if (in_.Peek("%")) graph_.AddOutput(ParseUse());
    while (in_.Accept(",")) graph_.AddOutput(ParseUse());
    return std::move(graph_);
  }

 private:
  using Label = std::pair<std::string, int>;

  struct Definition {
    Label label;
    Value value;
  };

  void ParseStatement() {
    if (in_.Accept("opset")) {
      const std::string domain = in_.Name();
      graph_.SetOpset(domain, in_.Number<int64_t>());
    } else if (in_.Accept("dim")) {
      const std::string name(in_.Word());
      in_.Expect("<=");
      symbols_[name] = in_.Number<int64_t>();
    } else if (in_.Accept("input")) {
      const Definition input = ParseDefinition();
      Bind(input, graph_.AddInput(input.label.first));
    } else if (in_.Accept("weight")) {
      const Precision precision = ParsePrecision();
      const Definition weight = ParseDefinition();
      Bind(weight, graph_.AddWeight(weight.label.first, std::nullopt));
      graph_.value(graph_.weights().back()).precision = precision;
    } else if (in_.Accept("call")) {
      ParseNode({});
    } else {
      ParseNode(in_.List("=", [this] { return ParseDefinition(); }));
    }
  }

  // From the back, where a name stands after those that it starts with.
  Precision ParsePrecision() {
    for (const PrecisionInfo& info : std::views::reverse(kPrecisions)) {
      if (in_.Accept(info.name)) return info.precision;
    }
    return Precision::kFloat32;
  }

  void ParseNode(const std::vector<Definition>& outputs) {
    Node node{.op = in_.Name()};
    if (in_.Accept("::")) node.domain = std::exchange(node.op, in_.Name());
    in_.Expect("(");
    node.inputs = in_.List(")", [this] { return in_.Accept("_") ? kNoValue : ParseUse(); });
    if (in_.Accept("{")) {
      const auto attrs = in_.List("}", [this] {
        std::string name = in_.Name();
        in_.Expect("=");
        return std::pair(std::move(name), ParseAttr());
      });
      node.attrs.insert(attrs.begin(), attrs.end());
    }
    if (in_.Accept("@")) node.position = in_.Number<int>();
    if (in_.Accept("pinned")) node.pinned = in_.String();
    if (in_.Accept("on ")) node.device = in_.String();
    if (in_.Accept("captures")) node.captures = in_.Number<int>();
    while (in_.Accept("body")) {
      if (depth_ == kMaxNesting) in_.Fail("graphs are nested too deeply");
      const std::string name = in_.Name();
      in_.Expect("{");
      node.bodies[name] = std::make_shared<Graph>(Parser(in_, depth_ + 1).Parse());
      in_.Expect("}");
    }

    std::vector<std::string> names;
    names.reserve(outputs.size());
    for (const Definition& output : outputs) names.push_back(output.label.first);
    const Node& added = graph_.AddNode(std::move(node), std::move(names));
    for (size_t i = 0; i < outputs.size(); ++i) Bind(outputs[i], added.outputs[i]);
  }

  Attr ParseAttr() {
    if (in_.Peek("\"")) return in_.String();
    if (in_.Accept("opaque")) return OpaqueAttr{in_.String()};
    if (in_.Accept("[")) return in_.Numbers<int64_t>("]");
    if (in_.Accept("floats[")) return in_.Numbers<float>("]");
    if (in_.Accept("strings[")) return in_.List("]", [this] { return in_.String(); });
    const std::string_view word = in_.Word("+-");
    if (in_.Peek("[")) return ParseElements(ParseType(word));
    if (word.ends_with('f')) return in_.ToNumber<float>(word);
    return in_.ToNumber<int64_t>(word);
  }

  TensorType ParseType(std::string_view dtype_name) {
    const std::optional<DType> dtype = DTypeNamed(dtype_name);
    if (!dtype) in_.Fail(Quote(dtype_name) + " is not an element type");
    if (in_.Accept("[...]")) return {.dtype = dtype.value_or(DType::kFloat32), .ranked = false};
    return {dtype.value_or(DType::kFloat32), ParseShape()};
  }

  Shape ParseShape() {
    in_.Expect("[");
    return in_.List("]", [this] {
      if (in_.Peek("-")) return Dim(in_.Number<int64_t>());
      const std::string_view text = in_.Word("+*");
      const std::optional<Dim> dim = ParseDim(text, symbols_);
      if (!dim) in_.Fail(Quote(text) + " is not a size made of declared dims");
      return dim.value_or(0);
    });
  }

  Tensor ParseElements(const TensorType& type) {
    in_.Expect("{");
    switch (type.dtype) {
      case DType::kInt32:
        return Tensor::Of(type.dtype, type.Bounds(), in_.Numbers<int32_t>("}"));
      case DType::kInt64:
        return Tensor::Of(type.dtype, type.Bounds(), in_.Numbers<int64_t>("}"));
      case DType::kFloat32:
        return Tensor::Of(type.dtype, type.Bounds(), in_.Numbers<float>("}"));
      default:
        Tensor tensor{type.dtype, type.Bounds(), in_.String()};
        in_.Expect("}");
        return tensor;
    }
  }

  Label ParseLabel() {
    in_.Expect("%");
    std::string name = in_.Name();
    return {std::move(name), in_.Accept("#") ? in_.Number<int>() : 0};
  }

  Definition ParseDefinition() {
    if (in_.Accept("_")) return {.value = {.role = Value::Role::kOmitted}};
    Definition definition{.label = ParseLabel()};
    Value& value = definition.value;
    if (in_.Accept("holds")) {
      value.contents = std::make_shared<Tensor>(ParseElements(ParseType(in_.Word())));
      value.type = value.contents->type();
    } else if (in_.Accept(":")) {
      if (in_.Peek("\"")) {
        value.opaque_type = in_.String();
      } else {
        value.type = ParseType(in_.Word());
      }
      if (in_.Accept("is")) value.elements = ParseShape();
    }
    return definition;
  }

  ValueId ParseUse() {
    const Label label = ParseLabel();
    if (const auto found = values_.find(label); found != values_.end()) return found->second;
    in_.Fail(Quote(label.first) + " is not defined");
    return kNoValue;
  }

  void Bind(const Definition& definition, ValueId id) {
    Value& value = graph_.value(id);
    if (definition.value.role == Value::Role::kOmitted) {
      if (value.role != Value::Role::kResult) in_.Fail("only a node's output can be left out");
      value.role = Value::Role::kOmitted;
      return;
    }
    value.type = definition.value.type;
    value.elements = definition.value.elements;
    value.opaque_type = definition.value.opaque_type;
    value.contents = definition.value.contents;
    if (!values_.try_emplace(definition.label, id).second) {
      in_.Fail(Quote(definition.label.first) + " is defined twice");
    }
  }

  Scanner& in_;
  int depth_;
  Graph graph_;
  SymbolBounds symbols_;
  absl::flat_hash_map<Label, ValueId> values_;
};

}  // namespace

absl::StatusOr<Graph> ParseGraph(std::string_view text) {
  Scanner in(text);
  Graph graph = Parser(in, 0).Parse();
  if (!in.AtEnd()) in.Fail("expected the end of the graph");
  KERF_RETURN_IF_ERROR(in.status());
  KERF_RETURN_IF_ERROR(Verify(graph));
  return graph;
}

}  // namespace kerf
