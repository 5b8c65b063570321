#include "server/catalog.h"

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
    WeightUpload upload = Must(catalog_.store().BeginUpload(Digest::Of(bytes), std::ssize(bytes)));
    EXPECT_THAT(upload.Append(bytes), IsOk());
    EXPECT_THAT(upload.Commit(), IsOk());
    return Digest::Of(bytes);
  }

  absl::StatusOr<Catalog::Acquired> Acquire(const Digest& weight,
                                            const std::string& payload = PayloadOf()) {
    return catalog_.Acquire(payload, {{{"w", DType::kInt32, {1}, weight}}},
                            /*only_if_registered=*/false, nullptr);
  }

  static Digest LatestWeight(Catalog& catalog) {
    return Must(catalog.Find({"m", 0}, ""))->weights.at(0);
  }

  // A sanitizer reserves more memory than any cap allows.
  static Config Uncapped() {
    Config config;
    config.limits.compile_memory_bytes = 0;
    return config;
  }

  TemporaryFolder folder_;
  Config config_ = Uncapped();
  Metrics metrics_;
  std::unique_ptr<Volume> volume_ = Must(Volume::Open(folder_.path(), config_.limits.store_bytes));
  std::unique_ptr<Engines> engines_ = Must(Engines::Load(config_, metrics_));
  Gate runs_{"runs", 1, 0};
  GraphCache graphs_{config_.limits.graph_memory_bytes};
  Catalog::Shared shared_{config_, *volume_, *engines_, graphs_, runs_, metrics_};
  Catalog catalog_{"", shared_};
};

TEST_F(CatalogTest, AnOldWorkerDoesNotRollANameBack) {
  const Digest old_weight = Upload("old!");
  const Digest new_weight = Upload("new!");
  for (const Digest& weight : {old_weight, new_weight, old_weight}) Must(Acquire(weight));
  EXPECT_EQ(LatestWeight(catalog_), new_weight);

  Catalog restarted("", shared_);
  ASSERT_THAT(restarted.registry().Refresh(), IsOk());
  EXPECT_EQ(LatestWeight(restarted), new_weight);
  EXPECT_EQ(restarted.registry().VersionsOf({"m", 0}).size(), 2);
}

TEST_F(CatalogTest, ARepeatedTransformIsRecordedAgainOnlyIfThatChangesSomething) {
  const Digest old_weight = Upload("old!");
  const auto transform = [&](const Digest& weight) {
    Must(catalog_.Register({{{PayloadOf(), std::vector{weight}}}}, {}, /*compile=*/false, nullptr));
    return ListFolder(folder_.path() / "records");
  };
  const std::vector<FileInfo> first = transform(old_weight);
  EXPECT_EQ(transform(old_weight), first);
  fs::resize_file(first.at(0).path, 1);
  EXPECT_EQ(transform(old_weight).at(0).bytes, first[0].bytes);
  transform(Upload("new!"));
  transform(old_weight);
  EXPECT_EQ(LatestWeight(catalog_), old_weight);
}

TEST_F(CatalogTest, AMissingWeightIsNamedAndRegistersNothing) {
  const auto result = Acquire(Digest::Of("none"));
  EXPECT_TRUE(absl::IsFailedPrecondition(result.status()));
  EXPECT_THAT(result, FailsWith("lacks weight 'w' of model 'm:0'"));
  EXPECT_TRUE(catalog_.registry().Snapshot().empty());
  EXPECT_EQ(graphs_.totals().leases, 0);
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
  Catalog restarted("", shared_);
  ASSERT_THAT(restarted.registry().Refresh(), IsOk());
  EXPECT_TRUE(restarted.registry().Snapshot().empty());
  EXPECT_TRUE(fs::exists(folder_.path() / "damaged" / ("records-" + record.filename().string())));
}

}  // namespace
}  // namespace kerf
