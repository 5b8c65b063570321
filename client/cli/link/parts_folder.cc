#include "client/cli/link/parts_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "artifact/linked.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/interrupt.h"
#include "client/cli/net_file.h"
#include "client/cli/onnx_parse.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

constexpr fs::perms kWriteBits =
    fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;

fs::path FolderOf(const fs::path& file) { return fs::absolute(file).parent_path(); }

absl::Status Failed(const std::error_code& error, const fs::path& written) {
  return absl::ErrnoToStatus(error.value(), "cannot write " + Quote(written.string()));
}

// Links share that of kerf-parts, and a prune holds it alone.
absl::StatusOr<FileDescriptor> Lock(const fs::path& folder, int kind) {
  FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock.get() < 0 || flock(lock.get(), kind) != 0)
    return absl::ErrnoToStatus(errno, "cannot lock " + Quote(folder.string()));
  return lock;
}

absl::Status Copy(const fs::path& from, const fs::path& staged, const fs::path& to) {
  std::error_code error;
  fs::copy_file(from, staged, error);
  if (!error) return Sync(staged);
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot copy ", Quote(from.string()),
                                                         " to ", Quote(to.string())));
}

absl::Status Rename(const fs::path& staged, const fs::path& to) {
  std::error_code error;
  fs::rename(staged, to, error);
  return error ? Failed(error, to) : absl::OkStatus();
}

// Returns the parts that it names, by their digests.
absl::StatusOr<std::map<std::string, const Part*>> NameParts(const Manifest& manifest,
                                                             onnx::ModelProto& model) {
  std::map<std::string, const Part*> named;
  KERF_RETURN_IF_ERROR(ForEachTensor(model, [&](onnx::TensorProto& tensor) {
    for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
      if (entry.key() != "location") continue;
      size_t index = 0;
      if (!absl::SimpleAtoi(entry.value(), &index) || index >= manifest.parts.size())
        return absl::DataLossError("the compiled model names a part that it does not have");
      const Part& part = manifest.parts[index];
      entry.set_value(absl::StrCat(kPartsFolder, "/", part.digest.hex()));
      named[part.digest.hex()] = &part;
    }
    return absl::OkStatus();
  }));
  return named;
}

// Leaves no file at `staged` if `placed` is as it should be.
absl::Status Stage(const Part& part, const fs::path& stored, const fs::path& staged,
                   const fs::path& placed, bool copy, std::string& link_error) {
  std::error_code error;
  if (!copy) {
    if (!fs::is_symlink(placed, error) && fs::equivalent(stored, placed, error))
      return absl::OkStatus();
    fs::create_hard_link(stored, staged, error);
    if (error) link_error = error.message();
  }
  if (copy || error) {
    const bool is_there = fs::is_regular_file(fs::symlink_status(placed, error)) &&
                          (!copy || fs::hard_link_count(placed, error) == 1) &&
                          std::cmp_equal(fs::file_size(placed, error), part.bytes) &&
                          Crc32cOfFile(placed).value_or(~part.crc32c) == part.crc32c;
    if (is_there) return absl::OkStatus();
    KERF_RETURN_IF_ERROR(Copy(stored, staged, placed));
  }
  // Only its owner may, and whoever made it has.
  fs::permissions(staged, kWriteBits, fs::perm_options::remove, error);
  return absl::OkStatus();
}

// In its bytes, so that a model counts under any name, and even if it is cut short.
absl::Status NoteNamedParts(const fs::path& file, std::set<std::string>& named) {
  if (onnx::ModelProto model; IsNamedAsModel(file))
    KERF_RETURN_IF_ERROR(ParseOnnxFile(file, model).status());
  KERF_ASSIGN_OR_RETURN(const auto mapped, MappedFile::Open(file));
  const std::string prefix = absl::StrCat(kPartsFolder, "/");
  std::string_view rest = mapped->bytes();
  for (size_t at = rest.find(prefix); at != std::string_view::npos; at = rest.find(prefix)) {
    rest.remove_prefix(at + prefix.size());
    named.emplace(rest.substr(0, Digest::kHexSize));
  }
  return absl::OkStatus();
}

void RemoveIfAbandoned(const FileInfo& scratch) {
  constexpr std::chrono::seconds kTimeToLock(2);
  std::error_code error;
  if (scratch.age() > kTimeToLock && Lock(scratch.path, LOCK_EX | LOCK_NB).ok())
    fs::remove_all(scratch.path, error);
}

}  // namespace

