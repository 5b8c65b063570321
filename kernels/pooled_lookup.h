#pragma once

#include <span>

#include "kernels/lookup.h"
#include "kernels/pool_rows.h"

namespace kerf::kernels {

// What a kernel needs of the runtime that calls it.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // Room for one float32 result.
  virtual float* Allocate(size_t output, std::span<const int64_t> dims) = 0;
  // Calls `run(context, i)` for each i below `count`, on any threads, and waits for all.
  virtual void ParallelFor(size_t count, void (*run)(void* context, size_t i), void* context) = 0;
};

// Gives each lookup's result: for each of its bags, the pooled rows. Reads the tables where they
// are. The results do not depend on the number of threads. Throws BadLookup, for the first fault.
void PoolLookups(std::span<const Lookup> lookups, Runtime& runtime,
                 const Target& target = Targets()[0]);

}  // namespace kerf::kernels
