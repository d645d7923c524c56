// Shared memory, asynchronous copies into it, and accesses that other blocks may race with. cuda::ptx has none
// of this PTX in CUDA 12.4.
#pragma once

#include "../compiler.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {
// NOLINTBEGIN(bugprone-branch-clone): it cannot tell one asm from another.

NORMSHIFT_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char normshift_shared_bytes[];
  return normshift_shared_bytes;
}

NORMSHIFT_DEVICE uint32_t shared_address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

/// The 32-bit address of `shared_memory()`. The whole warp must call. The shuffle hides where the value came from, or
/// the compiler would read it from a slow special register again in every turn of a loop.
NORMSHIFT_DEVICE uint32_t shared_base_address() { return __shfl_sync(0xffffffffU, shared_address(shared_memory()), 0); }

NORMSHIFT_DEVICE pack_bits load_shared_pack(uint32_t address) {
  pack_bits pack;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "r"(address)
               : "memory");
  return pack;
}

/// An integer of 2, 4 or 8 bytes. A pointer made from such an address can keep nvcc 13.0 from ever finishing.
template <class Bits>
NORMSHIFT_DEVICE Bits load_shared(uint32_t address) {
  Bits bits;
  if constexpr (sizeof(Bits) == 2) {
    asm volatile("ld.shared.u16 %0, [%1];" : "=h"(bits) : "r"(address) : "memory");
  } else if constexpr (sizeof(Bits) == 4) {
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
  } else {
    asm volatile("ld.shared.u64 %0, [%1];" : "=l"(bits) : "r"(address) : "memory");
  }
  return bits;
}

NORMSHIFT_DEVICE void store_shared(uint32_t address, std::uint16_t bits) {
  asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "h"(bits) : "memory");
}

NORMSHIFT_DEVICE void store_shared(uint32_t address, uint32_t bits) {
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(bits) : "memory");
}

NORMSHIFT_DEVICE void store_shared(uint32_t address, uint64_t bits) {
  asm volatile("st.shared.u64 [%0], %1;" ::"r"(address), "l"(bits) : "memory");
}

NORMSHIFT_DEVICE void store_shared(uint32_t address, const pack_bits& pack) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pack.words[0]), "r"(pack.words[1]),
               "r"(pack.words[2]), "r"(pack.words[3])
               : "memory");
}

struct cache_policy {
  uint64_t bits;
};

/// With `evict_first`, L2 gives the data up ahead of anything else. It must be the same for the whole warp.
NORMSHIFT_DEVICE cache_policy make_cache_policy([[maybe_unused]] bool evict_first) {
#if __CUDA_ARCH__ >= 800
  uint64_t first;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return {evict_first ? first : normal};
#else
  return {};
#endif
}

/// Starts a copy from global to shared memory. Under an `if`, each would wait for its own loads of the strides.
NORMSHIFT_DEVICE void copy_pack_async(uint32_t address, const void* global, [[maybe_unused]] cache_policy policy,
                                      bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  // The mask changes nothing, but keeps ptxas 13.0 from folding a uniform offset into the address, which together with
  // a policy it encodes as an illegal instruction. The test packaging.async_copy_descriptors looks for that.
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %3, 0;\n"
               "@wanted cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2; }" ::"r"(address & ~15U),
               "l"(global), "l"(policy.bits), "r"(wanted ? 1U : 0U)
               : "memory");
#else
  if (!wanted) return;
  const uint4 bits = *static_cast<const uint4*>(global);
  store_shared(address, pack_bits{{bits.x, bits.y, bits.z, bits.w}});
#endif
}

/// Copies only the first `bytes` of a pack, which are even, and waits for them. cp.async could be told that number too,
/// but compute-sanitizer then reports a read of all 16.
NORMSHIFT_DEVICE void copy_part(uint32_t address, const void* global, uint32_t bytes) {
  NORMSHIFT_NO_UNROLL
  for (uint32_t i = 0; i < bytes / 2; ++i) store_shared(address + 2 * i, static_cast<const std::uint16_t*>(global)[i]);
}

template <class Word>
NORMSHIFT_DEVICE void copy_word_async(uint32_t address, const Word* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0;\n"
               "@wanted cp.async.ca.shared.global [%0], [%1], %3; }" ::"r"(address),
               "l"(global), "r"(wanted ? 1U : 0U), "n"(sizeof(Word))
               : "memory");
#else
  if (wanted) store_shared(address, *global);
#endif
}

/// Closes a group of this thread's copies. It may be empty.
NORMSHIFT_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending>
NORMSHIFT_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

NORMSHIFT_DEVICE void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

NORMSHIFT_DEVICE pack_bits load_pack(const void* global) {
  const uint4 bits = __ldg(static_cast<const uint4*>(global));
  return {{bits.x, bits.y, bits.z, bits.w}};
}

/// Written as an `if` and a sum, each such load would get its whole address worked out again.
template <int Offset>
NORMSHIFT_DEVICE void load_pack_if(uint32_t condition, const void* global, pack_bits& pack) {
  asm("{ .reg .pred wanted; setp.ne.u32 wanted, %4, 0; @wanted ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%5 + %6]; }"
      : "+r"(pack.words[0]), "+r"(pack.words[1]), "+r"(pack.words[2]), "+r"(pack.words[3])
      : "r"(condition), "l"(global), "n"(Offset));
}

