#pragma once

#include <string>

#include "base/digest.h"

namespace kerf {

// Raise it with each change to what kerf makes of a payload or of a model to link, such as a mended
// guard or another optimizer setting. Artifacts of other versions are then not used.
inline constexpr int kCompilerVersion = 3;

// Stands for the instruction sets by which backends choose kernels and pack weights.
const std::string& CpuId();

// For people: "AMD EPYC (avx2 avxvnni)", with the instruction sets that decide how fast a precision
// is.
std::string CpuName();

// What a linked model may depend on.
struct LinkOptions {
  // Nothing of the CPU.
  bool portable = false;
  // kerf's own kernels, whose library the worker then registers.
  bool kernels = false;
};

// An artifact is an executable as files. Its name says all that it depends on.
struct ArtifactId {
  // For this machine's CPU.
  static ArtifactId Of(const Digest& fingerprint, int compiler_version = kCompilerVersion);

  // A linked model, for this machine's CPU or for any. Its source's digest is its fingerprint.
  static ArtifactId OfLinked(const Digest& source, LinkOptions options);

  std::string fingerprint() const { return name.substr(0, Digest::kHexSize); }
  int compiler_version() const;

  // "<fingerprint>-<cpu>" for version 1 of the compiler, and then "<fingerprint>-v<version>-<cpu>".
  // A linked model has "linked-" or "linked-kernels-" before its CPU.
  std::string name;
};

}  // namespace kerf
