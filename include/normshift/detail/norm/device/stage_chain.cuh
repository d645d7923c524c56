// Runs a call's stages on the values that a thread has in hand. Each kernel brings a `Source` of those, which has:
//
//   element, values, packed          the types of one element, of all in hand, and of those as they are stored
//   possible                         the stages and operands that the kernel has code for
//   takes_quick_silu                 whether it has the registers for that
//   has_loaded_all                   whether `load` no longer reads the caller's memory
//   features()
//   load(operand), narrow(values), store(operand, packed), load_mask(), store_mask(bits)
//   for_each_result_line(values, body)   see result_writer.cuh
#pragma once

#include "result_writer.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// What a stage's functions are given as `at`.
template <class Source, class Own, bool Backward>
class stage_operands {
public:
  using source = Source;
  using values = typename Source::values;

  NORMSHIFT_DEVICE stage_operands(const Source& in_hand, bool writes) : source_(in_hand), writes_(writes) {}

  NORMSHIFT_DEVICE const launch_features& features() const { return source_.features(); }

  template <class Tensor>
  NORMSHIFT_DEVICE values load(Tensor /*which*/) const {
    static_assert((read_operands<Backward> & bit<Tensor>) != 0, "load() takes an input of the stage");
    return source_.load(operand_in<Own, Tensor>);
  }

  /// An output may take the place of any input, so while any may still be read, this waits for `write_gradients`.
  template <class Tensor>
  NORMSHIFT_DEVICE void store(Tensor /*which*/, [[maybe_unused]] const values& gradient) const {
    static_assert(Backward && (written_operands<true> & bit<Tensor>) != 0, "store() takes a gradient, in backward");
    if constexpr ((gradients & bit<Tensor>) != 0 && Source::has_loaded_all) {
      if (writes_ && features().uses(bit<Tensor>)) source_.store(operand_in<Own, Tensor>, Source::narrow(gradient));
    } else if constexpr ((gradients & bit<Tensor>) != 0) {
      waiting_[count<(gradients & (bit<Tensor> - 1))>] = Source::narrow(gradient);
    }
  }

  NORMSHIFT_DEVICE uint32_t load_mask() const { return source_.load_mask(); }
  NORMSHIFT_DEVICE void store_mask([[maybe_unused]] uint32_t bits) const {
    if constexpr (!Backward) source_.store_mask(bits);
  }

  /// After the last load.
  NORMSHIFT_DEVICE void write_gradients() const {
    int next = 0;
    for_each_operand<Source::has_loaded_all ? 0 : gradients>([&](operand which) {
      if (features().has(which)) source_.store(which, waiting_[next]);
      ++next;
    });
  }

private:
  template <class Tensor>
  static constexpr stage_set bit = stage_set{1} << operand_in<Own, Tensor>;
  template <stage_set Set>
  static constexpr int count = size_of(Set);
  static constexpr stage_set gradients = Source::possible & written_operands<Backward> & set_of<stage_tensors>;

  const Source& source_;
  bool writes_;
  mutable registers<typename Source::packed, gradients == 0 ? 1 : count<gradients>> waiting_ = {};
};

template <class Source, class Own, bool Backward>
class stage_chain {
public:
  using values = typename Source::values;

  /// Unless it `writes`, the gradients of the stages' own operands are dropped.
  NORMSHIFT_DEVICE stage_chain(const Source& in_hand, const Own& own, bool writes = true)
      : at_(in_hand, writes), own_(own) {}

  /// The kernel goes on to add the channel's addend, and to round the result.
  NORMSHIFT_DEVICE values before_statistics(const values& x) const { return forward(stages_of_x{}, x); }
  NORMSHIFT_DEVICE values after_statistics(const values& z) const { return forward(stages_of_z{}, z); }

  /// The kernel goes on to round the result.
  NORMSHIFT_DEVICE values whole_dy(const values& dy) const { return backward(stages_of_dy{}, nullptr, dy); }
  /// `z()` is called only for a stage that needs its input.
  template <class Input>
  NORMSHIFT_DEVICE values gradient_of_z(Input z, const values& dy) const {
    return backward(stages_of_z{}, z, dy);
  }
  NORMSHIFT_DEVICE values gradient_of_x(const values& dx) const { return backward(stages_of_x{}, nullptr, dx); }
  NORMSHIFT_DEVICE void write_gradients() const { at_.write_gradients(); }

  /// Whether `gradient_of_z` may be given its own result in place of dy.
  NORMSHIFT_DEVICE bool is_repeatable() const { return is_repeatable(stages_of_z{}); }

private:
  template <class Stage>
  using actual = std::conditional_t<std::is_same_v<Stage, own_stage>, Own, Stage>;

  template <class Stage>
  static constexpr bool is_compiled = (Source::possible & set_of<Stage>) != 0;

  template <class Stage>
  NORMSHIFT_DEVICE decltype(auto) get() const {
    if constexpr (std::is_same_v<Stage, own_stage>) {
      return (own_);
    } else {
      return Stage{};
    }
  }

  template <class Stage>
  NORMSHIFT_DEVICE values through(values z) const {
    if constexpr (is_compiled<Stage>) {
      if (at_.features().uses(set_of<Stage>)) z = get<Stage>().forward(at_, z);
    }
    return z;
  }

  template <class... Stages>
  NORMSHIFT_DEVICE values forward(type_list<Stages...> /*stages*/, values z) const {
    ((z = through<Stages>(z)), ...);
    return z;
  }

  template <class Input, class First, class... Rest>
  NORMSHIFT_DEVICE values backward(type_list<First, Rest...> /*stages*/, [[maybe_unused]] Input input,
                                   values dz) const {
    if constexpr (sizeof...(Rest) > 0 && std::is_null_pointer_v<Input>) {
      dz = backward(type_list<Rest...>{}, input, dz);
    } else if constexpr (sizeof...(Rest) > 0) {
      dz = backward(type_list<Rest...>{}, [&] { return through<First>(input()); }, dz);
    }
    if constexpr (is_compiled<First> && actual<First>::is_linear) {
      if (at_.features().uses(set_of<First>)) dz = get<First>().backward(at_, dz);
    } else if constexpr (is_compiled<First>) {
      if (at_.features().uses(set_of<First>)) dz = get<First>().backward(at_, input(), dz);
    }
    return dz;
  }

  template <class... Stages>
  NORMSHIFT_DEVICE bool is_repeatable(type_list<Stages...> /*stages*/) const {
    return !at_.features().uses((... | (actual<Stages>::is_repeatable ? 0 : set_of<Stages>)));
  }

  stage_operands<Source, Own, Backward> at_;
  const Own& own_;
};

/// The part of a `Source` that is the same wherever the values in hand are one pack's worth.
template <class T, stage_set Possible>
struct pack_source {
  using element = T;
  using values = pack_values<T>;
  using packed = pack_bits;
  static constexpr stage_set possible = Possible;

  NORMSHIFT_DEVICE static packed narrow(const values& results) { return narrow_pack<T>(results); }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
