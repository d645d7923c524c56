// A member's operands by number: the `Source` of a `stage_chain`.
#pragma once

#include "../line_reader.cuh"
#include "../stage_chain.cuh"
#include "block.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Policy>
class pixel_source {
public:
  using member_type = typename Policy::member;
  using element = typename member_type::element;
  using values = typename member_type::values;
  using packed = typename member_type::lines;
  static constexpr stage_set possible = Policy::possible;
  static constexpr bool takes_quick_silu = false;
  static constexpr bool has_loaded_all = false;

  NORMSHIFT_DEVICE pixel_source(const typename Policy::arguments& arguments, const launch_features& features,
                                const member_type& member)
      : mask_(arguments.parameters.mask), join_(arguments.parameters.join), records_{arguments.records, possible},
        features_(features), member_(member) {}

  NORMSHIFT_DEVICE const launch_features& features() const { return features_; }

  NORMSHIFT_DEVICE packed start_loading(operand which) const {
    if constexpr (Policy::backward && reader_type::may_widen) {
      if (reader().is_narrow(which)) return member_.load_narrow(records_[which], reader());
    }
    if constexpr (joins) {
      if (is_joined(which)) {
        const packed first = member_.on_side(join_, false).start_loading(records_[which]);
        const packed second = member_.on_side(join_, true).start_loading(records_[x2_operand]);
        return packed::made_by([&](int patch) { return member_.is_past(join_, patch) ? second[patch] : first[patch]; });
      }
    }
    return member_.start_loading(records_[which]);
  }

  NORMSHIFT_DEVICE packed by_pixel(operand which, const packed& lines) const {
    return member_.by_pixel(records_[which], lines);
  }
  NORMSHIFT_DEVICE values finish(operand which, const packed& lines) const {
    return member_.widened(by_pixel(which, lines));
  }

  /// Starts on what joins x or dy, so that it does not wait its turn behind those.
  NORMSHIFT_DEVICE void load_early() {
    for_each_operand<early_operands>([&](operand which) {
      if (features_.has(which)) early_[which] = start_loading(which);
    });
  }

  /// Waits for them. Done in `load`, the branch would come while all of x is widened.
  NORMSHIFT_DEVICE void finish_early() {
    for_each_operand<early_operands>([&](operand which) { early_[which] = by_pixel(which, early_[which]); });
  }

  template <stage_set Operands>
  NORMSHIFT_DEVICE void prefetch() const {
    for_each_operand<Operands & possible>([&](operand which) {
      if (!features_.has(which)) return;
      for_each_part(which, [&](const member_type& member, const patch_operand& layout) {
        member.prefetch(layout, [&](const char* address) { return reader().address(which, address, 0); });
      });
    });
  }

  NORMSHIFT_DEVICE values load(operand which) const {
    return (early_operands >> which & 1U) != 0 ? member_.widened(early_[which]) : finish(which, start_loading(which));
  }
  NORMSHIFT_DEVICE static packed narrow(const values& results) { return member_type::narrow(results); }
  NORMSHIFT_DEVICE void store(operand which, const packed& lines) const {
    for_each_part(which, [&](const member_type& member, const patch_operand& layout) { member.store(layout, lines); });
  }

  template <class Body>
  NORMSHIFT_DEVICE void for_each_result_line(const values& y, Body body) const {
    member_.for_each_line(records_[result_operand], y, body);
  }

  NORMSHIFT_DEVICE uint32_t load_mask() const {
    uint32_t bits = 0;
    member_.for_each_in_mask(mask_, records_[x_operand],
                             [&](int first, const auto& line) { bits |= line.load() << first; });
    return bits;
  }
  NORMSHIFT_DEVICE void store_mask(uint32_t bits) const {
    member_.for_each_in_mask(mask_, records_[x_operand],
                             [&](int first, const auto& line) { line.store(bits >> first); });
  }

  // A matrix with a row for each pixel is one more tensor. The block has those whose row all pixels share.

  NORMSHIFT_DEVICE bool has_own_terms() const { return features_.has(feature::sample_matrices); }

  NORMSHIFT_DEVICE channel_terms<values> own_terms() const {
    return fold_stages(features_, [&](int number) {
      const patch_operand& matrix = records_.first[tensors + number];
      return member_.widened(matrix.base == nullptr ? packed{}
                                                    : member_.by_pixel(matrix, member_.start_loading(matrix)));
    });
  }

  NORMSHIFT_DEVICE values with_addend(const pixel_block<member_type>& block, const values& x) const {
    if constexpr (Policy::has_matrix_records) {
      if (has_own_terms()) return x + own_terms().addend;
    }
    return x + block.values_of(block.addend);
  }

  NORMSHIFT_DEVICE values with_gain(const values& z) const {
    if constexpr (Policy::has_matrix_records) {
      if (has_own_terms()) {
        const channel_terms<values> terms = own_terms();
        return z.times_plus(terms.gain, terms.offset);
      }
    }
    return z;
  }

  /// A plane is one element, so there is nothing to add up.
  NORMSHIFT_DEVICE void store_plane_sum(plane_sum_kind kind, const values& terms) const {
    const patch_operand& matrix = records_.first[tensors + stage_matrices::size + kind];
    if (matrix.base != nullptr) member_.store(matrix, narrow(terms));
  }

private:
  using reader_type = line_reader<element, possible>;
  static constexpr bool joins = (possible & set_of<stages::join>) != 0;

  NORMSHIFT_DEVICE reader_type reader() const { return {features_}; }

  NORMSHIFT_DEVICE bool is_joined(operand which) const {
    return which == x_operand ? features_.has(x2_operand) : which == result_operand && features_.has(dx2_operand);
  }

  /// Calls `body(member, layout)` for the operand's tensor, or for both of a join.
  template <class Body>
  NORMSHIFT_DEVICE void for_each_part(operand which, Body body) const {
    if constexpr (joins) {
      if (is_joined(which)) {
        body(member_.on_side(join_, false), records_[which]);
        return body(member_.on_side(join_, true), records_[which == x_operand ? x2_operand : dx2_operand]);
      }
    }
    body(member_, records_[which]);
  }

  static constexpr int tensors = record_count(possible);
  static constexpr stage_set early_operands = read_in_first_walk<Policy::backward> & possible;

  std::uint8_t* const& mask_;
  const int& join_;
  operand_records<patch_operand> records_;
  const launch_features& features_;
  const member_type& member_;
  registers<packed, floor_log2(early_operands) + 1> early_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
