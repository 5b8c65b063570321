#include "client/transport/messages.h"

#include <array>

#include "client/transport/outgoing.h"
#include "tests/unit/client/testing.h"
#include "tests/unit/client/wire.h"

namespace kerf::transport {
namespace {

using wire::BytesField;
using wire::IntField;
using wire::RawOutput;
using wire::TensorMetadata;

std::string Drain(Outgoing message) {
  std::string bytes(message.size(), '\0');
  EXPECT_EQ(message.TakeInto(bytes), bytes.size());
  return bytes;
}

std::vector<std::string> DescribeOutputs(std::string_view response) {
  std::vector<std::string> outputs;
  DecodeInfer(response, [&](const TensorView& output) {
    outputs.push_back(std::string(output.name) + " " + Describe(output.dtype, output.dims) + " " +
                      std::string(output.bytes));
  });
  return outputs;
}

TEST(OutgoingTest, GivesItsPiecesInOrderThroughBuffersOfAnySize) {
  for (unsigned seed = 1; seed <= 50; ++seed) {
    Random random(seed);
    const std::string first = random.Bytes(random.Between(0, 3));
    const std::string second = random.Bytes(random.Between(0, 300));
    Outgoing built("head");
    built.Borrow(first);
    built.Borrow({});
    built.BorrowAsField(300, second);
    built.Prepend("prefix");
    Outgoing message = std::move(built);

    std::string taken;
    while (message.size() > 0) {
      std::string buffer(random.Between(1, 40), '\0');
      const size_t expected = std::min(buffer.size(), message.size());
      ASSERT_EQ(message.TakeInto(buffer), expected);
      taken += buffer.substr(0, expected);
    }
    EXPECT_EQ(taken, "prefixhead" + first + BytesField(300, second)) << "seed " << seed;
  }
}

TEST(OutgoingTest, WritesLengthsOnBothSidesOfAVarintsByte) {
  for (const size_t size : {0, 127, 128, 16'383, 16'384}) {
    const std::string bytes(size, 'x');
    Outgoing message;
    message.BorrowAsField(7, bytes);
    EXPECT_EQ(Drain(std::move(message)), BytesField(7, bytes)) << size;
  }
}

TEST(OutgoingTest, ReadsWhatItBorrowsInPlace) {
  std::string bytes = "before";
  Outgoing message;
  message.Borrow(bytes);
  bytes[0] = 'B';
  EXPECT_EQ(Drain(std::move(message)), "Before");
}

TEST(MessagesTest, ARunKeepsAnEntryForAnEmptyInput) {
  const std::array<int64_t, 2> empty{0, 3};
  const std::array<TensorView, 2> inputs{
      {{"e", DType::kInt64, empty, {}}, {"s", DType::kFloat32, {}, "abcd"}}};
  EXPECT_EQ(Drain(EncodeInfer({"m:0", "v"}, inputs)),
            BytesField(1, "m:0") + BytesField(2, "v") + TensorMetadata("e", "INT64", {0, 3}) +
                TensorMetadata("s", "FP32", {}) + BytesField(7, "") + BytesField(7, "abcd"));
}

TEST(MessagesTest, OnlyAWeightsFirstPieceNamesIt) {
  const HashedWeight weight{{"w", DType::kUInt8, {}, "abcde"}, Digest::Of("abcde")};
  EXPECT_EQ(Drain(EncodeUploadPiece(weight, 0, 3)),
            BytesField(1, weight.digest.hex()) + IntField(2, 5) + BytesField(3, "abc"));
  EXPECT_EQ(Drain(EncodeUploadPiece(weight, 3, 3)), BytesField(3, "de"));
}

TEST(MessagesTest, FindsTheAffinityBehindAModel) {
  const std::string model = IntField(1, 8) + BytesField(7, "graph");
  EXPECT_EQ(AffinityOfPayload(model + BytesField(7450, BytesField(5, "key"))), "key");
  EXPECT_EQ(AffinityOfPayload(model), std::nullopt);
  EXPECT_EQ(AffinityOfPayload("\xff"), std::nullopt);
}

TEST(MessagesTest, DecodesAGrantAndSkipsFieldsThatItDoesNotKnow) {
  const ModelVersion model =
      DecodeAcquire(BytesField(1, "m:0") + BytesField(2, "v") + BytesField(4, "a") +
                    BytesField(99, "new") + BytesField(4, "b") + IntField(5, 4096));
  EXPECT_EQ(model.name, "m:0");
  EXPECT_EQ(model.version, "v");
  EXPECT_EQ(model.inputs, (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(model.max_run_bytes, 4096);
}

TEST(MessagesTest, DecodesScalarsAndEmptyOutputs) {
  EXPECT_EQ(DescribeOutputs(TensorMetadata("s", "FP32", {}) + TensorMetadata("e", "BOOL", {4, 0}) +
                            RawOutput("abcd") + RawOutput("")),
            (std::vector<std::string>{"s float32[] abcd", "e bool[4,0] "}));
}

TEST(MessagesTest, RefusesOutputsThatDisagreeWithTheirBytes) {
  constexpr int64_t kWrapsToZero = int64_t{1} << 62;
  const std::string four = RawOutput("abcd");
  for (const std::string& response : {
           TensorMetadata("y", "FP32", {2}) + four,
           TensorMetadata("y", "UINT8", {3}) + four,
           TensorMetadata("y", "UINT8", {-2, -2}) + four,
           TensorMetadata("y", "UINT8", {0, -1}) + RawOutput(""),
           TensorMetadata("y", "FP32", {kWrapsToZero}) + RawOutput(""),
           TensorMetadata("y", "BYTES", {4}) + four,
           TensorMetadata("y", "", {4}) + four,
           TensorMetadata("y", "FP32", {1}),
           TensorMetadata("y", "FP32", {1}) + four + RawOutput(""),
           TensorMetadata("\xff", "FP32", {1}) + four,
       }) {
    EXPECT_EQ(ErrorOf([&] { DescribeOutputs(response); }).code(), Code::kInternal)
        << testing::PrintToString(response);
  }
}

TEST(MessagesTest, RefusesEachTruncation) {
  const std::string run = TensorMetadata("y", "FP32", {1}) + RawOutput("abcd");
  for (size_t size = 1; size < run.size(); ++size)
    EXPECT_EQ(ErrorOf([&] { DescribeOutputs(run.substr(0, size)); }).code(), Code::kInternal);
  const std::string name = BytesField(1, "name");
  for (size_t size = 1; size < name.size(); ++size) {
    EXPECT_EQ(ErrorOf([&] { DecodeAcquire(name.substr(0, size)); }).code(), Code::kInternal);
    EXPECT_EQ(ErrorOf([&] { DecodeFindMissing(name.substr(0, size)); }).code(), Code::kInternal);
  }
}

}  // namespace
}  // namespace kerf::transport
