#include "base/address.h"
#include "base/digest.h"
#include "base/dtype.h"
#include "base/name_pool.h"
#include "base/text.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

TEST(DigestTest, IsSha256) {
  // The example in FIPS 180-2.
  const Digest digest = Digest::Of("abc");
  EXPECT_EQ(digest.hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Digest::Parse(digest.hex()), digest);
  EXPECT_EQ(Digest::Parse(std::string(61, '0') + "/.."), std::nullopt);
}

TEST(DigestTest, FieldsDoNotRunTogether) {
  EXPECT_NE(Hasher().Field("a:1").Field("2").Finish(), Hasher().Field("a").Field(":12").Finish());
}

TEST(TextTest, EscapesWhatATerminalWouldActOn) {
  EXPECT_EQ(Printable("größe\n\x1b\xC2\x9B\xFF."), R"(größe\x0A\x1B\xC2\x9B\xFF.)");
  EXPECT_EQ(Quote(std::string(1000, 'a')).size(), 261);
}

TEST(TextTest, PercentEncodingRoundTrips) {
  EXPECT_EQ(PercentEncode("a b/ü%"), "a%20b%2F%C3%BC%25");
  EXPECT_EQ(PercentDecode("a%20b%2F%C3%BC%25"), "a b/ü%");
  EXPECT_EQ(PercentDecode("100% %zz %4"), "100% %zz %4");
}

TEST(DTypeTest, SizesDoNotOverflow) {
  EXPECT_EQ(ByteSize(DType::kInt64, {{2, 3}}), 48);
  EXPECT_EQ(ByteSize(DType::kInt64, {{int64_t{1} << 31, int64_t{1} << 31}}), std::nullopt);
  EXPECT_EQ(ByteSize(DType::kInt64, {{-1, -1}}), std::nullopt);
}

TEST(NamePoolTest, SkipsNamesThatLookLikeItsOwn) {
  NamePool names;
  names.Reserve("h_1");
  EXPECT_EQ(names.Take("h"), "h");
  EXPECT_EQ(names.Take("h"), "h_2");
  EXPECT_EQ(names.Take("h_2"), "h_2_1");
}

TEST(AddressTest, KnowsItsThreeForms) {
  for (const char* good : {"localhost:1", "[::1]:7450", "unix:kerf.sock", "unix:///run/k"}) {
    EXPECT_TRUE(IsWellFormedAddress(good)) << good;
  }
  for (const char* bad : {"", "7450", ":1", "a:65536", "a:1x", "::1:80", "http://a:1", "unix:"}) {
    EXPECT_FALSE(IsWellFormedAddress(bad)) << bad;
  }
  EXPECT_TRUE(Resolve("127.0.0.2:1").at(0).is_local());
  EXPECT_FALSE(Resolve("0.0.0.0:1").at(0).is_local());
}

}  // namespace
}  // namespace kerf
