#include "core/payload.h"

#include <set>

#include "absl/strings/str_replace.h"
#include "core/ir/text_form.h"
#include "onnx/onnx_pb.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

constexpr std::string_view kGraph = R"(opset "" 17
dim batch <= 4
input %x: float32[batch,2]
weight %w: float32[2]
%c = Constant() {value=float32[]{0.5f}}
%s = Sub(%x, %w)
%y: float32[batch,2] = Clip(%s, _, %c)
return %y
)";

Payload Example() { return {"model:a", 3, "ort", "group", "1-2", false, GraphOf(kGraph)}; }

TEST(PayloadTest, RoundTripsAndIsAnOnnxModel) {
  const std::string bytes = Example().Serialize();
  const Payload read = Must(Payload::Parse(bytes));
  EXPECT_EQ(PrintGraph(read.graph), kGraph);
  EXPECT_EQ(std::tie(read.model_id, read.position, read.backend, read.affinity, read.ops),
            std::tuple("model:a", 3, "ort", "group", "1-2"));
  onnx::ModelProto model;
  ASSERT_TRUE(model.ParseFromString(bytes));
  EXPECT_EQ(model.graph().input_size(), 2);
}

TEST(PayloadTest, RefusesANewerFormat) {
  // Field 7450 once more, holding only format = 4.
  EXPECT_THAT(Payload::Parse(Example().Serialize() + "\xD2\xD1\x03\x02\x08\x04"),
              FailsWith("it has format 4"));
}

TEST(PayloadTest, RefusesAllThatCouldNameAFile) {
  const auto edited = [](const std::function<void(onnx::GraphProto&)>& edit) {
    onnx::ModelProto model;
    EXPECT_TRUE(model.ParseFromString(Example().Serialize()));
    edit(*model.mutable_graph());
    return Payload::Parse(model.SerializeAsString());
  };
  const auto attribute = [](onnx::GraphProto& g) {
    return g.mutable_node(0)->mutable_attribute(0);
  };
  EXPECT_THAT(edited([&](auto& g) {
                attribute(g)->mutable_t()->set_data_location(onnx::TensorProto::EXTERNAL);
              }),
              FailsWith("external data"));
  EXPECT_THAT(
      edited([&](auto& g) { attribute(g)->mutable_g()->add_initializer()->add_external_data(); }),
      FailsWith("external data"));
  EXPECT_THAT(edited([](auto& g) { g.add_initializer(); }), FailsWith("initializers"));
  EXPECT_THAT(edited([](auto& g) { g.mutable_node(1)->set_domain("com.microsoft"); }),
              FailsWith("domain"));
  const Graph context = GraphOf(R"(opset com.microsoft 1 input %x: float32[1]
      %y: float32[1] = com.microsoft::EPContext(%x) {ep_cache_context="file"} return %y)");
  EXPECT_THAT(Payload::Parse(Payload{.model_id = "m", .graph = context}.Serialize()),
              FailsWith("compiled for the host"));
}

TEST(PayloadTest, SurvivesEveryFlippedByte) {
  const std::string bytes = Example().Serialize();
  size_t refused = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] = static_cast<char>(~damaged[i]);
    const absl::StatusOr<Payload> read = Payload::Parse(damaged);
    refused += read.ok() ? 0 : 1;
    if (read.ok()) GraphOf(PrintGraph(read->graph));
  }
  EXPECT_GT(refused, bytes.size() / 2);
}

Digest FingerprintWith(std::string_view from, std::string_view to, std::string_view weight = "w",
                       const std::string& backend = "fake") {
  return Fingerprint(GraphOf(absl::StrReplaceAll(kGraph, {{from, to}})), {{Digest::Of(weight)}},
                     FakeBackend(nullptr, backend));
}

TEST(FingerprintTest, IgnoresNames) {
  EXPECT_EQ(FingerprintWith("%x", "%input"), FingerprintWith("batch", "seq3"));
}

TEST(FingerprintTest, CoversAllThatChangesTheGraph) {
  const std::vector<Digest> all = {
      FingerprintWith("", ""),
      FingerprintWith("<= 4", "<= 5"),
      FingerprintWith("Sub", "Add"),
      FingerprintWith("%x, %w", "%w, %x"),
      FingerprintWith("0.5f", "0.50000006f"),
      FingerprintWith("_, %c", "%c, _"),
      FingerprintWith("17", "18"),
      FingerprintWith("", "", "other weight"),
      FingerprintWith("", "", "w", "other backend"),
  };
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size());
}

}  // namespace
}  // namespace kerf
