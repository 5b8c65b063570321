#pragma once

#include "server/common/metrics.h"
#include "server/store/s3/s3_bucket.h"

namespace kerf {

// From the values of --remote-store and --remote-endpoint.
absl::StatusOr<BucketAddress> ParseBucketAddress(std::string_view url, std::string_view endpoint);

// Loads the module with the AWS SDK. `metrics` counts the bucket's requests, and must outlive it.
absl::StatusOr<std::unique_ptr<Bucket>> OpenBucket(const BucketAddress& address, Metrics& metrics);

}  // namespace kerf
