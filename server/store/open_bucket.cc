#include "server/store/open_bucket.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "server/common/module.h"

namespace kerf {
namespace {

class CountedBucket final : public Bucket {
 public:
  CountedBucket(std::unique_ptr<Bucket> bucket, Metrics& metrics)
      : bucket_(std::move(bucket)), metrics_(metrics) {}

  absl::StatusOr<std::vector<Object>> List(const std::string& prefix) override {
    const Stopwatch watch;
    auto objects = bucket_->List(prefix);
    Count("list", objects.status(), 0, watch);
    return objects;
  }

  absl::StatusOr<Object> Stat(const std::string& key) override {
    const Stopwatch watch;
    auto object = bucket_->Stat(key);
    Count("stat", object.status(), 0, watch);
    return object;
  }

  absl::StatusOr<std::string> Read(const std::string& key, std::optional<Range> range) override {
    const Stopwatch watch;
    auto bytes = bucket_->Read(key, range);
    Count("read", bytes.status(), bytes.ok() ? bytes->size() : 0, watch);
    return bytes;
  }

  absl::StatusOr<std::string> Write(const std::string& key, std::string_view bytes,
                                    const Condition& condition) override {
    const Stopwatch watch;
    auto etag = bucket_->Write(key, bytes, condition);
    Count("write", etag.status(), etag.ok() ? bytes.size() : 0, watch);
    return etag;
  }

  absl::Status Remove(const std::string& key, const Condition& condition) override {
    const Stopwatch watch;
    absl::Status status = bucket_->Remove(key, condition);
    Count("remove", status, 0, watch);
    return status;
  }

 private:
  void Count(std::string_view operation, const absl::Status& status, size_t bytes,
             const Stopwatch& watch) {
    metrics_.CountBucketRequest(operation, absl::IsUnavailable(status), bytes, watch.seconds());
  }

  std::unique_ptr<Bucket> bucket_;
  Metrics& metrics_;
};

}  // namespace

absl::StatusOr<BucketAddress> ParseBucketAddress(std::string_view url, std::string_view endpoint) {
  constexpr std::string_view kScheme = "s3://";
  std::vector<std::string> segments;
  if (url.starts_with(kScheme))
    segments = absl::StrSplit(url.substr(kScheme.size()), '/', absl::SkipEmpty());
  if (segments.empty() || Printable(url) != url)
    return Invalid("--remote-store %s is not s3://BUCKET or s3://BUCKET/PREFIX", Quote(url));
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
    return Invalid("--remote-endpoint %s must start with https:// or http://", Quote(endpoint));
  BucketAddress address{.bucket = segments[0],
                        .endpoint = std::string(absl::StripSuffix(endpoint, "/"))};
  for (const std::string& segment : std::span(segments).subspan(1))
    absl::StrAppend(&address.prefix, segment, "/");
  return address;
}

absl::StatusOr<std::unique_ptr<Bucket>> OpenBucket(const BucketAddress& address, Metrics& metrics) {
  KERF_ASSIGN_OR_RETURN(void* entry, LoadModule("lib/kerf/libkerf_s3.so", "KerfOpenS3Bucket"));
  std::unique_ptr<Bucket> bucket;
  reinterpret_cast<decltype(&KerfOpenS3Bucket)>(entry)(address, bucket);
  return std::make_unique<CountedBucket>(std::move(bucket), metrics);
}

}  // namespace kerf
