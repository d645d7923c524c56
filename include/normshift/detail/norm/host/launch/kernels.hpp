// How the host asks for a kernel. All before this point is the same whether nvcc has compiled that, as in
// compiled_kernels.cuh, or NVRTC does.
#pragma once

#include "../../../core/launch_types.hpp"
#include "../plan/planner/input.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class kernel_kind { tiles, small_groups, pixels, blanking, final_sums, fold, border, border_fold };

/// One of a `build_menu`'s.
struct kernel_choice {
  kernel_kind kind = kernel_kind::tiles;
  bool is_general = false; ///< Of tiles, it is in the list for calls that fuse.
  bool takes_packs = false;
  walker_kind walker = walker_kind::strided;
  int build = 0; ///< Its number in that list.
};

/// The start of a `kernel_arguments` with any number of records. Whoever launches it adds the call's own stage.
template <class Parameters, class Record>
struct common_arguments {
  Parameters parameters;
  Record records[operand_count + stage_matrices::size + plane_sum_kinds];
};

/// The kernels of one call, on its stream.
class norm_kernels {
public:
  /// What the device offers this kernel. Of tiles, it holds for all the builds in the list.
  virtual runtime_result query(const kernel_choice& which, launch_limits& limits) const = 0;

  template <class Parameters>
  runtime_result launch(kernel_kind kind, const launch_shape& shape, const Parameters& parameters) const {
    return launch_bytes({kind}, shape, &parameters, sizeof parameters);
  }

  template <class Parameters, class Record>
  runtime_result launch(const kernel_choice& which, const launch_shape& shape,
                        const common_arguments<Parameters, Record>& arguments, int records) const {
    return launch_bytes(which, shape, &arguments, sizeof(Parameters) + records * sizeof(Record));
  }

  virtual runtime_result launch_bytes(const kernel_choice& which, const launch_shape& shape, const void* arguments,
                                      std::size_t bytes) const = 0;

  /// The `options::plan_variant` that tuning has found for this request's tiles, or 0.
  [[nodiscard]] virtual int tuned_variant(const planner_input& /*input*/) const { return 0; }

  /// Called before each plan of tiles is made and launched.
  virtual status tune(const norm_request& /*request*/, const workspace& /*scratch*/) const { return {}; }

  const build_menu& menu;

protected:
  explicit norm_kernels(const build_menu& builds) : menu(builds) {}
  ~norm_kernels() = default;
};

/// Also counts on the registers that a kernel for this many threads may have.
inline runtime_result query_limits(const norm_kernels& kernels, const kernel_choice& which, int threads,
                                   launch_limits& limits) {
  const runtime_result result = kernels.query(which, limits);
  limits.kernel.registers = (std::max)(limits.kernel.registers, most_registers(threads));
  return result;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