NORMSHIFT_DEVICE void store_pack(void* global, const pack_bits& pack, [[maybe_unused]] cache_policy policy) {
#if __CUDA_ARCH__ >= 800
  asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(global), "r"(pack.words[0]),
               "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3]), "l"(policy.bits)
               : "memory");
#else
  *static_cast<uint4*>(global) = {pack.words[0], pack.words[1], pack.words[2], pack.words[3]};
#endif
}

/// Written as an `if`, each such store would become a branch.
template <class Bits>
NORMSHIFT_DEVICE void store_if(bool wanted, std::uintptr_t global, Bits bits) {
#define NORMSHIFT_STORE_IF(type, constraint)                                                                           \
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; @wanted st.global." type " [%0], %1; }" ::"l"(global), \
               constraint(bits), "r"(wanted ? 1U : 0U)                                                                 \
               : "memory")
  if constexpr (sizeof(Bits) == 2) {
    NORMSHIFT_STORE_IF("u16", "h");
  } else if constexpr (sizeof(Bits) == 4) {
    NORMSHIFT_STORE_IF("u32", "r");
  } else {
    NORMSHIFT_STORE_IF("u64", "l");
  }
#undef NORMSHIFT_STORE_IF
}

/// Accesses that are visible across the device. Each 8-byte half arrives whole, but the two may arrive apart.
NORMSHIFT_DEVICE void store_relaxed(void* global, uint64_t low, uint64_t high) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(global), "l"(low), "l"(high) : "memory");
}

NORMSHIFT_DEVICE void store_relaxed(void* global, uint64_t word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(global), "l"(word) : "memory");
}

NORMSHIFT_DEVICE void load_relaxed_if(bool wanted, const uint64_t* global, uint64_t& low, uint64_t& high) {
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %3, 0; @wanted ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2]; }"
               : "+l"(low), "+l"(high)
               : "l"(global), "r"(wanted ? 1U : 0U)
               : "memory");
}

NORMSHIFT_DEVICE void load_relaxed_if(bool wanted, const uint64_t* global, uint64_t& word) {
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; @wanted ld.relaxed.gpu.global.u64 %0, [%1]; }"
               : "+l"(word)
               : "l"(global), "r"(wanted ? 1U : 0U)
               : "memory");
}

NORMSHIFT_DEVICE int load_relaxed(const int* global) {
  int value;
  asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(global) : "memory");
  return value;
}

/// These two return what was there before.
NORMSHIFT_DEVICE int fetch_and_add(int* global, int amount) { return atomicAdd(global, amount); }
NORMSHIFT_DEVICE int compare_and_swap(int* global, int expected, int desired) {
  return atomicCAS(global, expected, desired);
}

NORMSHIFT_DEVICE void raise_to(uint32_t* global, uint32_t least) {
  if (least > *static_cast<volatile uint32_t*>(global)) atomicMax(global, least);
}

NORMSHIFT_DEVICE void sleep_for([[maybe_unused]] unsigned nanoseconds) {
#if __CUDA_ARCH__ >= 700
  __nanosleep(nanoseconds);
#endif
}

/// A kernel parameter that few calls need. Blocks have one dimension, so it is the same object. But it is now read into
/// a thread's register, where a miss is shorter, and the read cannot move ahead of the branch that guards it.
template <class Parameter>
NORMSHIFT_DEVICE const Parameter& rarely_read(const Parameter& parameter) {
  return (&parameter)[NORMSHIFT_CONSTANT_SHAPES ? 0 : threadIdx.y];
}

/// Reads a word from every 64 bytes of these kernel parameters, so that later reads do not miss. A read into a uniform
/// register and one into a thread's register go through separate caches. This fills the first up to `End`, and the
/// second, which serves `rarely_read`, up to `RareEnd`.
template <int First, int End, int RareEnd, class Parameters>
NORMSHIFT_DEVICE void warm_parameters(const Parameters& parameters, int word_in_line) {
  if (NORMSHIFT_CONSTANT_SHAPES) return;
  constexpr int line_words = 16;
  constexpr int last = (End - First) / 4 - 1;
  const auto* const words = reinterpret_cast<const uint32_t*>(&parameters) + First / 4;
  const uint32_t any =
      words[(min)((static_cast<int>(threadIdx.x) & -line_words) + word_in_line, (RareEnd - First) / 4 - 1)];
  uint32_t all = words[last];
  NORMSHIFT_UNROLL
  for (int word = 0; word < last; word += line_words) all ^= words[word];
  // Something has to depend on them. Nothing comes of it, even if they do match.
  if ((any ^ all) == 0x9e3779b9U) sleep_for(0);
}

/// Sets the bits under `field` to those of `bits`, while other threads do the same to other fields of the word. No
/// thread may store to a byte of that word meanwhile: PTX makes no promise for racing accesses of different sizes.
NORMSHIFT_DEVICE void replace_bits(uint32_t* global, uint32_t field, uint32_t bits) {
  if ((field & ~bits) != 0) atomicAnd(global, ~field | bits);
  if ((field & bits) != 0) atomicOr(global, field & bits);
}

// NOLINTEND(bugprone-branch-clone)
} // namespace detail
NORMSHIFT_END_NAMESPACE
