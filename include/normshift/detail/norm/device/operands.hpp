// The tensors that have the shape of x. Validation, geometry, the planner and the storage all loop over this table, so
// only a pass names an operand. docs/architecture.md walks through adding one.
#pragma once

#include "../../core/integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum operand : int {
  x_operand,
  result_operand,
  dy_operand,
  residual_operand,
  dresidual_operand,
  addend_operand, ///< Added on loading: to x in forward, and to dy in backward.
  sum_operand,    ///< Where that sum goes. It is read again from there, which is one tensor rather than two.
  dsum_operand,
  operand_count
};

/// The operands from this one on are those that few calls have.
inline constexpr int first_rare_operand = residual_operand;

enum class operand_access {
  none,
  both_walks,  ///< Read for the statistics and again for the result, so it is kept on chip in between.
  first_walk,  ///< Read once, in the first walk that the call has.
  second_walk, ///< Read for the result only.
  written,
};

struct operand_use {
  const char* name = ""; ///< As in the public argument structs.
  operand_access access = operand_access::none;
  bool required = false;
};

struct operand_row {
  operand_use forward, backward;
};

inline constexpr operand_row operand_table[] = {
    {{"x", operand_access::both_walks, true}, {"x", operand_access::both_walks, true}},
    {{"y", operand_access::written}, {"dx", operand_access::written}},
    {{}, {"dy", operand_access::both_walks, true}},
    {{"residual", operand_access::second_walk}, {"residual", operand_access::both_walks}},
    {{}, {"dresidual", operand_access::written}},
    {{"skip", operand_access::first_walk}, {"dy2", operand_access::first_walk}},
    {{"sum", operand_access::written}, {"dy + dy2", operand_access::written}},
    {{}, {"dsum", operand_access::second_walk}},
};
static_assert(std::extent_v<decltype(operand_table)> == operand_count, "each operand needs a row");

/// The operand that the addend is added to.
template <bool Backward>
inline constexpr operand augend_operand = Backward ? dy_operand : x_operand;

constexpr const operand_use& use_of(int which, bool backward) {
  return backward ? operand_table[which].backward : operand_table[which].forward;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
