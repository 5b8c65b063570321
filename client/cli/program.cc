#include "client/cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/interrupt.h"

namespace kerf::cli {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

// In a process group of its own, so that Ctrl-C reaches it only through us.
absl::StatusOr<pid_t> Spawn(std::vector<std::string> command, std::vector<std::string> environment,
                            const std::filesystem::path& log) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command[0].c_str(), &files, &attributes,
                                 Pointers(command).data(), Pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  return Error(absl::StatusCode::kNotFound, "cannot run %s: %s", Quote(command[0]),
               std::generic_category().message(error));
}

std::string CauseIn(std::string_view log) {
  std::string_view cause;
  for (std::string_view line : absl::StrSplit(log, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, "kerf: ")) return Printable(line);
    cause = line;
  }
  return Printable(cause);
}

}  // namespace

absl::Status RunProgram(const std::vector<std::string>& command,
                        const std::map<std::string, std::string>& variables,
                        const std::filesystem::path& log) {
  KERF_ASSIGN_OR_RETURN(const pid_t pid, Spawn(command, EnvironmentWith(variables), log));
  int status = 0;
  {
    const OnInterrupt killer([pid] { kill(-pid, SIGKILL); });
    if (waitpid(pid, &status, 0) != pid) return absl::ErrnoToStatus(errno, "cannot wait");
  }
  if (status == 0) return absl::OkStatus();
  if (WIFSIGNALED(status))
    return Error(absl::StatusCode::kAborted, "%s died of signal %d", Quote(command[0]),
                 WTERMSIG(status));
  const std::string cause = CauseIn(ReadFile(log).value_or(""));
  return absl::AbortedError(cause.empty() ? Quote(command[0]) + " failed" : cause);
}

}  // namespace kerf::cli
