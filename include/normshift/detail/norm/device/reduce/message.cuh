// A partial on its way from one block to another.
//
// A message is its own flag: its slot starts blank, as all ones, which a written word never is. So a reader waits for
// one trip through L2, where a barrier and then a read would take three.
#pragma once

#include "long_sums.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// As a loop, this stays behind a branch. Racecheck takes a predicated use of an mbarrier for one by every thread.
template <class Work>
NORMSHIFT_DEVICE void in_first_thread(Work work) {
  NORMSHIFT_NO_UNROLL
  for (int thread = thread_index(); thread < 1; thread += block_threads()) work();
}

/// `Fields` is the message's size in `Real`s, of which `Partial` may use fewer.
template <class Real, class Partial, int Fields>
class message {
public:
  static constexpr int bytes = Fields * sizeof(Real);

  template <class Word>
  NORMSHIFT_DEVICE static Word* nth(Word* messages, int64_t index) {
    return messages + index * words;
  }

  NORMSHIFT_DEVICE explicit message(const Partial& partial) {
    const auto fields = bit_cast<partial_bits>(partial);
    message_bits bits = {};
    // All ones is a NaN, and so is its neighbour.
    unrolled<used_fields>([&](int i) { bits[i] = fields[i] == all_ones ? all_ones - 1 : fields[i]; });
    words_ = bit_cast<message_words>(bits);
  }

  NORMSHIFT_DEVICE void write(uint64_t* slot) const {
    if constexpr (words == 1) {
      store_relaxed(slot, words_[0]);
    } else {
      unrolled<words / 2>([&](int i) { store_relaxed(slot + 2 * i, words_[2 * i], words_[2 * i + 1]); });
    }
  }

  NORMSHIFT_DEVICE void send(uint64_t* mbarrier, int rank, uint64_t* slot) const {
    unrolled<words / 2>(
        [&](int i) { store_to_cluster(mbarrier, rank, slot + 2 * i, words_[2 * i], words_[2 * i + 1]); });
  }

  /// Merges `count` messages that lie `stride` apart from `first` on. It reads a batch at a time, and again until all
  /// of that has arrived.
  template <int Batch, class Total, class Index>
  NORMSHIFT_DEVICE static Partial poll(const uint64_t* messages, Index first, Index stride, Index count,
                                       unsigned pause) {
    Total total;
    NORMSHIFT_NO_UNROLL
    while (count > 0) {
      const auto present = static_cast<int>(smaller<Index>(count, Batch));
      registers<Partial, Batch> batch;
      unrolled<Batch>([&](int i) { batch[i] = peek_if(i < present, nth(messages, first + i * stride)); });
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
  static constexpr field all_ones = ~field{0};
  static constexpr int used_fields = sizeof(Partial) / sizeof(Real);
  static constexpr int words = bytes / static_cast<int>(sizeof(uint64_t));
  using partial_bits = registers<field, used_fields>;
  using message_bits = registers<field, Fields>;
  using message_words = registers<uint64_t, words>;

  /// An empty partial if it is not wanted.
  NORMSHIFT_DEVICE static Partial peek_if(bool wanted, const uint64_t* slot) {
    message_words loaded = {};
    if constexpr (words == 1) {
      load_relaxed_if(wanted, slot, loaded[0]);
    } else {
      unrolled<words / 2>([&](int i) { load_relaxed_if(wanted, slot + 2 * i, loaded[2 * i], loaded[2 * i + 1]); });
    }
    const auto bits = bit_cast<message_bits>(loaded);
    partial_bits fields;
    unrolled<used_fields>([&](int i) { fields[i] = bits[i]; });
    return bit_cast<Partial>(fields);
  }

  /// Each 8 bytes arrive whole.
  NORMSHIFT_DEVICE static bool has_arrived(const Partial& peeked) {
    const auto fields = bit_cast<partial_bits>(peeked);
    bool arrived = true;
    unrolled<used_fields>(
        [&](int i) { arrived &= i * sizeof(field) % sizeof(uint64_t) != 0 || fields[i] != all_ones; });
    return arrived;
  }

  message_words words_;
};

/// Between the blocks of a team.
template <class Real, class Partial>
using team_message = message<Real, Partial, message_bytes(sizeof(Real)) / sizeof(Real)>;

/// From a tile to `take_final_sums`.
template <class Real>
using gradient_message = message<Real, real_pair<Real>, 2>;

} // namespace detail
NORMSHIFT_END_NAMESPACE
