// Stands in for all of normshift/detail/platform, on top of the emulator. See that folder for what each name means.
#pragma once

#include "emulator.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#define NORMSHIFT_KERNEL(resident_threads)
#define NORMSHIFT_GRID_CONSTANT
#define NORMSHIFT_HAS_KERNELS true
#define NORMSHIFT_UNROLL
#define NORMSHIFT_NO_UNROLL
#define NORMSHIFT_UNROLL_IF_CONSTANT
#define NORMSHIFT_CONSTANT_SHAPES false
#define NORMSHIFT_BEGIN_LAUNCHERS
#define NORMSHIFT_END_LAUNCHERS

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class To, class From>
To bit_cast(const From& from) {
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
float widen_half(uint32_t word, bool high) {
  return static_cast<float>(bit_cast<T>(static_cast<std::uint16_t>(high ? word >> 16 : word)));
}

template <class T>
uint32_t narrow_pair(float low, float high) {
  return bit_cast<std::uint16_t>(T(low)) | uint32_t{bit_cast<std::uint16_t>(T(high))} << 16;
}

template <class Real>
Real reciprocal(Real value) {
  return 1 / value;
}
template <class Real>
Real exponential(Real factor, Real value) {
  return std::exp(factor * value);
}
inline constexpr bool has_fp8_conversion = false;
template <bool E5M2>
std::uint16_t narrow_fp8_pair(float low, float high);

inline constexpr bool has_quick_tanh = true;
/// With an error like Hopper's, so that a use too near -1 shows. Other GPUs have the most that PTX allows.
inline float quick_tanh(float value) {
  if (emulator::current().limits.kernel.checked_tanh == 0) return std::tanh(value) * (1 - 0x1p-11F);
  return std::abs(value) > 10 ? std::tanh(value) : std::tanh(value) * (1 - 0x1p-23F);
}
template <class Real>
Real multiply(Real a, Real b) {
  return a * b;
}
template <class Real>
Real multiply_add(Real a, Real b, Real c) {
  return a * b + c;
}
template <class Real>
Real magnitude(Real value) {
  return std::fabs(value);
}
template <class Real>
Real inverse_root(Real value) {
  return 1 / std::sqrt(value);
}
template <class Real>
Real complementary_error(Real value) {
  return std::erfc(value);
}

inline uint32_t multiply_high_add(uint32_t a, uint32_t b) { return static_cast<uint32_t>(uint64_t{a} * b >> 32) + a; }
inline uint64_t multiply_high_add(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(__uint128_t{a} * b >> 64) + a;
}
inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> bits % 32);
}

inline int thread_index() { return emulator::here().thread; }
inline int block_threads() { return emulator::here().shape->threads; }
inline int block_index() { return emulator::here().block; }
inline int grid_blocks() { return static_cast<int>(emulator::here().shape->blocks); }
inline int same_in_warp(int value) { return value; }
template <class Integer>
Integer hidden_from_optimiser(Integer value) {
  return value;
}
inline char* shared_memory() { return emulator::here().shared; }

using emulator::any_in_block;
using emulator::cluster_arrive;
using emulator::cluster_wait;
using emulator::commit_copies;
using emulator::sync_block;

template <class T>
T shuffle_down(T value, int distance) {
  emulator::shuffle(&value, sizeof value, thread_index() % warp_size + distance);
  return value;
}

template <class Real>
Real shuffle_from(Real value, int lane) {
  emulator::shuffle(&value, sizeof value, lane);
  return value;
}

template <class Real>
Real shuffle_xor(Real value, int bits) {
  return shuffle_from(value, (thread_index() % warp_size) ^ bits);
}

inline void sync_warp() { shuffle_from(0, 0); }

template <class T>
T* in_cluster_block(T* shared, int rank) {
  return reinterpret_cast<T*>(emulator::cluster_shared(rank) + (reinterpret_cast<char*>(shared) - shared_memory()));
}

/// An mbarrier is the bytes that are still due, whether they have been announced, and the parity of its phase.
inline void count_bytes(uint64_t* mbarrier, int bytes, bool announces) {
  const auto due = static_cast<uint32_t>(*mbarrier) + static_cast<uint32_t>(bytes);
  const uint64_t flags = (*mbarrier >> 32) + (announces ? 1 : 0);
  *mbarrier = (flags + (due == 0 ? flags & 1 : 0)) << 32 | due;
  emulator::note_remote_store();
}
inline void init_mbarrier(uint64_t* mbarrier) { *mbarrier = 0; }
inline void expect_bytes(uint64_t* mbarrier, int bytes) { count_bytes(mbarrier, bytes, true); }
inline void store_to_cluster(uint64_t* mbarrier, int rank, uint64_t* place, uint64_t low, uint64_t high) {
  in_cluster_block(place, rank)[0] = low;
  in_cluster_block(place, rank)[1] = high;
  count_bytes(in_cluster_block(mbarrier, rank), -pack_bytes, false);
}
inline void wait_for_bytes(const uint64_t* mbarrier, int phase) {
  while (((*mbarrier >> 33 ^ static_cast<uint64_t>(phase)) & 1) == 0) emulator::wait_for_remote_store();
}

