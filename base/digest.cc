#include "base/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <stdexcept>

namespace kerf {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

void Require(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL cannot compute SHA-256");
}

}  // namespace

Digest Digest::Of(std::string_view bytes) { return Hasher().Append(bytes).Finish(); }

std::optional<Digest> Digest::Parse(std::string_view hex) {
  if (hex.size() != kHexSize) return std::nullopt;
  if (hex.find_first_not_of(kHexDigits) != std::string_view::npos) return std::nullopt;
  return Digest(std::string(hex));
}

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Given EVP_sha256(), OpenSSL would look this up each time, which takes longer than a short text.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Require(context_ != nullptr && EVP_DigestInit_ex(context_.get(), kSha256, nullptr) == 1);
}

Hasher::Hasher(const Hasher& other) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  Require(context_ != nullptr && EVP_MD_CTX_copy_ex(context_.get(), other.context_.get()) == 1);
}

Hasher& Hasher::Append(std::string_view bytes) {
  Require(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Hasher& Hasher::Field(std::string_view bytes) {
  return Append(std::to_string(bytes.size())).Append(":").Append(bytes);
}

Digest Hasher::Finish() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> raw{};
  Require(EVP_DigestFinal_ex(context_.get(), raw.data(), nullptr) == 1);
  std::string hex;
  hex.reserve(Digest::kHexSize);
  for (const unsigned char byte : raw) {
    hex += kHexDigits[byte / 16];
    hex += kHexDigits[byte % 16];
  }
  return Digest(std::move(hex));
}

}  // namespace kerf
