// Loads and stores a line: up to a pack's worth of evenly spaced elements, at any address. In registers it is a pack.
// `valid` has a bit for each element that it has, from the first on.
#pragma once

#include "../core/line_layout.hpp"
#include "elements.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A line whose loads have been issued. Putting it together, which would stall the thread, is left until it is needed.
template <class T>
class loaded_line {
public:
  loaded_line() = default;

  /// An unaligned line is cut from the two packs around it. Only at a tensor's ends does it have to come singly.
  NORMSHIFT_DEVICE loaded_line(const line_layout& layout, uint64_t offset, uint32_t valid) {
    const char* source = layout.base + offset;
    if (layout.access == line_access::packs) {
      if (valid != 0) low_ = *reinterpret_cast<const pack_bits*>(source);
      return;
    }
    if (layout.access == line_access::halves) {
      if (valid != 0) take_half(0, source);
      if (valid >> (elements / 2) != 0) take_half(1, source + layout.half_spacing);
      return;
    }
    lead_ = static_cast<uint32_t>(reinterpret_cast<std::uintptr_t>(source) % pack_bytes);
    if (layout.access == line_access::unaligned && offset - lead_ <= layout.last_pack_pair) {
      const auto* const packs = reinterpret_cast<const pack_bits*>(source - lead_);
      if (valid != 0) low_ = packs[0];
      if (valid << (lead_ / sizeof(T)) >> elements != 0) high_ = packs[1];
      return;
    }
    lead_ = came_singly;
    unrolled<elements>([&](int i) {
      if ((valid >> i & 1U) != 0) take(i, source);
      source += layout.spacing;
    });
  }

  /// From wherever `address_of(i)` says that each element is.
  template <class Address>
  NORMSHIFT_DEVICE static loaded_line gathered(uint32_t valid, Address address_of) {
    loaded_line line;
    line.lead_ = came_singly;
    unrolled<elements>([&](int i) {
      if ((valid >> i & 1U) != 0) line.take(i, address_of(i));
    });
    return line;
  }

  NORMSHIFT_DEVICE explicit loaded_line(const pack_bits& arrived) : low_(arrived) {}

  /// An empty line is all 0. What follows the end of any other is undefined.
  NORMSHIFT_DEVICE pack_bits get() const {
    if (lead_ == 0) return low_;
    if (lead_ != came_singly) return cut_pack<T>(low_, high_, lead_);
    pack_bits pack = low_;
    if constexpr (sizeof(T) == 2) unrolled<4>([&](int i) { pack.words[i] += high_.words[i] << 16; });
    return pack;
  }

private:
  static constexpr int elements = pack_elements<T>;
  static constexpr uint32_t came_singly = pack_bytes;

  NORMSHIFT_DEVICE void take_half(int i, const char* source) {
    const uint64_t bits = *reinterpret_cast<const uint64_t*>(source);
    low_.words[2 * i] = static_cast<uint32_t>(bits);
    low_.words[2 * i + 1] = static_cast<uint32_t>(bits >> 32);
  }

  /// Each 16-bit element gets a register of its own, so that no load waits for another.
  NORMSHIFT_DEVICE void take(int i, const char* source) {
    if constexpr (sizeof(T) == 2) {
      (i % 2 == 0 ? low_ : high_).words[i / 2] = *reinterpret_cast<const std::uint16_t*>(source);
    } else if constexpr (sizeof(T) == 4) {
      low_.words[i] = *reinterpret_cast<const uint32_t*>(source);
    } else {
      take_half(i, source);
    }
  }

  pack_bits low_ = {};
  pack_bits high_ = {};
  uint32_t lead_ = 0; ///< The bytes of `low_` that come before the line.
};

/// Unaligned lines are swapped through shared memory, so that each store instruction of a warp has the neighbouring
/// elements of a few lines. Stored by their own threads, every instruction would touch every sector, and L2 takes as
/// long over a part of a sector as over a whole one.
class line_staging {
public:
  /// `address` is where the block has `line_staging_bytes` for each thread.
  NORMSHIFT_DEVICE line_staging(uint32_t address, int thread)
      : warp_(address + static_cast<uint32_t>(thread & -warp_size) * line_staging_bytes) {}

  /// The whole warp must call.
  template <class T>
  NORMSHIFT_DEVICE void store(std::uintptr_t target, uint32_t valid, const pack_bits& line) const {
    constexpr int elements = pack_elements<T>;
    constexpr int length_shift = 60; // Addresses stay below this bit.
    // Hidden, or all that follows from it would be kept in registers from step to step.
    const uint32_t lane = static_cast<uint32_t>(hidden_from_optimiser(thread_index())) % warp_size;
    const auto address = valid == 0 ? 0 : target;
    const auto place_of = [&](uint32_t owner) { return warp_ + warp_size * pack_bytes + owner * 8; };
    sync_warp();
    store_shared(warp_ + lane * pack_bytes, line);
    store_shared(place_of(lane), address + (static_cast<uint64_t>(count_bits(valid)) << length_shift));
    sync_warp();
    // Taking off the least length that has this element leaves the sign bit clear if it is there.
    const uint64_t own = lane % elements;
    const uint64_t to_own = own * sizeof(T) - ((own + 1) << length_shift);
    constexpr int batch = elements < 4 ? elements : 4; // More would take too many registers.
    unrolled<elements / batch>([&](int round) {
      registers<uint64_t, batch> targets;
      registers<element_bits<T>, batch> bits;
      unrolled<batch>([&](int i) {
        const uint32_t element = lane + (round * batch + i) * warp_size;
        targets[i] =
            load_shared<uint64_t>(place_of(lane / elements + (round * batch + i) * (warp_size / elements))) + to_own;
        bits[i] = load_shared<element_bits<T>>(warp_ + element * uint32_t{sizeof(T)});
      });
      unrolled<batch>(
          [&](int i) { store_if(targets[i] >> 63 == 0, targets[i] % (uint64_t{1} << length_shift), bits[i]); });
    });
  }

private:
  uint32_t warp_;
};

/// The whole warp must call.
template <class T>
NORMSHIFT_DEVICE void store_line(const line_layout& layout, uint64_t offset, uint32_t valid, const pack_bits& line,
                                 const line_staging& staging, cache_policy policy) {
  auto target = reinterpret_cast<std::uintptr_t>(layout.base) + offset;
  if (layout.access == line_access::packs) {
    if (valid != 0) store_pack(layout.base + offset, line, policy);
  } else if (layout.access == line_access::halves) {
    const auto halves = bit_cast<registers<uint64_t, 2>>(line);
    store_if(valid != 0, target, halves[0]);
    store_if(valid >> (pack_elements<T> / 2) != 0, target + layout.half_spacing, halves[1]);
  } else if (layout.access == line_access::unaligned) {
    staging.store<T>(target, valid, line);
  } else {
    const auto elements = bit_cast<registers<element_bits<T>, pack_elements<T>>>(line);
    unrolled<pack_elements<T>>([&](int i) {
      store_if((valid >> i & 1U) != 0, target, elements[i]);
      target += layout.spacing;
    });
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
