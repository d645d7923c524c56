// A partial on its way from one block to another.
//
// A letter says by itself whether it has arrived: its place starts as all ones, which a written word never is. So a
// team waits for one trip through L2, where a barrier and then a read would take three, and never for another team.
#pragma once

#include "../plan/norm_memory.hpp"
#include "long_sums.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `Fields` is the letter's size in `Real`s, of which `Partial` may use fewer.
template <class Real, class Partial, int Fields>
class letter {
public:
  static constexpr int bytes = Fields * sizeof(Real);

  template <class Word>
  NORMSHIFT_DEVICE static Word* nth(Word* letters, int64_t index) {
    return letters + index * words;
  }

  NORMSHIFT_DEVICE explicit letter(const Partial& partial) {
    const auto fields = bit_cast<partial_bits>(partial);
    letter_bits bits = {};
    // All ones is a NaN, and so is its neighbour.
    unrolled<used_fields>([&](int i) { bits[i] = fields[i] == blank ? blank - 1 : fields[i]; });
    words_ = bit_cast<letter_words>(bits);
  }

  NORMSHIFT_DEVICE void post(uint64_t* place) const { store(place, words_); }

  NORMSHIFT_DEVICE void send(uint64_t* inbox, int rank, uint64_t* place) const {
    unrolled<words / 2>([&](int i) { send_to_inbox(inbox, rank, place + 2 * i, words_[2 * i], words_[2 * i + 1]); });
  }

  NORMSHIFT_DEVICE static void clear(uint64_t* place) {
    letter_words ones;
    unrolled<words>([&](int i) { ones[i] = ~uint64_t{0}; });
    store(place, ones);
  }

  /// Merges `count` letters that lie `stride` apart from `first` on. It reads a batch at a time, and again until all
  /// of that has arrived.
  template <int Batch, class Total, class Index>
  NORMSHIFT_DEVICE static Partial collect(const uint64_t* letters, Index first, Index stride, Index count,
                                          unsigned pause) {
    Total total;
    NORMSHIFT_NO_UNROLL
    while (count > 0) {
      const auto present = static_cast<int>(smaller<Index>(count, Batch));
      registers<Partial, Batch> batch;
      unrolled<Batch>([&](int i) { batch[i] = peek_if(i < present, nth(letters, first + i * stride)); });
      bool complete = true;
      unrolled<Batch>([&](int i) { complete &= has_arrived(batch[i]); });
      if (complete) {
        total.add(merge_all(batch));
        count -= present;
        first += present * stride;
      } else {
        keep_waiting(pause);
      }
    }
    return total.get();
  }

private:
  using field = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  static constexpr field blank = ~field{0};
  static constexpr int used_fields = sizeof(Partial) / sizeof(Real);
  static constexpr int words = bytes / static_cast<int>(sizeof(uint64_t));
  using partial_bits = registers<field, used_fields>;
  using letter_bits = registers<field, Fields>;
  using letter_words = registers<uint64_t, words>;

  NORMSHIFT_DEVICE static void store(uint64_t* place, const letter_words& content) {
    if constexpr (words == 1) {
      store_relaxed(place, content[0]);
    } else {
      unrolled<words / 2>([&](int i) { store_relaxed(place + 2 * i, content[2 * i], content[2 * i + 1]); });
    }
  }

  /// An empty partial if it is not wanted.
  NORMSHIFT_DEVICE static Partial peek_if(bool wanted, const uint64_t* place) {
    letter_words loaded = {};
    if constexpr (words == 1) {
      load_relaxed_if(wanted, place, loaded[0]);
    } else {
      unrolled<words / 2>([&](int i) { load_relaxed_if(wanted, place + 2 * i, loaded[2 * i], loaded[2 * i + 1]); });
    }
    const auto bits = bit_cast<letter_bits>(loaded);
    partial_bits fields;
    unrolled<used_fields>([&](int i) { fields[i] = bits[i]; });
    return bit_cast<Partial>(fields);
  }

  /// Each 8 bytes arrive whole.
  NORMSHIFT_DEVICE static bool has_arrived(const Partial& peeked) {
    const auto fields = bit_cast<partial_bits>(peeked);
    bool arrived = true;
    unrolled<used_fields>([&](int i) { arrived &= i * sizeof(field) % sizeof(uint64_t) != 0 || fields[i] != blank; });
    return arrived;
  }

  letter_words words_;
};

/// Between the blocks of a team.
template <class Real, class Partial>
using team_letter = letter<Real, Partial, letter_bytes(sizeof(Real)) / sizeof(Real)>;

/// From a tile to `finish_gradients`.
template <class Real>
using pending_letter = letter<Real, real_pair<Real>, 2>;

} // namespace detail
NORMSHIFT_END_NAMESPACE
