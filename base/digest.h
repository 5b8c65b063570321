#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace kerf {

// A SHA-256 value. Its text is always 64 hexadecimal digits, so it is safe as a file name.
class Digest {
 public:
  static constexpr size_t kHexSize = 64;

  static Digest Of(std::string_view bytes);
  static std::optional<Digest> Parse(std::string_view hex);

  const std::string& hex() const { return hex_; }
  // The first 64 bits, for ids that people read and that need only differ within one model.
  std::string Short() const { return hex_.substr(0, 16); }

  auto operator<=>(const Digest&) const = default;

 private:
  friend class Hasher;
  explicit Digest(std::string hex) : hex_(std::move(hex)) {}

  std::string hex_;
};

class Hasher {
 public:
  Hasher();
  // The copy goes on from what has been appended so far.
  Hasher(const Hasher& other);
  Hasher(Hasher&&) = default;
  Hasher& operator=(Hasher&&) = default;

  Hasher& Append(std::string_view bytes);
  // Appends the length too, so that different lists of fields never hash alike.
  Hasher& Field(std::string_view bytes);
  Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace kerf
