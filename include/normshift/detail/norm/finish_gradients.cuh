// Group norm's last step: from the sums of each column to the gradients of gamma, beta, scale, shift and bias.
#pragma once

#include "channel_values.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Work goes to the first blocks, or to the last. Two jobs that start at opposite ends run side by side.
NORMSHIFT_DEVICE workforce<int64_t> grid_crews(int crew_log2, bool from_last_block) {
  const int64_t block = from_last_block ? grid_blocks() - 1 - block_index() : block_index();
  return {block * block_threads() + thread_index(), int64_t{grid_blocks()} * block_threads(), crew_log2};
}

/// dgamma and dbeta: sums over the row parts of every sample.
template <class T>
NORMSHIFT_DEVICE void finish_parameter_gradients(const norm_parameters& parameters) {
  using real = statistic_t<T>;
  const pending_sums& pending = parameters.pending;
  if (parameters.gradients.dgamma == nullptr && parameters.gradients.dbeta == nullptr) return;
  fold_remote(
      grid_crews(pending.batch_crew, false), pending.channels, pending.entries,
      [&](int64_t channel, int64_t entry) {
        const auto sums = static_cast<const real_pair<real>*>(pending.column_sums)[entry * pending.channels + channel];
        if (parameters.channels.scale.data == nullptr) return gradient_sums<real>{sums.first, sums.second};
        pending_value<T> scale;
        scale.load(parameters.channels.scale, divide(entry, pending.samples).remainder, channel);
        return gradient_sums<real>{sums.first * (1 + scale.get()), sums.second * (1 + scale.get())};
      },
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
  const int64_t columns = parameters.tiling.domains * parameters.tiling.domain_columns;
  const auto sum_parts = [&](auto load, auto store) {
    fold_remote(
        grid_crews(pending.part_crew, true), columns, int64_t{pending.row_parts},
        [&](int64_t column, int64_t part) { return load(part * columns + column); },
        [&](int64_t column, const gradient_sums<real>& total) {
          const division<int64_t> split = divide(column, parameters.wide_sample_columns);
          store(split.quotient, split.remainder, total);
        });
  };

  if (gradients.dscale.data != nullptr || gradients.dshift.data != nullptr) {
    sum_parts([&](int64_t index) { return static_cast<const gradient_sums<real>*>(pending.column_sums)[index]; },
              [&](int64_t sample, int64_t channel, const gradient_sums<real>& total) {
                channel_values<T> values(parameters);
                values.load(sample, channel);
                const real dscale = values.gamma() * total.centred + values.beta() * total.plain;
                write_if_wanted<T>(gradients.dscale, sample, channel, dscale);
                write_if_wanted<T>(gradients.dshift, sample, channel, total.plain);
              });
  }
  // With one row part, the block that had it wrote dbias itself.
  if (gradients.dbias.data != nullptr && pending.row_parts != 1) {
    sum_parts([&](int64_t index) { return gradient_sums<real>{read_or_zero<real>(pending.bias_sums, index), 0}; },
              [&](int64_t sample, int64_t channel, const gradient_sums<real>& total) {
                write_if_wanted<T>(gradients.dbias, sample, channel, total.plain);
              });
  }
}

template <class T>
NORMSHIFT_DEVICE void finish_gradients(const norm_parameters& parameters) {
  finish_parameter_gradients<T>(parameters);
  finish_sample_gradients<T>(parameters);
}

inline constexpr int finishing_threads = 128;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T>
NORMSHIFT_KERNEL(finishing_threads)
void finish_gradients_kernel(const NORMSHIFT_GRID_CONSTANT norm_parameters parameters) {
  wait_for_previous_kernel();
  finish_gradients<T>(parameters);
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
