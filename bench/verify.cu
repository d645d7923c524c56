#include "verify.hpp"

#include "../tests/support/reference_activations.hpp"
#include "any_element.cuh"
#include <harness/cuda_check.hpp>

#include <algorithm>
#include <array>

namespace bench {
namespace {

/// One plane: z = (x + bias - mean) * rstd * gain + offset, and dx = rstd * (gain * dz - plain - weighted *
/// normalised).
struct plane_terms {
  double bias = 0, mean = 0, rstd = 1, gain = 1, offset = 0, plain = 0, weighted = 0;
};

struct triple {
  double first = 0, second = 0, third = 0;
};

/// What is summed over each plane. An error is its square, that of just rounding, and that of the exact value.
enum class quantity { input, squared_deviation, y_error, gradient, dx_error, shift_error };

struct reference_job {
  ns::tensor_desc desc, output_desc; ///< Of rank 5.
  dtype element;
  harness::activation activation;
  buffers set;
  const plane_terms* terms;
  int64_t kernel_size, dilation;
  bool temporal, backward;
};

/// Where an element lies in x and dx, and where in the other tensors.
struct element_place {
  int64_t input, output;
};

__device__ element_place place_of(const reference_job& job, int64_t plane, const int64_t (&at)[3]) {
  const auto offset_in = [&](const ns::tensor_desc& desc) {
    const int64_t* strides = desc.strides;
    return plane / desc.sizes[1] * strides[0] + plane % desc.sizes[1] * strides[1] + at[0] * strides[2] +
           at[1] * strides[3] + at[2] * strides[4];
  };
  return {offset_in(job.desc), offset_in(job.output_desc)};
}

__device__ triple error_of(dtype type, double got, double exact) {
  double rounded = 0;
  store_as(type, &rounded, 0, exact);
  rounded = load_as(type, &rounded, 0);
  return {(got - exact) * (got - exact), (rounded - exact) * (rounded - exact), exact * exact};
}

__device__ triple shift_error(const reference_job& job, int64_t plane, const int64_t (&at)[3]) {
  const int64_t channel = plane % job.desc.sizes[1];
  const int64_t size = job.kernel_size;
  const int64_t channels = job.desc.sizes[1];
  int64_t offset[3] = {};
  if (job.temporal && channel < channels / 8 * 2) offset[0] = channel < channels / 8 ? 1 : -1;
  if (!job.temporal && channel < channels - channels % (size * size)) {
    offset[1] = job.dilation * (channel / size % size - size / 2);
    offset[2] = job.dilation * (channel % size - size / 2);
  }
  bool inside = true;
  int64_t from[3] = {};
  for (int axis = 0; axis < 3; ++axis) {
    from[axis] = at[axis] + (job.backward ? -offset[axis] : offset[axis]);
    inside &= from[axis] >= 0 && from[axis] < job.desc.sizes[2 + axis];
  }
  const element_place target = place_of(job, plane, at);
  const element_place source = place_of(job, plane, from);
  double exact = 0;
  if (inside) {
    const auto function = support::reference_activation(
        job.activation, load_as(job.element, job.set.x, job.backward ? target.input : source.input));
    exact = job.backward ? load_as(job.element, job.set.dy, source.output) * function.derivative : function.value;
  }
  return error_of(
      job.element,
      load_as(job.element, job.backward ? job.set.dx : job.set.y, job.backward ? target.input : target.output), exact);
}

__device__ triple norm_quantity(const reference_job& job, quantity wanted, const plane_terms& terms,
                                element_place place) {
  const auto load = [&](const void* data) {
    const bool as_input = data == job.set.x || data == job.set.dx;
    return data == nullptr ? 0 : load_as(job.element, data, as_input ? place.input : place.output);
  };
  const double deviation = load(job.set.x) + terms.bias - terms.mean;
  if (wanted == quantity::input) return {deviation};
  if (wanted == quantity::squared_deviation) return {deviation * deviation};

  const double normalised = deviation * terms.rstd;
  const double z = normalised * terms.gain + terms.offset + load(job.set.residual);
  const support::activated function = support::reference_activation(job.activation, z);
  if (wanted == quantity::y_error) return error_of(job.element, load(job.set.y), function.value);

  // Where rounding decides the derivative, no gradient comes in.
  if (support::distance_to_kink(job.activation, z) < 1e-4) store_as(job.element, job.set.dy, place.output, 0);
  const double dz = load(job.set.dy) * function.derivative;
  if (wanted == quantity::gradient) return {dz, dz * normalised};
  return error_of(job.element, load(job.set.dx),
                  terms.rstd * (terms.gain * dz - terms.plain - terms.weighted * normalised));
}

__global__ void sum_planes_kernel(reference_job job, quantity wanted, triple* sums) {
  const int64_t* sizes = job.desc.sizes;
  const int64_t plane = blockIdx.x;
  triple sum;
  for (int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < sizes[2] * sizes[3] * sizes[4];
       i += int64_t{gridDim.y} * blockDim.x) {
    const int64_t at[3] = {i / (sizes[3] * sizes[4]), i / sizes[4] % sizes[3], i % sizes[4]};
    const triple term = wanted == quantity::shift_error
                            ? shift_error(job, plane, at)
                            : norm_quantity(job, wanted, job.terms[plane], place_of(job, plane, at));
    sum = {sum.first + term.first, sum.second + term.second, sum.third + term.third};
  }
  if (sum.first != 0) atomicAdd(&sums[plane].first, sum.first);
  if (sum.second != 0) atomicAdd(&sums[plane].second, sum.second);
  if (sum.third != 0) atomicAdd(&sums[plane].third, sum.third);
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
  explicit verifier(const fixture& workbench)
      : workbench_(workbench), job_(workbench.job()), set_(workbench.sets().front()), desc_(with_rank_5(job_.desc)) {
    terms_.resize(static_cast<std::size_t>(desc_.sizes[0] * desc_.sizes[1]));
  }

  void run(bool backward) {
    if (job_.is_shift()) {
      launch(backward);
      const bool exact = job_.activation == harness::activation::identity;
      require_within("the shifted tensor", sum_planes(quantity::shift_error, backward), exact ? 0 : allowed(backward));
      return;
    }
    find_forward_terms();
    launch(false);
    require_within("y", sum_planes(quantity::y_error), allowed(false));
    if (!backward) return;

    const std::vector<triple> sums = sum_planes(quantity::gradient);
    const std::vector<double> plain = domain_means(sums, &triple::first, true);
    const std::vector<double> weighted = domain_means(sums, &triple::second, true);
    for (std::size_t plane = 0; plane < terms_.size(); ++plane) {
      terms_[plane].plain = plain[domain_of(plane)];
      terms_[plane].weighted = weighted[domain_of(plane)];
    }
    launch(true);
    require_within("dx", sum_planes(quantity::dx_error), allowed(true));
    require_within("dbeta", parameter_errors(set_.dbeta, sums, &triple::first), allowed(true));
    require_within("dgamma", parameter_errors(set_.dgamma, sums, &triple::second), allowed(true));
  }

private:
  [[nodiscard]] ns::tensor_desc with_rank_5(ns::tensor_desc desc) const {
    for (; desc.rank < ns::max_rank; ++desc.rank) {
      const int first = job_.op == op::temporal_shift ? 3 : 2;
      std::copy_backward(desc.sizes + first, desc.sizes + desc.rank, desc.sizes + desc.rank + 1);
      std::copy_backward(desc.strides + first, desc.strides + desc.rank, desc.strides + desc.rank + 1);
      desc.sizes[first] = 1;
    }
    // Batch norm's samples become a part of the plane, or millions of tiny planes would each get a block.
    if (job_.is_batch_norm() && desc.sizes[2] == 1) {
      std::swap(desc.sizes[0], desc.sizes[2]);
      std::swap(desc.strides[0], desc.strides[2]);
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
  [[nodiscard]] std::size_t channels() const { return static_cast<std::size_t>(job_.channels()); }
  [[nodiscard]] std::size_t domain_of(std::size_t plane) const {
    return job_.is_batch_norm() ? plane % channels() : plane / (channels() / static_cast<std::size_t>(job_.groups));
  }

  [[nodiscard]] std::vector<triple> sum_planes(quantity wanted, bool backward = false) const {
    std::vector<triple> sums(terms_.size());
    const harness::device_memory terms = harness::allocate(terms_.size() * sizeof(plane_terms));
    const harness::device_memory device_sums = harness::allocate(sums.size() * sizeof(triple));
    harness::copy_to_device(terms.get(), terms_.data(), terms_.size() * sizeof(plane_terms));
    harness::fill_bytes(device_sums.get(), 0, sums.size() * sizeof(triple));
    const reference_job job = {desc_,
                               with_rank_5(job_.output_desc),
                               job_.element,
                               job_.activation,
                               set_,
                               reinterpret_cast<const plane_terms*>(terms.get()),
                               job_.kernel_size,
                               job_.dilation,
                               job_.op == op::temporal_shift,
                               backward};
    const auto slices = std::clamp<int64_t>(job_.elements() / static_cast<int64_t>(terms_.size()) / 4096, 1, 65535);
    sum_planes_kernel<<<dim3(static_cast<unsigned>(terms_.size()), static_cast<unsigned>(slices)), 32>>>(
        job, wanted, reinterpret_cast<triple*>(device_sums.get()));
    harness::check_cuda(cudaDeviceSynchronize());
    harness::copy_to_host(sums.data(), device_sums.get(), sums.size() * sizeof(triple));
    return sums;
  }

  [[nodiscard]] std::vector<double> domain_means(const std::vector<triple>& sums, double triple::* field,
                                                 bool by_gain = false) const {
    std::vector<double> means(static_cast<std::size_t>(job_.domains()));
    const double weight = static_cast<double>(job_.domains()) / static_cast<double>(job_.elements());
    for (std::size_t plane = 0; plane < sums.size(); ++plane) {
      means[domain_of(plane)] += sums[plane].*field * weight * (by_gain ? terms_[plane].gain : 1);
    }
    return means;
  }

  void find_forward_terms() {
    const std::vector<double> gamma = download(job_.parameter(), set_.gamma, job_.channels());
    const std::vector<double> beta = download(job_.parameter(), set_.beta, job_.channels());
    const int64_t embedded = set_.embedding == nullptr ? 0 : 2 * job_.samples() * job_.channels();
    const std::vector<double> embedding = download(job_.element, set_.embedding, embedded);
    modulation_.assign(terms_.size(), 1);
    for (std::size_t plane = 0; plane < terms_.size(); ++plane) {
      const std::size_t channel = plane % channels();
      const std::size_t entry = 2 * plane - channel;
      const bool modulated = job_.op == op::group_norm_modulated;
      if (job_.op == op::group_norm_bias) terms_[plane].bias = embedding[entry];
      if (modulated) modulation_[plane] += embedding[entry];
      terms_[plane].gain = gamma[channel] * modulation_[plane];
      terms_[plane].offset = beta[channel] * modulation_[plane] + (modulated ? embedding[entry + channels()] : 0);
    }

    const bool frozen = job_.op == op::batch_norm_inference;
    const auto find = [&](const void* running, quantity wanted) {
      return frozen ? download(statistic_of(job_.element), running, job_.domains())
                    : domain_means(sum_planes(wanted), &triple::first);
    };
    const std::vector<double> mean = find(set_.running_mean, quantity::input);
    for (std::size_t plane = 0; plane < terms_.size(); ++plane) terms_[plane].mean = mean[domain_of(plane)];
    const std::vector<double> variance = find(set_.running_var, quantity::squared_deviation);
    for (std::size_t plane = 0; plane < terms_.size(); ++plane)
      terms_[plane].rstd = 1 / std::sqrt(variance[domain_of(plane)] + 1e-5);
  }

  [[nodiscard]] std::vector<triple> parameter_errors(const void* got, const std::vector<triple>& sums,
                                                     double triple::* field) const {
    std::vector<double> exact(channels());
    for (std::size_t plane = 0; plane < sums.size(); ++plane)
      exact[plane % channels()] += sums[plane].*field * modulation_[plane];
    const std::vector<double> values = download(job_.parameter(), got, job_.channels());
    std::vector<triple> errors;
    errors.reserve(channels());
    for (std::size_t c = 0; c < channels(); ++c) {
      errors.push_back({std::pow(values[c] - exact[c], 2), std::pow(round_to(job_.parameter(), exact[c]) - exact[c], 2),
                        exact[c] * exact[c]});
    }
    return errors;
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
  buffers set_;
  ns::tensor_desc desc_;
  std::vector<plane_terms> terms_;
  std::vector<double> modulation_;
};

} // namespace

void verify(const fixture& workbench, bool backward) { verifier(workbench).run(backward); }

} // namespace bench
