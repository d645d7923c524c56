// Numbers the stages and their operands. Validation, the planner and the kernels all loop over these tables.
#pragma once

#include "order.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Kind, class Stages = all_stages>
struct operands_in;
template <class Kind, class... Stages>
struct operands_in<Kind, type_list<Stages...>> : gather<Kind, type_list<>, typename Stages::operands...> {};

using stage_tensors = operands_in<any_tensor>::type;
using stage_matrices = operands_in<matrix_operand>::type;

/// The tensors that have the shape of x. The kernels' own come first, and then `stage_tensors`.
enum operand : int {
  x_operand,
  result_operand,
  dy_operand,
  sum_operand, ///< Where a rounded x or dy goes. It is read again from there, which is one tensor rather than two.
};

/// The operands from this one on are those that few calls have.
inline constexpr int first_rare_operand = sum_operand;
inline constexpr int operand_count = sum_operand + 1 + stage_tensors::size;

template <class Tensor>
inline constexpr auto operand_of = static_cast<operand>(sum_operand + 1 + index_in<Tensor, stage_tensors>);
template <class Matrix>
inline constexpr int matrix_of = index_in<Matrix, stage_matrices>;

/// A bit for each operand, and above those one for each stage.
using stage_set = uint64_t;

constexpr stage_set bit_of(int which) { return stage_set{1} << which; }
constexpr uint64_t only_if(bool condition, uint64_t bits) { return condition ? bits : 0; }

constexpr int size_of(stage_set set) {
  int size = 0;
  for (; set != 0; set &= set - 1) ++size;
  return size;
}

inline constexpr stage_set all_operands = bit_of(operand_count) - 1;
inline constexpr stage_set common_operands = bit_of(first_rare_operand) - 1;

/// Of a stage, of a tensor, or of a list of them.
template <class Item>
inline constexpr stage_set set_of =
    bit_of(std::is_base_of_v<stage, Item> ? operand_count + index_in<Item, all_stages> : int{operand_of<Item>});
template <class... Items>
inline constexpr stage_set set_of<type_list<Items...>> = (stage_set{0} | ... | set_of<Items>);

/// The stages that have an operand of this kind.
template <class Kind, class Stages = all_stages>
inline constexpr stage_set stages_with = 0;
template <class Kind, class... Stages>
inline constexpr stage_set stages_with<Kind, type_list<Stages...>> =
    (... | only_if(all_of_kind<Kind, typename Stages::operands>::size > 0, set_of<Stages>));

inline constexpr stage_set masking_stages = stages_with<mask_operand>;

inline constexpr stage_set map_stages =
    set_of<type_list<stages::scale_map, stages::scale_map_plus_one, stages::shift_map>>;

/// Those that a dy may have.
inline constexpr stage_set narrow_formats = set_of<type_list<stages::to_f16, stages::to_bf16>>;
inline constexpr operand x2_operand = operand_of<stages::join::x2>;
inline constexpr operand dx2_operand = operand_of<stages::join::dx2>;

/// Those whose result is kept, in place of the augend.
template <bool Backward>
inline constexpr stage_set rounded_stages = Backward ? set_of<stages_of_dy> : set_of<stages_of_x>;
template <bool Backward>
inline constexpr operand augend_operand = Backward ? dy_operand : x_operand;

struct operand_use {
  const char* name = ""; ///< As in the public argument structs.
  operand_access access = operand_access::none;
};

struct operand_row {
  operand_use forward, backward;
};

template <class Tensors>
inline constexpr operand_row operand_table[1] = {};
template <class... Tensors>
inline constexpr operand_row operand_table<type_list<Tensors...>>[operand_count] = {
    {{"x", operand_access::both_walks}, {"x", operand_access::both_walks}},
    {{"y", operand_access::written}, {"dx", operand_access::written}},
    {{}, {"dy", operand_access::both_walks}},
    {{"sum", operand_access::written}, {"dy + dy2", operand_access::written}},
    {{Tensors::name, Tensors::forward}, {Tensors::name, Tensors::backward}}...};

constexpr const operand_use& use_of(int which, bool backward) {
  return backward ? operand_table<stage_tensors>[which].backward : operand_table<stage_tensors>[which].forward;
}

constexpr stage_set operands_with(operand_access access, bool backward) {
  stage_set found = 0;
  for (int which = 0; which < operand_count; ++which)
    found |= only_if(use_of(which, backward).access == access, bit_of(which));
  return found;
}

// As constants, which device code can read.
template <bool Backward>
inline constexpr stage_set read_in_both_walks = operands_with(operand_access::both_walks, Backward);
template <bool Backward>
inline constexpr stage_set read_in_first_walk = operands_with(operand_access::first_walk, Backward);
template <bool Backward>
inline constexpr stage_set read_in_second_walk = operands_with(operand_access::second_walk, Backward);
template <bool Backward>
inline constexpr stage_set read_operands =
    read_in_both_walks<Backward> | read_in_first_walk<Backward> | read_in_second_walk<Backward>;
template <bool Backward>
inline constexpr stage_set written_operands = operands_with(operand_access::written, Backward);

struct stage_row {
  const char* name;
  stage_set tensors;
};

template <class Stages>
inline constexpr stage_row stage_table[1] = {};
template <class... Stages>
inline constexpr stage_row stage_table<type_list<Stages...>>[all_stages::size] = {
    {Stages::name, set_of<all_of_kind<any_tensor, typename Stages::operands>>}...};

/// Calls `body(bit, row)` for each.
template <class Body>
constexpr void for_each_stage(Body body) {
  for (int i = 0; i < all_stages::size; ++i) body(bit_of(operand_count + i), stage_table<all_stages>[i]);
}

template <class Operands>
inline constexpr const char* names_of[1] = {};
template <class... Operands>
inline constexpr const char* names_of<type_list<Operands...>>[sizeof...(Operands)] = {Operands::name...};

inline constexpr const char* plane_sum_names[plane_sum_kinds] = {names_of<operands_in<plane_sum<of_gain>>::type>[0],
                                                                 names_of<operands_in<plane_sum<of_offset>>::type>[0],
                                                                 names_of<operands_in<plane_sum<of_addend>>::type>[0]};

/// Where a tensor of the call's own stage goes among the places of `own_stage`. Any other has a number of its own.
template <class Own, class Tensor>
constexpr operand find_operand() {
  if constexpr (index_in<Tensor, typename Own::operands> >= 0) {
    using kind = tensor_operand<Tensor::forward, Tensor::backward>;
    return operand_of<own_stage::place<kind, index_in<Tensor, all_of_kind<kind, typename Own::operands>>>>;
  } else {
    return operand_of<Tensor>;
  }
}

template <class Own, class Tensor>
inline constexpr operand operand_in = find_operand<Own, Tensor>();

template <class Own, class Operands = typename Own::operands>
inline constexpr stage_set tensors_of = 0;
template <class Own, class... Tensors>
inline constexpr stage_set tensors_of<Own, type_list<Tensors...>> =
    (stage_set{0} | ... | bit_of(operand_in<Own, Tensors>));

/// Whether these are all of its inputs, and some of its gradients.
template <class Own>
constexpr bool takes_tensors(stage_set given) {
  return ((given & ~tensors_of<Own>) | (tensors_of<Own> & read_operands<true> & ~given)) == 0;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
