// A workload as the planner sees it on an H100, for the tools that tune the planner.
#pragma once

#include "../tests/harness/plan_text.hpp"
#include "../tests/harness/retype.hpp"
#include "workload.hpp"

#include <normshift/detail/plan/lower_norm_args.hpp>
#include <normshift/detail/plan/norm_planner.hpp>

namespace bench {

inline ns::detail::planner_input planner_view(const workload& job, bool backward, int registers) {
  // Planning looks at a pointer only to see whether it is there, and how it is aligned.
  alignas(16) static char anywhere[32];
  void* const tensor = anywhere + static_cast<std::size_t>(job.misalignment) * size_of(job.element);
  buffers set;
  set.x = set.y = set.dy = set.dx = set.dgamma = set.dbeta = set.embedding = set.dembedding = tensor;
  if (job.residual) set.residual = set.dresidual = tensor;
  if (job.uses_mask()) set.mask = tensor;

  ns::detail::norm_request request =
      std::visit([](const auto& args) { return ns::detail::lower(harness::retype<float, float>(args)); },
                 make_norm_call(job, set, backward).args);
  request.element_bytes = static_cast<int>(size_of(job.element));
  request.relu = job.activation == harness::activation::relu;
  request.identity = job.activation == harness::activation::identity;
  ns::detail::norm_matrix matrix = canonicalise(request);
  const ns::detail::walker_kind walker = choose_walker(matrix, request);
  return make_planner_input(describe_problem(request, matrix, walker), {}, {registers}, {});
}

} // namespace bench
