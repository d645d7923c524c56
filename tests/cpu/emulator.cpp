#include "emulator.hpp"

#include "fiber.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {
namespace {

constexpr int warp_size = 32;
constexpr char garbage = 0x7f; // As a float, 3e38; as a half, NaN.

struct thread;

/// Arriving and waiting are separate, as they are for clusters and grids.
struct barrier {
  int expected = 0;
  int arrived = 0;
  int completions = 0;
  std::vector<thread*> waiting;
};

struct warp {
  barrier meeting{warp_size, 0, 0, {}};
  std::array<std::array<char, 32>, 2 * std::size_t{warp_size}> values = {}; // Two rounds, so one meeting a round does.
};

struct block {
  std::vector<char> shared;
  std::vector<warp> warps;
  barrier meeting;
  int running = 0;
};

struct pending_copy {
  void* to;
  const void* from;
  std::size_t bytes;
  int group;
};

void run_thread();

struct thread {
  position place;
  block* home = nullptr;
  int team_ticket = 0;
  int groups = 0;
  std::vector<pending_copy> copies;
  fiber stack{run_thread};
};

/// Blocks that are resident together: a cooperative grid, a cluster, or one block.
struct team {
  const std::function<void()>* kernel = nullptr;
  std::deque<block> blocks;
  std::deque<thread> threads;
  barrier meeting;
  std::vector<thread*> ready;
  std::vector<thread*> polling;
  const char* fault = nullptr;
};

team* resident = nullptr;
thread* running = nullptr;

void wake(std::vector<thread*>& sleepers) {
  resident->ready.insert(resident->ready.end(), sleepers.begin(), sleepers.end());
  sleepers.clear();
}

void sleep_in(std::vector<thread*>& sleepers) {
  sleepers.push_back(running);
  running->stack.suspend();
}

void fail(const char* fault) {
  resident->fault = fault;
  running->stack.suspend(true);
}

int arrive(barrier& meeting) {
  const int ticket = meeting.completions;
  if (++meeting.arrived == meeting.expected) {
    meeting.arrived = 0;
    ++meeting.completions;
    wake(meeting.waiting);
  }
  return ticket;
}

/// The last to arrive also goes back into the queue, or it would always be the first to leave.
void wait(barrier& meeting, int ticket) { sleep_in(meeting.completions == ticket ? meeting.waiting : resident->ready); }

void run_thread() {
  (*resident->kernel)();
  if (!running->copies.empty()) fail("a thread ended with a copy in flight");
  if (--running->home->running == 0) std::vector<char>().swap(running->home->shared);
  running->stack.suspend(true);
}

/// Null if all went well.
const char* run_team(const launch_shape& shape, const std::function<void()>& kernel, int first_block, int blocks,
                     std::mt19937_64& order) {
  team together;
  resident = &together;
  together.kernel = &kernel;
  together.meeting.expected = blocks * shape.threads;
  for (int index = first_block; index < first_block + blocks; ++index) {
    block& home = together.blocks.emplace_back();
    home.shared.assign(static_cast<std::size_t>(shape.shared_bytes) + 16, garbage);
    home.warps.resize(static_cast<std::size_t>(shape.threads / warp_size));
    home.meeting.expected = home.running = shape.threads;
    // The heap aligns to 16 bytes, and kernels count on 32.
    char* const shared = home.shared.data() + reinterpret_cast<std::uintptr_t>(home.shared.data()) % 32;
    for (int lane = 0; lane < shape.threads; ++lane) {
      thread& member = together.threads.emplace_back();
      member.place = {lane, index, &shape, shared};
      member.home = &home;
      together.ready.push_back(&member);
    }
  }

  // Taking mostly the newest lets some threads run far ahead, which is what exposes a missing barrier.
  const bool lopsided = order() % 2 == 0;
  while (!together.ready.empty() && together.fault == nullptr) {
    const std::size_t choices =
        lopsided && order() % 64 != 0 ? std::min<std::size_t>(8, together.ready.size()) : together.ready.size();
    std::swap(together.ready[together.ready.size() - 1 - order() % choices], together.ready.back());
    running = together.ready.back();
    together.ready.pop_back();
    running->stack.resume();
  }
  resident = nullptr;
  const bool stuck =
      std::any_of(together.blocks.begin(), together.blocks.end(), [](const block& home) { return home.running > 0; });
  return together.fault == nullptr && stuck ? "deadlock: a barrier can never complete" : together.fault;
}

runtime_result check_launch(const launch_shape& shape) {
  const auto& [device, kernel] = current().limits;
  if (shape.blocks < 1 || shape.blocks > 0x7fffffff || shape.threads < 1 || shape.threads > 1024 ||
      shape.threads % warp_size != 0 || shape.shared_bytes > device.shared_bytes_per_block ||
      shape.blocks % shape.cluster_blocks != 0 || (shape.dependent && kernel.dependent_launch == 0) ||
      (shape.cooperative && device.cooperative_launch == 0)) {
    return {"invalid launch"};
  }
  if (shape.cluster_blocks > kernel.max_cluster_blocks) return {"cluster too large", true};
  const std::int64_t per_sm =
      std::min({device.blocks_per_sm, device.threads_per_sm / shape.threads,
                device.registers_per_sm / (shape.threads * kernel.registers),
                device.shared_bytes_per_sm / (shape.shared_bytes + device.reserved_shared_bytes + 1)});
  const int sms = current().usable_sms > 0 ? current().usable_sms : device.sms;
  if (shape.cooperative && shape.blocks > std::max<std::int64_t>(per_sm, 1) * sms) return {"grid too large", true};
  return {};
}

} // namespace

