#include "artifact/id.h"

#include <cpuid.h>

#include <array>
#include <charconv>

#include "base/text.h"

namespace kerf {
namespace {

std::string CpuFeatures() {
  std::string features;
#define KERF_NOTE(feature) features += __builtin_cpu_supports(feature) ? feature " " : ""
  KERF_NOTE("sse4.2");
  KERF_NOTE("avx");
  KERF_NOTE("avx2");
  KERF_NOTE("fma");
  KERF_NOTE("f16c");
  KERF_NOTE("avxvnni");
  KERF_NOTE("avxvnniint8");
  KERF_NOTE("avx512f");
  KERF_NOTE("avx512bw");
  KERF_NOTE("avx512dq");
  KERF_NOTE("avx512vl");
  KERF_NOTE("avx512vnni");
  KERF_NOTE("avx512bf16");
  KERF_NOTE("avx512fp16");
  KERF_NOTE("amx-int8");
#undef KERF_NOTE
  return features;
}

}  // namespace

const std::string& CpuId() {
  static const std::string kId = Digest::Of(CpuFeatures()).Short();
  return kId;
}

std::string CpuName() {
  constexpr unsigned kFirstLeaf = 0x80000002;
  std::array<unsigned, 13> words{};  // The last one ends the text.
  for (size_t at = 0; at < 12; at += 4)
    __get_cpuid(kFirstLeaf + (at / 4), &words[at], &words[at + 1], &words[at + 2], &words[at + 3]);
  std::string name = Printable(reinterpret_cast<const char*>(words.data()));
  name.erase(name.find_last_not_of(' ') + 1);
  std::string features;
  for (const std::string feature :
       {"avx2", "avxvnni", "avx512f", "avx512vnni", "avx512bf16", "amx-int8"}) {
    if (CpuFeatures().find(feature + " ") != std::string::npos)
      features += (features.empty() ? "" : " ") + feature;
  }
  return features.empty() ? name : name + " (" + features + ")";
}

ArtifactId ArtifactId::Of(const Digest& fingerprint, int compiler_version) {
  const std::string version = compiler_version == 1 ? "" : "-v" + std::to_string(compiler_version);
  return {fingerprint.hex() + version + "-" + CpuId()};
}

ArtifactId ArtifactId::OfLinked(const Digest& source, LinkOptions options) {
  return {source.hex() + "-v" + std::to_string(kCompilerVersion) + "-linked-" +
          (options.kernels ? "kernels-" : "") + (options.portable ? "portable" : CpuId())};
}

int ArtifactId::compiler_version() const {
  int version = 1;
  if (const size_t at = name.find("-v"); at != std::string::npos)
    std::from_chars(name.data() + at + 2, name.data() + name.size(), version);
  return version;
}

}  // namespace kerf
