#include "server/catalog.h"

#include "backends/onnxifi/loader.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

class CatalogTest : public testing::Test {
 protected:
  static std::string PayloadOf(const std::string& op = "Add", const std::string& backend = "ort") {
    const Graph graph = GraphOf(R"(opset "" 17 input %x: int32[1] weight %w: int32[1]
                                   %y: int32[1] = )" +
                                op + "(%x, %w) return %y");
    return Payload{"m", 0, backend, "m", "4-6", false, graph}.Serialize();
  }

  Digest Upload(std::string_view bytes) {
    WeightUpload upload = Must(store_.BeginUpload(Digest::Of(bytes), bytes.size()));
    EXPECT_THAT(upload.Append(bytes), IsOk());
    EXPECT_THAT(upload.Commit(), IsOk());
    return Digest::Of(bytes);
  }

  absl::StatusOr<Catalog::Acquired> Acquire(const Digest& weight,
                                            const std::string& payload = PayloadOf()) {
    return catalog_.Acquire(payload, {{{"w", DType::kInt32, {1}, weight}}});
  }

  static Digest LatestWeight(const Catalog& catalog) {
    return Must(catalog.names().Find({"m", 0}, ""))->weights.at(0);
  }

  TemporaryFolder folder_;
  Store store_ = Must(Store::Open(folder_.path()));
  std::array<std::unique_ptr<Engine>, 1> engines_ = {
      Must(onnxifi::LoadEngine("ort", KERF_ORT_BACKEND, onnxifi::Layout::kFoxi))};
  Metrics metrics_;
  Catalog catalog_{store_, engines_, metrics_};
};

TEST_F(CatalogTest, AnOldWorkerDoesNotRollANameBack) {
  const Digest old_weight = Upload("old!");
  const Digest new_weight = Upload("new!");
  for (const Digest& weight : {old_weight, new_weight, old_weight}) Must(Acquire(weight));
  EXPECT_EQ(LatestWeight(catalog_), new_weight);

  Catalog restarted(store_, engines_, metrics_);
  ASSERT_THAT(restarted.Restore(), IsOk());
  EXPECT_EQ(LatestWeight(restarted), new_weight);
  EXPECT_EQ(restarted.names().VersionsOf({"m", 0}).size(), 2);
}

TEST_F(CatalogTest, AMissingWeightIsNamedAndRegistersNothing) {
  const auto result = Acquire(Digest::Of("none"));
  EXPECT_TRUE(absl::IsFailedPrecondition(result.status()));
  EXPECT_THAT(result, FailsWith("lacks weight 'w' of model 'm:0'"));
  EXPECT_TRUE(catalog_.names().Snapshot().empty());
  EXPECT_EQ(catalog_.graphs().LeaseCount(), 0);
}

TEST_F(CatalogTest, ADigestOfTheWrongSizeNeverReachesTheBackend) {
  EXPECT_THAT(Acquire(Upload("no")), FailsWith("its digest names 2 bytes"));
}

TEST_F(CatalogTest, AFailedCompileNamesTheOpsToBlock) {
  EXPECT_THAT(Acquire(Upload("four"), PayloadOf("Frobnicate")), FailsWith("--block 4-6"));
}

TEST_F(CatalogTest, AnUnknownBackendIsNamed) {
  EXPECT_THAT(Acquire(Upload("four"), PayloadOf("Add", "tpu")), FailsWith("backend 'tpu'"));
}

TEST_F(CatalogTest, ADamagedRecordIsSetAside) {
  Must(Acquire(Upload("four")));
  const fs::path record = fs::directory_iterator(folder_.path() / "records")->path();
  fs::resize_file(record, fs::file_size(record) / 2);
  Catalog restarted(store_, engines_, metrics_);
  ASSERT_THAT(restarted.Restore(), IsOk());
  EXPECT_TRUE(restarted.names().Snapshot().empty());
  EXPECT_TRUE(fs::exists(folder_.path() / "damaged" / record.filename()));
}

}  // namespace
}  // namespace kerf
