#include "verify.hpp"

#include "../tests/support/reference_activations.hpp"
#include "any_element.cuh"
#include <harness/cuda_check.hpp>

#include <algorithm>
#include <array>

namespace bench {
namespace {

struct triple {
  double first = 0, second = 0, third = 0;
};

/// What a pass over the tensor sums. An error is its square, that of just rounding, and that of the exact value.
enum class quantity { input, squared_deviation, y_error, gradient, dx_error, shift_error, sum_error };

/// Errors are summed in this many places, so that the atomics do not all meet in one.
constexpr int error_bins = 1024;

struct reference_job {
  ns::tensor_desc x, dx, y, dy, residual, skip; ///< Of rank 5.
  bench::op op;
  dtype element, parameter;
  harness::activation activation;
  buffers set;
  int64_t groups, kernel_size, dilation;
  int64_t folded; ///< How many samples each of x's own has become.
  double domain_size;
  bool backward;
  bool has_mean;
  int64_t bias_stride, modulation_stride; ///< From row to row, or -1 if there is none.
  // What earlier passes have summed.
  triple *inputs, *squares, *gradients; ///< By domain.
  triple* channel_gradients;
  triple* errors;
};

/// One plane: z = (x + bias - mean) * rstd * gain + offset, and dx = rstd * (gain * dz - plain - weighted *
/// normalised).
struct plane_terms {
  int64_t domain = 0;
  double bias = 0, modulation = 1, mean = 0, rstd = 1, gain = 1, offset = 0, plain = 0, weighted = 0;
};

struct element_place {
  int64_t x, dx, y, dy, residual, skip;
};

__device__ element_place place_of(const reference_job& job, int64_t plane, const int64_t (&at)[3]) {
  const auto offset_in = [&](const ns::tensor_desc& desc) {
    const int64_t* strides = desc.strides;
    return plane / desc.sizes[1] * strides[0] + plane % desc.sizes[1] * strides[1] + at[0] * strides[2] +
           at[1] * strides[3] + at[2] * strides[4];
  };
  return {offset_in(job.x),  offset_in(job.dx),       offset_in(job.y),
          offset_in(job.dy), offset_in(job.residual), offset_in(job.skip)};
}

__device__ double entry_of(const reference_job& job, int64_t plane, int64_t row_stride, int third) {
  const int64_t channels = job.x.sizes[1];
  return row_stride < 0 ? 0
                        : load_as(job.element, job.set.embedding,
                                  plane / channels * row_stride + third * channels + plane % channels);
}

/// It reads only the sums that are complete before the pass for `wanted`.
__device__ plane_terms terms_of(const reference_job& job, int64_t plane, quantity wanted) {
  const int64_t channels = job.x.sizes[1];
  const int64_t channel = plane % channels;
  const bool frozen = job.op == op::batch_norm_inference;
  plane_terms terms;
  terms.domain =
      frozen || job.op == op::batch_norm || job.op == op::batch_norm_dy2 ? channel : plane / (channels / job.groups);
  if (job.set.sum == nullptr) terms.bias = entry_of(job, plane, job.bias_stride, 0);
  terms.modulation += entry_of(job, plane, job.modulation_stride, 1);
  terms.offset = entry_of(job, plane, job.modulation_stride, 2);
  terms.gain = load_as(job.parameter, job.set.gamma, channel) * terms.modulation;
  if (job.set.beta != nullptr) terms.offset += load_as(job.parameter, job.set.beta, channel) * terms.modulation;
  const auto mean_of = [&](const void* running, const triple* sums) {
    return frozen ? load_as(job.parameter, running, channel) : sums[terms.domain].first / job.domain_size;
  };
  if (wanted > quantity::input && job.has_mean) terms.mean = mean_of(job.set.running_mean, job.inputs);
  if (wanted > quantity::squared_deviation) terms.rstd = 1 / sqrt(mean_of(job.set.running_var, job.squares) + 1e-5);
  if (wanted == quantity::dx_error) {
    if (job.has_mean) terms.plain = job.gradients[terms.domain].first / job.domain_size;
    terms.weighted = job.gradients[terms.domain].second / job.domain_size;
  }
  return terms;
}

__device__ double rounded_to(dtype type, double exact) {
  double bits = 0;
  store_as(type, &bits, 0, exact);
  return load_as(type, &bits, 0);
}

__device__ triple error_of(dtype type, double got, double exact) {
  const double rounded = rounded_to(type, exact);
  return {(got - exact) * (got - exact), (rounded - exact) * (rounded - exact), exact * exact};
}

__device__ triple shift_error(const reference_job& job, int64_t plane, const int64_t (&at)[3]) {
  const int64_t channel = plane % job.x.sizes[1];
  const int64_t size = job.kernel_size;
  const int64_t channels = job.x.sizes[1];
  const bool temporal = job.op == op::temporal_shift;
  int64_t offset[3] = {};
  if (temporal && channel < channels / 8 * 2) offset[0] = channel < channels / 8 ? 1 : -1;
  if (!temporal && channel < channels - channels % (size * size)) {
    offset[1] = job.dilation * (channel / size % size - size / 2);
    offset[2] = job.dilation * (channel % size - size / 2);
  }
  bool inside = true;
  int64_t from[3] = {};
  for (int axis = 0; axis < 3; ++axis) {
    from[axis] = at[axis] + (job.backward ? -offset[axis] : offset[axis]);
    inside &= from[axis] >= 0 && from[axis] < job.x.sizes[2 + axis];
  }
  const element_place target = place_of(job, plane, at);
  const element_place source = place_of(job, plane, from);
  double exact = 0;
  if (inside) {
    const auto function = support::reference_activation(
        job.activation, load_as(job.element, job.set.x, job.backward ? target.x : source.x));
    exact = job.backward ? load_as(job.element, job.set.dy, source.dy) * function.derivative : function.value;
  }
  return error_of(job.element,
                  load_as(job.element, job.backward ? job.set.dx : job.set.y, job.backward ? target.dx : target.y),
                  exact);
}

__device__ triple sum_error(const reference_job& job, int64_t plane, element_place place) {
  const double exact = load_as(job.element, job.set.x, place.x) +
                       (job.set.skip == nullptr ? 0 : load_as(job.element, job.set.skip, place.skip)) +
                       entry_of(job, plane, job.bias_stride, 0);
  return error_of(job.element, load_as(job.element, job.set.sum, place.dx), exact);
}

__device__ triple norm_quantity(const reference_job& job, quantity wanted, const plane_terms& terms,
                                element_place place) {
  const auto load = [&](const void* data, int64_t index) {
    return data == nullptr ? 0 : load_as(job.element, data, index);
  };
  const double input = job.set.sum != nullptr ? load(job.set.sum, place.dx) : load(job.set.x, place.x);
  const double deviation = input + terms.bias - terms.mean;
  if (wanted == quantity::input) return {deviation};
  if (wanted == quantity::squared_deviation) return {deviation * deviation};

  const double normalised = deviation * terms.rstd;
  const double z = normalised * terms.gain + terms.offset + load(job.set.residual, place.residual);
  const support::activated function = support::reference_activation(job.activation, z);
  if (wanted == quantity::y_error) return error_of(job.element, load(job.set.y, place.y), function.value);

  // Where rounding decides the derivative, no gradient comes in.
  if (support::distance_to_kink(job.activation, z) < 1e-4) {
    store_as(job.element, job.set.dy, place.dy, 0);
    if (job.set.dy2 != nullptr) store_as(job.element, job.set.dy2, place.y, 0);
  }
  const double dz =
      rounded_to(job.element, load(job.set.dy, place.dy) + load(job.set.dy2, place.y)) * function.derivative;
  if (wanted == quantity::gradient) return {dz, dz * normalised};
  return error_of(job.element, load(job.set.dx, place.dx),
                  terms.rstd * (terms.gain * dz - terms.plain - terms.weighted * normalised) +
                      load(job.set.dsum, place.dx));
}

__device__ void add_to(triple& total, const triple& sum, double weight = 1) {
  if (sum.first != 0) atomicAdd(&total.first, sum.first * weight);
  if (sum.second != 0) atomicAdd(&total.second, sum.second * weight);
  if (sum.third != 0) atomicAdd(&total.third, sum.third * weight);
}

/// Each plane has `threads` threads, which take its elements in turns.
__global__ void sum_kernel(reference_job job, quantity wanted, int64_t threads) {
  const int64_t* sizes = job.x.sizes;
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t plane = thread / threads;
  if (plane >= sizes[0] * job.folded * sizes[1]) return;
  const int64_t sample = plane / sizes[1];
  const int64_t own_plane = sample / job.folded * sizes[1] + plane % sizes[1];
  const int64_t length = sizes[2] * sizes[3] * sizes[4] / job.folded;
  const int64_t first = sample % job.folded * length;
  const plane_terms terms = wanted >= quantity::shift_error ? plane_terms{} : terms_of(job, plane, wanted);
  triple sum;
  for (int64_t i = first + thread % threads; i < first + length; i += threads) {
    const int64_t at[3] = {i / (sizes[3] * sizes[4]), i / sizes[4] % sizes[3], i % sizes[4]};
    const element_place place = place_of(job, own_plane, at);
    const triple term = wanted == quantity::shift_error ? shift_error(job, plane, at)
                        : wanted == quantity::sum_error ? sum_error(job, plane, place)
                                                        : norm_quantity(job, wanted, terms, place);
    sum = {sum.first + term.first, sum.second + term.second, sum.third + term.third};
  }
  if (wanted == quantity::input) {
    add_to(job.inputs[terms.domain], sum);
  } else if (wanted == quantity::squared_deviation) {
    add_to(job.squares[terms.domain], sum);
  } else if (wanted == quantity::gradient) {
    add_to(job.gradients[terms.domain], sum, terms.gain);
    add_to(job.channel_gradients[plane % sizes[1]], sum, terms.modulation);
  } else {
    add_to(job.errors[thread % error_bins], sum);
  }
}

std::vector<triple> download(const triple* sums, int64_t count) {
  std::vector<triple> values(static_cast<std::size_t>(count));
  harness::copy_to_host(values.data(), sums, values.size() * sizeof(triple));
  return values;
}

std::vector<double> download(dtype type, const void* data, int64_t count) {
  std::vector<char> bytes(static_cast<std::size_t>(count) * size_of(type));
  harness::copy_to_host(bytes.data(), data, bytes.size());
  std::vector<double> values;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(type)) values.push_back(decode(type, &bytes[at]));
  return values;
}

class verifier {
public:
  explicit verifier(const fixture& workbench) : workbench_(workbench), job_(workbench.job()) {
    const int64_t domains = job_.is_shift() ? 0 : job_.domains();
    const std::size_t bytes = static_cast<std::size_t>(3 * domains + job_.channels() + error_bins) * sizeof(triple);
    memory_ = harness::allocate(bytes);
    harness::fill_bytes(memory_.get(), 0, bytes);
    auto* const sums = reinterpret_cast<triple*>(memory_.get());
    reference_ = {with_rank_5(job_.x.desc),
                  with_rank_5(job_.dx.desc),
                  with_rank_5(job_.y.desc),
                  with_rank_5(job_.dy.desc),
                  with_rank_5(job_.addend.desc),
                  with_rank_5(job_.skip.desc),
                  job_.op,
                  job_.element,
                  job_.parameter(),
                  job_.activation,
                  workbench.sets().front(),
                  job_.groups,
                  job_.kernel_size,
                  job_.dilation,
                  job_.samples() / job_.x.desc.sizes[0],
                  static_cast<double>(job_.elements()) / static_cast<double>(job_.domains()),
                  false,
                  !job_.has(stage::rms),
                  row_stride(stage::bias, stage::row_bias),
                  row_stride(stage::modulation, stage::row_modulation),
                  sums,
                  sums + domains,
                  sums + 2 * domains,
                  sums + 3 * domains,
                  sums + 3 * domains + job_.channels()};
  }