inline void keep_waiting(unsigned /*nanoseconds*/) { emulator::wait_for_remote_store(); }

// Kernels run one after another.
inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}

struct cache_policy {};
inline cache_policy make_cache_policy(bool /*evict_first*/) { return {}; }

// Typed accesses, so that UBSan checks their alignment.
inline pack_bits load_pack(const void* global) { return *static_cast<const pack_bits*>(global); }
template <int Offset>
void load_pack_if(uint32_t condition, const void* global, pack_bits& pack) {
  if (condition != 0) pack = load_pack(static_cast<const char*>(global) + Offset);
}
inline void store_pack(void* global, const pack_bits& pack, cache_policy /*policy*/) {
  *static_cast<pack_bits*>(global) = pack;
}
template <class Bits>
void store_if(bool wanted, std::uintptr_t global, Bits bits) {
  if (wanted) *reinterpret_cast<Bits*>(global) = bits; // NOLINT(performance-no-int-to-ptr)
}
inline void prefetch(const void* global) { static_cast<void>(*static_cast<const volatile char*>(global)); }

inline uint32_t shared_base_address() { return 0; }
template <class Bits>
Bits load_shared(uint32_t address) {
  return *reinterpret_cast<Bits*>(shared_memory() + address);
}
template <class Bits>
void store_shared(uint32_t address, const Bits& bits) {
  *reinterpret_cast<Bits*>(shared_memory() + address) = bits;
}
inline pack_bits load_shared_pack(uint32_t address) { return load_pack(shared_memory() + address); }

inline void copy_pack_async(uint32_t address, const void* global, cache_policy /*policy*/, bool wanted = true) {
  if (wanted) emulator::copy_async(shared_memory() + address, static_cast<const pack_bits*>(global)->words, pack_bytes);
}
inline void copy_part(uint32_t address, const void* global, uint32_t bytes) {
  std::memcpy(shared_memory() + address, global, bytes);
}
template <class Word>
void copy_word_async(uint32_t address, const Word* global, bool wanted) {
  if (wanted) emulator::copy_async(shared_memory() + address, global, sizeof(Word));
}

template <int Pending>
void wait_for_copies() {
  emulator::wait_for_copies(Pending);
}

inline void store_relaxed(uint64_t* global, uint64_t word) {
  *global = word;
  emulator::note_remote_store();
}
inline void store_relaxed(uint64_t* global, uint64_t low, uint64_t high) {
  store_relaxed(global, low);
  store_relaxed(global + 1, high);
}
inline void load_relaxed_if(bool wanted, const uint64_t* global, uint64_t& word) {
  if (wanted) word = *global;
}
inline void load_relaxed_if(bool wanted, const uint64_t* global, uint64_t& low, uint64_t& high) {
  load_relaxed_if(wanted, global, low);
  load_relaxed_if(wanted, global + 1, high);
}
// These wake no poller. Pollers look again once nothing else can run, so a grid that fits never runs out of patience.
inline int load_relaxed(const int* global) { return *global; }
inline int fetch_and_add(int* global, int amount) { return std::exchange(*global, *global + amount); }
inline void raise_to(uint32_t* global, uint32_t least) { *global = std::max(*global, least); }
inline int compare_and_swap(int* global, int expected, int desired) {
  return std::exchange(*global, *global == expected ? desired : *global);
}
template <class Parameter>
Parameter& rarely_read(Parameter& parameter) {
  return parameter;
}
template <int First, int End, int RareEnd, class Parameters>
void warm_parameters(const Parameters& /*parameters*/, int /*word_in_line*/) {}
inline void replace_bits(uint32_t* global, uint32_t field, uint32_t bits) {
  *global = (*global & ~field) | (bits & field);
}

template <auto... Kernels>
runtime_result query_limits(cudaStream_t /*stream*/, launch_limits& limits) {
  limits = emulator::current().limits;
  return {};
}

template <class Parameters>
runtime_result load(void (* /*kernel*/)(Parameters)) {
  return {};
}

template <class Parameters>
runtime_result launch(void (*kernel)(Parameters), const launch_shape& shape, cudaStream_t /*stream*/,
                      Parameters& parameters) {
  return emulator::run(shape, [&] { kernel(parameters); });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
