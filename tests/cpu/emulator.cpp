#include "emulator.hpp"

#include "fiber.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <list>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {
namespace {

constexpr int warp_size = 32;
constexpr int most_idle_rounds = 20000; // More than any grid has patience for.
constexpr char garbage = 0x7f;          // As a float, 3e38; as a half, NaN.

struct thread;
struct cluster;

/// Arriving and waiting are separate, as they are for clusters.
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
  int votes = 0;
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
  cluster* team = nullptr;
  int cluster_ticket = 0;
  int groups = 0;
  std::vector<pending_copy> copies;
  fiber stack{run_thread};
};

/// Blocks that start together. Most launches have one in each.
struct cluster {
  std::deque<block> blocks;
  std::deque<thread> threads;
  barrier meeting;

  [[nodiscard]] bool has_ended() const {
    return std::all_of(blocks.begin(), blocks.end(), [](const block& home) { return home.running == 0; });
  }
};

/// What is on the device.
struct residents {
  const std::function<void()>* kernel = nullptr;
  std::list<cluster> clusters;
  std::vector<thread*> ready;
  std::vector<thread*> polling;
  int idle_rounds = 0; ///< How often the pollers have looked again since the last store to another block.
  const char* fault = nullptr;
};

residents* resident = nullptr;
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

void start_cluster(const launch_shape& shape, int number) {
  cluster& team = resident->clusters.emplace_back();
  team.meeting.expected = shape.cluster_blocks * shape.threads;
  for (int index = number * shape.cluster_blocks; index < (number + 1) * shape.cluster_blocks; ++index) {
    block& home = team.blocks.emplace_back();
    home.shared.assign(static_cast<std::size_t>(shape.shared_bytes) + 16, garbage);
    home.warps.resize(static_cast<std::size_t>(shape.threads / warp_size));
    home.meeting.expected = home.running = shape.threads;
    // The heap aligns to 16 bytes, and kernels count on 32.
    char* const shared = home.shared.data() + reinterpret_cast<std::uintptr_t>(home.shared.data()) % 32;
    for (int lane = 0; lane < shape.threads; ++lane) {
      thread& member = team.threads.emplace_back();
      member.place = {lane, index, &shape, shared};
      member.home = &home;
      member.team = &team;
      resident->ready.push_back(&member);
    }
  }
}

void run_until_all_wait(std::mt19937_64& order) {
  std::vector<thread*>& ready = resident->ready;
  // Taking mostly the newest lets some threads run far ahead, which is what exposes a missing barrier.
  const bool lopsided = order() % 2 == 0;
  while (!ready.empty() && resident->fault == nullptr) {
    const std::size_t choices = lopsided && order() % 64 != 0 ? std::min<std::size_t>(8, ready.size()) : ready.size();
    std::swap(ready[ready.size() - 1 - order() % choices], ready.back());
    running = ready.back();
    ready.pop_back();
    running->stack.resume();
  }
}

std::int64_t room_for_blocks(const launch_shape& shape) {
  const auto& [device, kernel] = current().limits;
  const std::int64_t per_sm =
      std::min({device.blocks_per_sm, device.threads_per_sm / shape.threads,
                device.registers_per_sm / (shape.threads * kernel.registers),
                device.shared_bytes_per_sm / std::max(1, shape.shared_bytes + device.reserved_shared_bytes)});
  return std::max<std::int64_t>(per_sm, 1) * (current().usable_sms > 0 ? current().usable_sms : device.sms);
}

runtime_result check_launch(const launch_shape& shape) {
  const auto& [device, kernel] = current().limits;
  if (shape.blocks < 1 || shape.blocks > 0x7fffffff || shape.threads < 1 || shape.threads > 1024 ||
      shape.threads % warp_size != 0 || shape.shared_bytes > device.shared_bytes_per_block ||
      shape.blocks % shape.cluster_blocks != 0 || (shape.dependent && kernel.dependent_launch == 0)) {
    return {"invalid launch"};
  }
  if (shape.cluster_blocks > kernel.max_cluster_blocks ||
      (current().usable_sms > 0 && shape.cluster_blocks > room_for_blocks(shape)))
    return {"cluster too large", true};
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
  std::vector<int> waiting(static_cast<std::size_t>(shape.blocks / shape.cluster_blocks));
  std::iota(waiting.begin(), waiting.end(), 0);
  std::shuffle(waiting.begin(), waiting.end(), order);
  const auto room = static_cast<std::size_t>(std::max<std::int64_t>(1, room_for_blocks(shape) / shape.cluster_blocks));
  residents device;
  device.kernel = &kernel;
  resident = &device;
  while (device.fault == nullptr && !(waiting.empty() && device.clusters.empty())) {
    // One cluster at a time takes the least memory. The others start only if it cannot end without them.
    const std::size_t wanted = device.clusters.empty() ? 1 : room;
    for (; !waiting.empty() && device.clusters.size() < wanted; waiting.pop_back())
      start_cluster(shape, waiting.back());
    if (device.ready.empty()) wake(device.polling);
    if (device.ready.empty() || ++device.idle_rounds > most_idle_rounds) device.fault = "deadlock: no thread can go on";
    run_until_all_wait(order);
    const std::size_t before = device.clusters.size();
    device.clusters.remove_if([](const cluster& team) { return team.has_ended(); });
    if (device.clusters.size() < before) device.idle_rounds = 0;
  }
  resident = nullptr;
  return {device.fault};
}

const position& here() { return running->place; }

void sync_block() { wait(running->home->meeting, arrive(running->home->meeting)); }

bool any_in_block(bool condition) {
  block& home = *running->home;
  const int before = home.votes;
  sync_block();
  home.votes += condition ? 1 : 0;
  sync_block();
  return home.votes != before;
}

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
  running->cluster_ticket = arrive(running->team->meeting);
}

void cluster_wait() { wait(running->team->meeting, running->cluster_ticket); }

char* cluster_shared(int rank) {
  const thread& other =
      running->team->threads.at(static_cast<std::size_t>(rank) * static_cast<std::size_t>(here().shape->threads));
  if (other.home->running == 0) fail("an access to the shared memory of a block that has ended");
  return other.place.shared;
}

void wait_for_remote_store() { sleep_in(resident->polling); }
void note_remote_store() {
  resident->idle_rounds = 0;
  wake(resident->polling);
}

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