  void run(bool backward) {
    reference_.backward = backward;
    if (job_.is_shift()) {
      launch(backward);
      const bool exact = job_.activation == harness::activation::identity;
      require_within("the shifted tensor", errors(quantity::shift_error), exact ? 0 : allowed(backward));
      return;
    }
    launch(false);
    if (reference_.set.sum != nullptr) require_within("sum", errors(quantity::sum_error), allowed(false));
    sum(quantity::input);
    sum(quantity::squared_deviation);
    require_within("y", errors(quantity::y_error), allowed(false));
    if (!backward) return;

    sum(quantity::gradient);
    launch(true);
    require_within("dx", errors(quantity::dx_error), allowed(true));
    if (reference_.set.dbeta != nullptr)
      require_within("dbeta", parameter_errors(reference_.set.dbeta, &triple::first), allowed(true));
    require_within("dgamma", parameter_errors(reference_.set.dgamma, &triple::second), allowed(true));
  }

private:
  [[nodiscard]] int64_t row_stride(stage by_sample, stage shared) const {
    return job_.has(by_sample) ? 3 * job_.channels() : (job_.has(shared) ? 0 : -1);
  }

  [[nodiscard]] ns::tensor_desc with_rank_5(ns::tensor_desc desc) const {
    for (; desc.rank < ns::max_rank; ++desc.rank) {
      const int first = job_.op == op::temporal_shift ? 3 : 2;
      std::copy_backward(desc.sizes + first, desc.sizes + desc.rank, desc.sizes + desc.rank + 1);
      std::copy_backward(desc.strides + first, desc.strides + desc.rank, desc.strides + desc.rank + 1);
      desc.sizes[first] = 1;
    }
    return desc;
  }

