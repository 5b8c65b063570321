#include "server/store/s3/s3_bucket.h"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/platform/Environment.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/core/utils/threading/PooledThreadExecutor.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/transfer/TransferManager.h>
#include <unistd.h>

#include <sstream>

#include "base/status.h"

namespace kerf {
namespace {

namespace model = Aws::S3::Model;
using Aws::Http::HttpResponseCode;

constexpr size_t kPartBytes = size_t{16} << 20;
constexpr size_t kMostParts = 10'000;
constexpr size_t kPartsAtOnce = 4;

class Sdk {
 public:
  Sdk() {
    options_.cryptoOptions.initAndCleanupOpenSSL = false;  // gRPC uses it too.
    Aws::InitAPI(options_);
  }
  ~Sdk() { Aws::ShutdownAPI(options_); }
  Sdk(const Sdk&) = delete;
  Sdk& operator=(const Sdk&) = delete;

 private:
  Aws::SDKOptions options_;
};

// The bundled libcurl would look in the folder that it was installed to.
std::string Authorities() {
  std::string chosen = Aws::Environment::GetEnv("AWS_CA_BUNDLE");
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (chosen.empty() && access(path, R_OK) == 0) chosen = path;
  }
  return chosen;
}

Aws::S3::S3ClientConfiguration ConfigurationFor(const BucketAddress& address) {
  Aws::S3::S3ClientConfiguration config;
  if (!address.endpoint.empty()) {
    config.endpointOverride = address.endpoint;
    config.useVirtualAddressing = false;
  }
  config.caFile = Authorities();
  config.maxConnections = 64;
  // Callers retry too, and should hear of an outage soon. The second is a limit on silence.
  config.connectTimeoutMs = 2000;
  config.requestTimeoutMs = 10'000;
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(/*maxRetries=*/2);
  // Many other servers refuse the SDK's trailing checksums, and all check a Content-MD5.
  config.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                           Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  config.disableExpectHeader = true;
  return config;
}

// Bytes as a request's body, without a copy.
class Body : public std::iostream {
 public:
  explicit Body(std::string_view bytes)
      : std::iostream(&buffer_),
        buffer_(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), bytes.size()) {}

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

template <typename Request>
void SetBody(Request& request, std::string_view bytes) {
  using Aws::Utils::HashingUtils;
  const auto body = std::make_shared<Body>(bytes);
  request.SetContentMD5(HashingUtils::Base64Encode(HashingUtils::CalculateMD5(*body)));
  request.SetContentLength(std::ssize(bytes));
  request.SetBody(body);
}

template <typename Request>
void SetCondition(Request& request, const Bucket::Condition& condition) {
  if (condition && condition->empty()) request.SetIfNoneMatch("*");
  if (condition && !condition->empty()) request.SetIfMatch(*condition);
}

class S3Bucket final : public Bucket {
 public:
  explicit S3Bucket(BucketAddress address)
      : address_(std::move(address)),
        client_(std::make_shared<Aws::S3::S3Client>(ConfigurationFor(address_))) {}