bool IsNamedAsModel(const fs::path& file) {
  return IsOnnxPath(file) && !file.filename().string().starts_with("._");
}

absl::Status CheckCanPlace(const fs::path& out) {
  std::error_code error;
  if (fs::exists(out, error) && !fs::is_regular_file(out, error))
    return Invalid("cannot write %s: it is not a regular file", Quote(out.string()));
  const fs::path parts = FolderOf(out) / kPartsFolder;
  const fs::file_status status = fs::symlink_status(parts, error);
  if (fs::exists(status) && !fs::is_directory(status)) {
    return Invalid("%s must be a folder, and no link to one, which ONNX Runtime would not follow",
                   Quote(parts.string()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Placed> PlaceLinked(const Manifest& manifest, const fs::path& store,
                                   const fs::path& out, bool copy) {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(store / manifest.parts[0].digest.hex()));
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes) || model.metadata_props().empty() ||
      model.metadata_props().rbegin()->key() != kLinkNoteKey)
    return absl::DataLossError("the compiled model is not one that this kerf can link");
  Placed placed{.note = model.metadata_props().rbegin()->value()};
  model.mutable_metadata_props()->RemoveLast();
  KERF_ASSIGN_OR_RETURN(const auto parts, NameParts(manifest, model));

  const fs::path folder = FolderOf(out);
  KERF_RETURN_IF_ERROR(MakeFolders(parts.empty() ? folder : folder / kPartsFolder));
  FileDescriptor lock;
  if (!parts.empty()) {
    KERF_ASSIGN_OR_RETURN(lock, Lock(folder / kPartsFolder, LOCK_SH));
  }
  // All is written before anything appears, so a full disk changes nothing.
  const auto scratch = TemporaryFolder::Create(folder);
  KERF_RETURN_IF_ERROR(Within("cannot write " + Quote(out.string()), scratch.status()));
  const fs::path& staged = (*scratch)->path();
  for (const auto& [name, part] : parts) {
    KERF_RETURN_IF_ERROR(Stage(*part, store / name, staged / name, folder / kPartsFolder / name,
                               copy, placed.link_error));
    placed.bytes += part->bytes;
  }
  placed.parts = std::ssize(parts);
  const std::vector<FileInfo> new_parts = ListFolder(staged);
  KERF_ASSIGN_OR_RETURN(const auto file, PendingFile::Create(out, staged));
  KERF_RETURN_IF_ERROR(file->Append(model.SerializeAsString()));
  if (!new_parts.empty()) {
    for (const FileInfo& part : new_parts)
      KERF_RETURN_IF_ERROR(Rename(part.path, folder / kPartsFolder / part.name()));
    KERF_RETURN_IF_ERROR(Sync(folder / kPartsFolder));
  }
  KERF_RETURN_IF_ERROR(file->Commit());
  return placed;
}

absl::Status CopyWhole(const fs::path& from, const fs::path& to) {
  KERF_RETURN_IF_ERROR(MakeFolders(FolderOf(to)));
  KERF_ASSIGN_OR_RETURN(const auto scratch, TemporaryFolder::Create(FolderOf(to)));
  KERF_RETURN_IF_ERROR(Copy(from, scratch->path() / "copy", to));
  return Rename(scratch->path() / "copy", to);
}

absl::Status PruneParts(const fs::path& folder, Pruned& pruned) {
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, Lock(folder / kPartsFolder, LOCK_EX));
  std::set<std::string> named;
  for (const FileInfo& file : ListFolder(folder)) {
    if (fs::is_regular_file(file.path)) {
      KERF_RETURN_IF_ERROR(Within("no part was removed", NoteNamedParts(file.path, named)));
    } else if (file.name().starts_with(".kerf-") && !fs::is_symlink(file.path)) {
      RemoveIfAbandoned(file);
    }
  }
  for (const FileInfo& part : ListFolder(folder / kPartsFolder)) {
    if (!Digest::Parse(part.name()) || named.contains(part.name())) continue;
    KERF_RETURN_IF_ERROR(RemoveFile(part.path));
    ++pruned.parts;
    pruned.bytes += part.bytes;
  }
  return absl::OkStatus();
}

}  // namespace kerf::cli
