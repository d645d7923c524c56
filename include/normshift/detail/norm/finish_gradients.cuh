// Group norm's last step: from the sums of each column to the gradients of gamma, beta, scale, shift and bias.
#pragma once

#include "column_sums.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Work goes to the first blocks, or to the last. Two jobs that start at opposite ends run side by side.
NORMSHIFT_DEVICE int64_t first_worker(const pending_sums& pending, bool from_last_block) {
  return int64_t{from_last_block ? grid_blocks() - 1 - block_index() : block_index() - pending.first_block} *
         block_threads();
}

NORMSHIFT_DEVICE workforce<int64_t> grid_crews(const pending_sums& pending, int crew_log2, bool from_last_block) {
  const int64_t workers = int64_t{grid_blocks() - pending.first_block} * block_threads();
  return {first_worker(pending, from_last_block) + thread_index(), workers, crew_log2};
}

/// Where the sums of one column of one tile wait, and the scale that still has to weigh them. Null stands for 0.
template <class T>
struct pending_term {
  const real_pair<statistic_t<T>>* gradient = nullptr;
  const statistic_t<T>* dx = nullptr;
  pending_value<T> scale;
};

/// Adds up every `stride`-th term. A small tensor's time is all latency, so this waits for the kernel that makes the
/// sums as late as it can: by then it has every address, and has asked for every scale.
template <class T, class Locate>
NORMSHIFT_DEVICE auto sum_terms(int64_t first, int stride, int64_t count, Locate locate) {
  using real = statistic_t<T>;
  constexpr int batch = 4;
  column_sums<real> total = {};
  NORMSHIFT_NO_UNROLL
  for (; first < count; first += int64_t{batch} * stride) {
    registers<pending_term<T>, batch> terms = {};
    unrolled<batch>([&](int i) {
      if (const int64_t index = first + int64_t{i} * stride; index < count) terms[i] = locate(index);
    });
    wait_for_previous_kernel();
    registers<real_pair<real>, batch> gradients;
    registers<real, batch> dx;
    unrolled<batch>([&](int i) {
      gradients[i] = terms[i].gradient != nullptr ? *terms[i].gradient : real_pair<real>{};
      dx[i] = terms[i].dx != nullptr ? *terms[i].dx : 0;
    });
    unrolled<batch>([&](int i) {
      const real weight = 1 + terms[i].scale.get();
      total = merge(total, {{gradients[i].first * weight, gradients[i].second * weight}, dx[i]});
    });
  }
  return total;
}

/// dgamma and dbeta: sums over the row parts of every sample.
template <class T>
NORMSHIFT_DEVICE void finish_parameter_gradients(const norm_parameters& parameters) {
  using real = statistic_t<T>;
  const pending_sums& pending = parameters.pending;
  const sample_channel_view<const void>& scale = parameters.channels.scale;
  const auto share = [&](int64_t channel, int64_t first, int stride) {
    const auto locate = [&](int64_t entry) {
      pending_term<T> term;
      term.gradient = static_cast<const real_pair<real>*>(pending.column_sums) + (entry * pending.channels + channel);
      if (scale.data != nullptr) term.scale.load(scale, divide(entry, pending.samples).remainder, channel);
      return term;
    };
    return sum_terms<T>(first, stride, pending.entries, locate).gradient;
  };
  fold_shares(grid_crews(pending, pending.batch_crew, false), pending.channels, share,
              [&](int64_t channel, const gradient_sums<real>& total) {
                write_parameter_gradients<T>(parameters, channel, total.centred, total.plain);
              });
}

/// dscale, dshift and dbias: sums over the row parts of one sample.
template <class T>
NORMSHIFT_DEVICE void finish_sample_gradients(const norm_parameters& parameters) {
  using real = statistic_t<T>;
  const pending_sums& pending = parameters.pending;
  const channel_gradients& gradients = parameters.gradients;
  const bool modulates = gradients.dscale.data != nullptr || gradients.dshift.data != nullptr;
  const bool biases = pending.finishes_dbias;
  const int64_t columns = parameters.tiling.domains * parameters.tiling.domain_columns;
  division<int64_t> place = {};
  channel_values<T> values(parameters);
  const auto share = [&](int64_t column, int64_t first, int stride) {
    place = divide(column, parameters.wide_sample_columns);
    if (modulates) values.load_affine(place.remainder);
    return sum_terms<T>(first, stride, pending.row_parts, [&](int64_t part) {
      pending_term<T> term;
      if (modulates)
        term.gradient = static_cast<const real_pair<real>*>(pending.column_sums) + (part * columns + column);
      if (biases) term.dx = static_cast<const real*>(pending.bias_sums) + (part * columns + column);
      return term;
    });
  };
  fold_shares(grid_crews(pending, pending.part_crew, true), columns, share,
              [&](int64_t, const column_sums<real>& total) {
                const auto [sample, channel] = place;
                const real dscale = values.gamma() * total.gradient.centred + values.beta() * total.gradient.plain;
                write_if_wanted<T>(gradients.dscale, sample, channel, dscale);
                write_if_wanted<T>(gradients.dshift, sample, channel, total.gradient.plain);
                if (biases) write_if_wanted<T>(gradients.dbias, sample, channel, total.dx);
              });
}

template <class T>
NORMSHIFT_DEVICE void finish_gradients(const norm_parameters& parameters) {
  const pending_sums& pending = parameters.pending;
  if (first_worker(pending, false) < pending.parameter_workers) finish_parameter_gradients<T>(parameters);
  if (first_worker(pending, true) < pending.sample_workers) finish_sample_gradients<T>(parameters);
}

inline constexpr int finishing_threads = 128;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T>
NORMSHIFT_KERNEL(finishing_threads)
void finish_gradients_kernel(const NORMSHIFT_GRID_CONSTANT norm_parameters parameters) {
  finish_gradients<T>(parameters);
  wait_for_previous_kernel(); // What follows in the stream waits only for this kernel.
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
