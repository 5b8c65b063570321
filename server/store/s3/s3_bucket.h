#pragma once

#include <memory>
#include <string>

#include "server/store/bucket.h"

namespace kerf {

struct BucketAddress {
  std::string ToString() const { return "s3://" + bucket + "/" + prefix; }

  std::string bucket;
  // Empty, or ends with a slash.
  std::string prefix;
  // Empty for the SDK's own choice.
  std::string endpoint;
};

// The one entry point of libkerf_s3.so, which only the kerfd of the same build may load. Sends no
// request to the bucket. A process can have one such bucket at a time.
extern "C" void KerfOpenS3Bucket(const BucketAddress& address, std::unique_ptr<Bucket>& bucket);

}  // namespace kerf
