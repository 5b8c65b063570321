#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kerf::cli {

// The command line, parsed but not yet interpreted.
struct Flags {
  std::string server;
  bool json = false;

  // For every command that takes a net.
  std::filesystem::path net;
  std::filesystem::path spec;
  std::vector<std::string> inputs;
  std::optional<int64_t> max_batch;
  std::optional<int64_t> max_seq;
  std::string model_id;
  std::string backend;
  std::vector<std::string> block;
  std::vector<std::string> block_ops;
  int64_t min_ops = 1;
  std::string weights_version;
  std::string affinity;

  std::filesystem::path out;
  std::filesystem::path report;
};

}  // namespace kerf::cli