  absl::StatusOr<std::vector<Object>> List(const std::string& prefix) override {
    model::ListObjectsV2Request request;
    request.WithBucket(address_.bucket).SetPrefix(address_.prefix + prefix);
    for (std::vector<Object> objects;;) {
      const auto outcome = client_->ListObjectsV2(request);
      if (!outcome.IsSuccess()) return Unavailable("list", prefix, outcome.GetError());
      const model::ListObjectsV2Result& page = outcome.GetResult();
      for (const model::Object& object : page.GetContents()) {
        objects.push_back({object.GetKey().substr(address_.prefix.size()), object.GetSize(),
                           object.GetETag(), object.GetLastModified().UnderlyingTimestamp()});
      }
      if (!page.GetIsTruncated()) return objects;
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
  }

  absl::StatusOr<Object> Stat(const std::string& key) override {
    const auto outcome = client_->HeadObject(For<model::HeadObjectRequest>(key));
    if (!outcome.IsSuccess()) return ReadFailure(key, outcome.GetError());
    const model::HeadObjectResult& object = outcome.GetResult();
    return Object{key, object.GetContentLength(), object.GetETag(),
                  object.GetLastModified().UnderlyingTimestamp()};
  }

  absl::StatusOr<std::string> Read(const std::string& key, std::optional<Range> range) override {
    auto request = For<model::GetObjectRequest>(key);
    if (range)
      request.SetRange(
          absl::StrFormat("bytes=%d-%d", range->offset, range->offset + range->bytes - 1));
    const auto outcome = client_->GetObject(request);
    if (!outcome.IsSuccess()) {
      if (outcome.GetError().GetResponseCode() == HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE)
        return "";
      return ReadFailure(key, outcome.GetError());
    }
    // An answer in chunks has no Content-Length. libcurl fails one that ends early either way.
    std::ostringstream bytes;
    bytes << outcome.GetResult().GetBody().rdbuf();
    return std::move(bytes).str();
  }

  absl::StatusOr<std::string> Write(const std::string& key, std::string_view bytes,
                                    const Condition& condition) override {
    if (bytes.size() > kPartBytes && !condition) return WriteInParts(key, bytes);
    auto request = For<model::PutObjectRequest>(key);
    SetBody(request, bytes);
    SetCondition(request, condition);
    const auto outcome = client_->PutObject(request);
    if (!outcome.IsSuccess()) return WriteFailure("write", key, condition, outcome.GetError());
    return outcome.GetResult().GetETag();
  }

  absl::Status Remove(const std::string& key, const Condition& condition) override {
    auto request = For<model::DeleteObjectRequest>(key);
    if (condition) request.SetIfMatch(*condition);
    const auto outcome = client_->DeleteObject(request);
    return outcome.IsSuccess() ? absl::OkStatus()
                               : WriteFailure("remove", key, condition, outcome.GetError());
  }

 private:
  template <typename Request>
  Request For(const std::string& key) const {
    Request request;
    request.WithBucket(address_.bucket).SetKey(address_.prefix + key);
    return request;
  }

  absl::StatusOr<std::string> WriteInParts(const std::string& key, std::string_view bytes) {
    namespace transfer = Aws::Transfer;
    Aws::Utils::Threading::PooledThreadExecutor executor(kPartsAtOnce);
    transfer::TransferManagerConfiguration config(&executor);
    config.s3Client = client_;
    config.bufferSize = std::max(kPartBytes, (bytes.size() / kMostParts) + 1);
    config.transferBufferMaxHeapSize =
        std::min(kPartsAtOnce, (bytes.size() / config.bufferSize) + 1) * config.bufferSize;
    config.computeContentMD5 = true;
    config.checksumAlgorithm = model::ChecksumAlgorithm::NOT_SET;
    const auto manager = transfer::TransferManager::Create(config);
    const auto upload = manager->UploadFile(std::make_shared<Body>(bytes), address_.bucket,
                                            address_.prefix + key, "application/octet-stream", {});
    upload->WaitUntilFinished();
    const bool completed = upload->GetStatus() == transfer::TransferStatus::COMPLETED;
    const Aws::S3::S3Error error = upload->GetLastError();
    // The bucket would keep, and bill, the parts that it has.
    if (!completed && !upload->GetMultiPartId().empty()) {
      client_->AbortMultipartUpload(
          For<model::AbortMultipartUploadRequest>(key).WithUploadId(upload->GetMultiPartId()));
    }
    // Its tasks hold the manager, and the manager's last holder must not be one of these threads.
    executor.WaitUntilStopped();
    if (completed) return "";
    return Unavailable("write", key, error);
  }

  absl::Status ReadFailure(const std::string& key, const Aws::S3::S3Error& error) const {
    if (IsNoSuchKey(error)) return absl::NotFoundError("the bucket has no object " + key);
    return Unavailable("read", key, error);
  }

  // A conflict is how S3 answers one of two conditional writes that overlap.
  absl::Status WriteFailure(std::string_view action, const std::string& key,
                            const Condition& condition, const Aws::S3::S3Error& error) const {
    const HttpResponseCode code = error.GetResponseCode();
    if (condition && (code == HttpResponseCode::PRECONDITION_FAILED ||
                      code == HttpResponseCode::CONFLICT || IsNoSuchKey(error)))
      return absl::AbortedError("the bucket's object " + key + " has changed");
    return Unavailable(action, key, error);
  }

  static bool IsNoSuchKey(const Aws::S3::S3Error& error) {
    return error.GetResponseCode() == HttpResponseCode::NOT_FOUND &&
           error.GetErrorType() != Aws::S3::S3Errors::NO_SUCH_BUCKET;
  }

  absl::Status Unavailable(std::string_view action, const std::string& key,
                           const Aws::S3::S3Error& error) const {
    std::string cause = error.GetMessage();
    if (const int code = static_cast<int>(error.GetResponseCode()); code > 0)
      cause = absl::StrFormat("HTTP %d %s: %s", code, error.GetExceptionName(), cause);
    return Error(absl::StatusCode::kUnavailable, "the bucket is unavailable: cannot %s %s%s: %s",
                 action, address_.ToString(), key, cause);
  }

  const BucketAddress address_;
  const Sdk sdk_;
  const std::shared_ptr<Aws::S3::S3Client> client_;
};

}  // namespace

void KerfOpenS3Bucket(const BucketAddress& address, std::unique_ptr<Bucket>& bucket) {
  bucket = std::make_unique<S3Bucket>(address);
}

}  // namespace kerf