  void launch(bool backward) const {
    workbench_.normshift(backward)(0, nullptr);
    harness::synchronize(nullptr);
  }

  /// The contract, for data whose mean is a quarter of its deviation.
  [[nodiscard]] double allowed(bool backward) const {
    return 1.25 * (job_.element == dtype::f64 ? 1e-12 : (backward ? 1e-5 : 1e-6));
  }

  void sum(quantity wanted) const {
    constexpr int block = 128;
    const int64_t planes = job_.samples() * job_.channels();
    const int64_t threads = (job_.elements() / planes + 127) / 128;
    sum_kernel<<<static_cast<unsigned>((planes * threads + block - 1) / block), block>>>(reference_, wanted, threads);
    harness::check_cuda(cudaDeviceSynchronize());
  }

  [[nodiscard]] std::vector<triple> errors(quantity wanted) const {
    harness::fill_bytes(reference_.errors, 0, error_bins * sizeof(triple));
    sum(wanted);
    return download(reference_.errors, error_bins);
  }

  [[nodiscard]] std::vector<triple> parameter_errors(const void* got, double triple::* field) const {
    const std::vector<double> values = download(job_.parameter(), got, job_.channels());
    std::vector<triple> found;
    for (const triple& sums : download(reference_.channel_gradients, job_.channels())) {
      const double exact = sums.*field;
      found.push_back({std::pow(values[found.size()] - exact, 2),
                       std::pow(round_to(job_.parameter(), exact) - exact, 2), exact * exact});
    }
    return found;
  }

  static void require_within(const std::string& name, const std::vector<triple>& errors, double relative) {
    triple total;
    for (const triple& error : errors)
      total = {total.first + error.first, total.second + error.second, total.third + error.third};
    if (std::sqrt(total.first) <= std::max(1.5 * std::sqrt(total.second), relative * std::sqrt(total.third))) return;
    throw std::runtime_error(name + " is wrong: its relative error is " +
                             std::to_string(1e6 * std::sqrt(total.first / total.third)) + "e-6");
  }

  const fixture& workbench_;
  const workload& job_;
  harness::device_memory memory_;
  reference_job reference_ = {};
};

} // namespace

void verify(const fixture& workbench, bool backward) { verifier(workbench).run(backward); }

} // namespace bench
