// Runs a kernel on the CPU, with a fiber for each thread. Test equipment: built to find faults, not to be fast.
//
// Threads run one at a time, each until it has to wait, in an order that a seed shuffles. Shared memory starts as
// garbage, and an asynchronous copy lands only when it is waited for. Blocks start in any order, and only as many run
// at once as fit. If no thread can go on, the launch fails.
#pragma once

#include <normshift/detail/core/launch_types.hpp>

#include <cstdint>
#include <functional>

namespace emulator {

using normshift::detail::launch_limits;
using normshift::detail::launch_shape;
using normshift::detail::runtime_result;

struct settings {
  launch_limits limits;
  int usable_sms = 0; ///< If not 0, the device has only this many, whatever `limits` says.
  std::uint64_t seed = 1;
};

/// The made-up device.
settings& current();

runtime_result run(const launch_shape& shape, const std::function<void()>& kernel);

// What a running thread can ask and do.
struct position {
  int thread = 0;
  int block = 0;
  const launch_shape* shape = nullptr;
  char* shared = nullptr;
};
const position& here();

void sync_block();
bool any_in_block(bool condition);
void shuffle(void* value, int bytes, int source_lane);
void cluster_arrive();
void cluster_wait();
char* cluster_shared(int rank);
void wait_for_remote_store();
void note_remote_store();

void copy_async(void* shared, const void* global, int bytes);
void commit_copies();
void wait_for_copies(int pending_groups);

} // namespace emulator
