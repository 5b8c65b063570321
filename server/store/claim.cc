#include "server/store/claim.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace kerf {
namespace {

constexpr int kRenewalsInALifetime = 8;
constexpr int kLooksInALifetime = 100;

std::string RandomOwner() {
  std::random_device random;
  return absl::StrCat(random(), "-", random(), "-", random(), "-");
}

}  // namespace

Claim::Claim(Bucket& bucket, std::string key, std::chrono::milliseconds lifetime)
    : bucket_(bucket), key_(std::move(key)), lifetime_(lifetime), owner_(RandomOwner()) {}

absl::StatusOr<std::unique_ptr<Claim>> Claim::Take(Bucket& bucket, std::string key,
                                                   std::chrono::milliseconds lifetime,
                                                   const Cancelled& cancelled) {
  std::unique_ptr<Claim> claim(new Claim(bucket, std::move(key), lifetime));
  absl::Status written = claim->Write();
  for (Stopwatch unchanged; absl::IsAborted(written);) {
    if (IsSet(cancelled)) return absl::CancelledError("the wait for another replica has ended");
    std::this_thread::sleep_for(lifetime / kLooksInALifetime);
    const std::chrono::nanoseconds before_looking = unchanged.elapsed();
    const absl::StatusOr<Bucket::Object> holder = bucket.Stat(claim->key_);
    KERF_RETURN_IF_ERROR(UnlessNotFound(holder.status()));
    const std::string etag = holder.ok() ? holder->etag : "";
    const bool changed = std::exchange(claim->etag_, etag) != etag;
    if (changed) unchanged = Stopwatch();
    if (etag.empty() || (!changed && before_looking > lifetime)) written = claim->Write();
  }
  KERF_RETURN_IF_ERROR(written);
  claim->renewer_ = std::make_unique<PeriodicTask>(
      lifetime / kRenewalsInALifetime, [ours = claim.get()] { ours->Write().IgnoreError(); });
  return claim;
}

Claim::~Claim() {
  renewer_.reset();
  // If it stays, the next to want it waits out its lifetime.
  if (is_held()) bucket_.Remove(key_, {}).IgnoreError();
}

bool Claim::is_held() const {
  const MutexLock lock(mutex_);
  return since_written_ && since_written_->elapsed() < lifetime_ / 2;
}

absl::Status Claim::Write() {
  const Stopwatch sent;
  const std::string contents = absl::StrCat(owner_, ++writes_);  // New ones give a new ETag.
  const absl::StatusOr<std::string> etag = bucket_.Write(key_, contents, etag_);
  if (etag.ok()) {
    etag_ = *etag;
  } else if (!absl::IsAborted(etag.status()) || Recognize() != contents) {
    return etag.status();
  }
  const MutexLock lock(mutex_);
  since_written_ = sent;
  return absl::OkStatus();
}

std::optional<std::string> Claim::Recognize() {
  // In this order, since an object that is ours afterwards was ours before.
  const absl::StatusOr<Bucket::Object> object = bucket_.Stat(key_);
  if (!object.ok()) return std::nullopt;
  absl::StatusOr<std::string> contents = bucket_.Read(key_, {});
  if (!contents.ok() || !contents->starts_with(owner_)) return std::nullopt;
  etag_ = object->etag;
  return *std::move(contents);
}

}  // namespace kerf
