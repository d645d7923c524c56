// Passes partial sums between the blocks of a team through global memory.
//
// A letter says by itself whether it has arrived: its place starts as all ones, which a written word never is. So a
// team waits for one trip through L2, where a barrier and then a read would take three, and never for another team.
#pragma once

#include "tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real, class Partial>
class mailbox {
public:
  NORMSHIFT_DEVICE explicit mailbox(const norm_parameters& parameters) : parameters_(parameters) {}

  NORMSHIFT_DEVICE void clear(int64_t domain, int part) const {
    unrolled<packs>([&](int i) { store_relaxed(place(domain, part) + 2 * i, ~uint64_t{0}, ~uint64_t{0}); });
  }

  NORMSHIFT_DEVICE void post(int64_t domain, int part, Partial partial) const {
    const auto fields = bit_cast<partial_bits>(partial);
    letter_bits letter = {};
    // All ones is a NaN, and so is its neighbour.
    unrolled<field_count>([&](int i) { letter[i] = fields[i] == blank ? blank - 1 : fields[i]; });
    const auto words = bit_cast<letter_words>(letter);
    unrolled<packs>([&](int i) { store_relaxed(place(domain, part) + 2 * i, words[2 * i], words[2 * i + 1]); });
  }

  NORMSHIFT_DEVICE Partial peek(int64_t domain, int part) const {
    letter_words words;
    unrolled<packs>([&](int i) { load_relaxed(place(domain, part) + 2 * i, words[2 * i], words[2 * i + 1]); });
    const auto letter = bit_cast<letter_bits>(words);
    partial_bits fields;
    unrolled<field_count>([&](int i) { fields[i] = letter[i]; });
    return bit_cast<Partial>(fields);
  }

  NORMSHIFT_DEVICE static bool has_arrived(const Partial& peeked) {
    const auto fields = bit_cast<partial_bits>(peeked);
    bool arrived = true;
    unrolled<field_count>([&](int i) { arrived &= fields[i] != blank; });
    return arrived;
  }

private:
  using field = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  static constexpr field blank = ~field{0};
  static constexpr int field_count = sizeof(Partial) / sizeof(Real);
  static constexpr int packs = letter_bytes(sizeof(Real)) / pack_bytes;
  using partial_bits = registers<field, field_count>;
  using letter_bits = registers<field, 4>;
  using letter_words = registers<uint64_t, 2 * packs>;

  NORMSHIFT_DEVICE uint64_t* place(int64_t domain, int part) const {
    return parameters_.mailbox + (domain * parameters_.tiling.team_size.value + part) * (2 * packs);
  }

  const norm_parameters& parameters_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
