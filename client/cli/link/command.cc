#include <algorithm>
#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/link/session.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/overwrite.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

void PrintOutcome(const Flags& flags, const fs::path& out, const LinkSession::Outcome& outcome) {
  const Placed& placed = outcome.placed;
  if (!placed.note.empty()) {
    PrintWarning(absl::StrCat(Quote(out.string()), " shares its weights, but keeps its source's ",
                              "graph, which each worker will optimize: ", placed.note));
  }
  if (!placed.link_error.empty()) {
    PrintWarning(absl::StrCat(
        "the parts of ", Quote(out.string()),
        " are copies, since the store's cannot be linked to (", placed.link_error,
        "), so other folders' models share no memory with it; set XDG_DATA_HOME to a folder on its "
        "file system, or pass --copy"));
  }
  std::cout << Printable(out.string()) << ": " << Count(placed.parts, "part") << " of "
            << FormatBytes(placed.bytes) << ", for " << (flags.portable ? "any" : "this kind of")
            << " CPU, " << outcome.origin << '\n';
}

absl::Status LinkOne(const Flags& flags) {
  if (!IsOnnxPath(flags.out))
    return Invalid("cannot write %s: a linked model must be named .onnx",
                   Quote(flags.out.string()));
  KERF_RETURN_IF_ERROR(CheckCanPlace(flags.out));
  KERF_RETURN_IF_ERROR(RefuseOverwrite(OutputsOf(flags), InputsOf(flags)));
  KERF_ASSIGN_OR_RETURN(const LinkSource source, flags.net.empty()
                                                     ? LinkSource{.model_id = flags.model}
                                                     : LinkSource::Read(flags));
  KERF_ASSIGN_OR_RETURN(const auto session,
                        LinkSession::Open(flags, EmbeddedServer::DefaultStore(),
                                          fs::absolute(flags.out).parent_path()));
  const absl::StatusOr<LinkSession::Outcome> outcome = session->Link(source, flags.out);
  if (!outcome.ok()) {
    return Within("cannot link " + Quote(flags.net.empty() ? flags.model : flags.net.string()),
                  outcome.status());
  }
  PrintOutcome(flags, flags.out, *outcome);
  return absl::OkStatus();
}

// What a folder holds, by paths that start from it. Links are followed, as a Hugging Face snapshot
// consists of them.
struct Contents {
  absl::Status Add(const fs::path& root, const fs::path& folder, std::set<fs::path> above) {
    if (!above.insert(fs::canonical(root / folder)).second)
      return Invalid("%s leads to a folder that it is in", Quote((root / folder).string()));
    folders.push_back(folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(root / folder)) {
      const fs::path path = folder / entry.path().filename();
      if (entry.is_directory()) {
        if (path.filename() != kPartsFolder) KERF_RETURN_IF_ERROR(Add(root, path, above));
      } else if (entry.is_regular_file()) {
        (IsNamedAsModel(path) ? models : others).insert(path);
      } else {
        return Invalid("%s is no file and no folder, or a link to one that is gone",
                       Quote(entry.path().string()));
      }
    }
    return absl::OkStatus();
  }

  std::vector<fs::path> folders;
  std::set<fs::path> models;
  std::set<fs::path> others;
};

// Also through links, since a file that is written there could replace an input.
absl::Status RefuseOverlap(const fs::path& from, const Contents& contents, const fs::path& to) {
  std::set<fs::path> inputs;
  for (const fs::path& folder : contents.folders) inputs.insert(fs::canonical(from / folder));
  for (const auto* files : {&contents.models, &contents.others}) {
    for (const fs::path& file : *files) inputs.insert(fs::canonical(from / file).parent_path());
  }
  const fs::path root = fs::canonical(from);
  for (const fs::path& folder : contents.folders) {
    const fs::path written = fs::weakly_canonical(fs::absolute(to / folder / "x")).parent_path();
    if (inputs.contains(written) || std::ranges::mismatch(root, written).in1 == root.end()) {
      return Invalid("writing into %s would change the input %s; choose a folder outside it",
                     Quote(to.string()), Quote(from.string()));
    }
  }
  return absl::OkStatus();
}

absl::Status LinkFolder(const Flags& flags) {
  if (IsOnnxPath(flags.out) || (fs::exists(flags.out) && !fs::is_directory(flags.out))) {
    return Invalid("%s is a folder, so -o must name one too, and not %s", Quote(flags.net.string()),
                   Quote(flags.out.string()));
  }
  Contents contents;
  KERF_RETURN_IF_ERROR(contents.Add(flags.net, "", {}));
  if (contents.models.empty()) return Invalid("%s has no .onnx file", Quote(flags.net.string()));
  KERF_RETURN_IF_ERROR(RefuseOverlap(flags.net, contents, flags.out));
  KERF_ASSIGN_OR_RETURN(const auto session,
                        LinkSession::Open(flags, EmbeddedServer::DefaultStore(), flags.out));
  // All are compiled before any is written, so a model that is at fault changes nothing.
  std::vector<std::tuple<fs::path, LinkSource, LinkSession::Obtained>> compiled;
  for (const fs::path& model : contents.models) {
    Flags one = flags;
    one.net = flags.net / model;
    one.out.clear();
    KERF_RETURN_IF_ERROR(CheckCanPlace(flags.out / model));
    KERF_ASSIGN_OR_RETURN(LinkSource source, LinkSource::Read(one));
    for (const fs::path& data : source.job->onnx->data_files())
      contents.others.erase(
          data.lexically_normal().lexically_relative(flags.net.lexically_normal()));
    absl::StatusOr<LinkSession::Obtained> obtained = session->Obtain(source, flags.out / model);
    KERF_RETURN_IF_ERROR(Within("cannot link " + Quote(one.net.string()), obtained.status()));
    compiled.emplace_back(flags.out / model, std::move(source), *std::move(obtained));
  }
  for (const fs::path& folder : contents.folders)
    KERF_RETURN_IF_ERROR(MakeFolders(flags.out / folder));
  for (const fs::path& file : contents.others)
    KERF_RETURN_IF_ERROR(CopyWhole(flags.net / file, flags.out / file));
  for (const auto& [out, source, obtained] : compiled) {
    KERF_ASSIGN_OR_RETURN(const LinkSession::Outcome outcome, session->Link(source, out, obtained));
    PrintOutcome(flags, out, outcome);
  }
  std::cout << Printable(flags.out.string()) << ": " << Count(std::ssize(compiled), "model")
            << " linked, and " << Count(std::ssize(contents.others), "other file") << " copied\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status Link(const Flags& flags) {
  std::error_code error;
  return fs::is_directory(flags.net, error) ? LinkFolder(flags) : LinkOne(flags);
}

absl::Status Prune(const Flags& flags) {
  if (std::error_code error; !fs::is_directory(flags.folder, error))
    return Invalid("%s is not a folder", Quote(flags.folder.string()));
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(flags.folder)) {
    if (entry.path().filename() == kPartsFolder && entry.is_directory() && !entry.is_symlink())
      folders.push_back(entry.path().parent_path());
  }
  if (folders.empty())
    PrintWarning(Quote(flags.folder.string()) + " has no folder " + kPartsFolder);
  Pruned pruned;
  for (const fs::path& folder : folders)
    KERF_RETURN_IF_ERROR(Within(Quote(folder.string()), PruneParts(folder, pruned)));
  std::cout << "Removed " << Count(pruned.parts, "part") << " of " << FormatBytes(pruned.bytes)
            << '\n';
  return absl::OkStatus();
}

}  // namespace kerf::cli