settings& current() {
  static settings chosen;
  return chosen;
}

runtime_result run(const launch_shape& shape, const std::function<void()>& kernel) {
  if (const runtime_result refusal = check_launch(shape); refusal.error != nullptr) return refusal;
  std::mt19937_64 order(current().seed++);
  const int team_blocks = shape.cooperative ? static_cast<int>(shape.blocks) : shape.cluster_blocks;
  std::vector<int> teams(static_cast<std::size_t>(shape.blocks / team_blocks));
  std::iota(teams.begin(), teams.end(), 0);
  std::shuffle(teams.begin(), teams.end(), order);
  for (const int index : teams) {
    if (const char* fault = run_team(shape, kernel, index * team_blocks, team_blocks, order)) return {fault};
  }
  return {};
}

const position& here() { return running->place; }

void sync_block() { wait(running->home->meeting, arrive(running->home->meeting)); }

void shuffle(void* value, int bytes, int source_lane) {
  warp& own = running->home->warps[static_cast<std::size_t>(here().thread / warp_size)];
  const int lane = here().thread % warp_size;
  const int round = own.meeting.completions % 2 * warp_size;
  const auto value_of = [&](int other) { return (own.values.begin() + round + other)->data(); };
  std::memcpy(value_of(lane), value, static_cast<std::size_t>(bytes));
  wait(own.meeting, arrive(own.meeting));
  if (source_lane < warp_size) std::memcpy(value, value_of(source_lane), static_cast<std::size_t>(bytes));
}

void cluster_arrive() {
  if (here().shape->cluster_blocks == 1) fail("a cluster barrier outside a cluster");
  running->team_ticket = arrive(resident->meeting);
}

void cluster_wait() { wait(resident->meeting, running->team_ticket); }

char* cluster_shared(int rank) {
  const thread& other =
      resident->threads.at(static_cast<std::size_t>(rank) * static_cast<std::size_t>(here().shape->threads));
  if (other.home->running == 0) fail("an access to the shared memory of a block that has ended");
  return other.place.shared;
}

void grid_arrive() {
  if (!here().shape->cooperative) fail("a grid barrier outside a cooperative launch");
  sync_block();
  running->team_ticket = arrive(resident->meeting);
}

void grid_wait() {
  wait(resident->meeting, running->team_ticket);
  sync_block();
}

void wait_for_remote_store() { sleep_in(resident->polling); }
void note_remote_store() { wake(resident->polling); }

void copy_async(void* shared, const void* global, int bytes) {
  std::memset(shared, garbage, static_cast<std::size_t>(bytes));
  running->copies.push_back({shared, global, static_cast<std::size_t>(bytes), running->groups});
}

void commit_copies() { ++running->groups; }

void wait_for_copies(int pending_groups) {
  std::vector<pending_copy>& copies = running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < running->groups - pending_groups; ++copy) {
    std::memcpy(copy->to, copy->from, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

} // namespace emulator
