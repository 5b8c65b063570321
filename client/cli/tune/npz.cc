#include "client/cli/tune/npz.h"

#include <zip.h>

#include <memory>
#include <utility>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf::cli {
namespace {

absl::StatusOr<std::string> ReadEntry(zip_t* archive, const zip_stat_t& entry) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) return Invalid("%s", zip_strerror(archive));
  // Only a read past the end checks the CRC.
  std::string bytes(entry.size + 1, '\0');
  char past_end = 0;
  if (!std::cmp_equal(zip_fread(file.get(), bytes.data(), bytes.size()), entry.size) ||
      zip_fread(file.get(), &past_end, 1) != 0)
    return Invalid("it is damaged: %s", zip_file_strerror(file.get()));
  bytes.pop_back();
  return bytes;
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ReadNpz(const std::filesystem::path& path,
                                                           int64_t& bytes_left) {
  int code = 0;
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (!archive) {
    if (code == ZIP_ER_NOZIP) return Invalid("it is not a whole archive that numpy.savez wrote");
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    absl::Status failure = Invalid("cannot read it: %s", zip_error_strerror(&error));
    zip_error_fini(&error);
    return failure;
  }
  std::map<std::string, std::string> arrays;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0)
      return Invalid("%s", zip_strerror(archive.get()));
    if (std::cmp_greater(entry.size, bytes_left))
      return Invalid("the samples have more than %s; give fewer", FormatBytes(kMostSampleBytes));
    bytes_left -= static_cast<int64_t>(entry.size);
    const std::string name(absl::StripSuffix(entry.name, ".npy"));
    absl::StatusOr<std::string> bytes = ReadEntry(archive.get(), entry);
    if (!bytes.ok()) return Within("array " + Quote(name), bytes.status());
    if (!arrays.emplace(name, *std::move(bytes)).second)
      return Invalid("it has two arrays called %s", Quote(name));
  }
  return arrays;
}

}  // namespace kerf::cli
