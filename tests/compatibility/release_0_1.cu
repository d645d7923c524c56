// Every public name of release 0.1, used as a program of that time would. Structs are filled by position and read back
// by name, so a field that moved, went or changed its type shows. With a GPU it also makes every call.
#include <normshift/normshift.cuh>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>

namespace ns = normshift;

namespace {

int faults = 0;

void expect(bool holds, int line) {
  if (!holds) std::printf("line %d does not hold\n", line), ++faults;
}
#define EXPECT(...) expect(__VA_ARGS__, __LINE__)

template <class Enumeration>
constexpr bool count_from_0(std::initializer_list<Enumeration> values) {
  int next = 0;
  for (const Enumeration value : values) {
    if (static_cast<int>(value) != next++) return false;
  }
  return true;
}

static_assert(count_from_0({ns::status_code::success, ns::status_code::invalid_argument,
                            ns::status_code::workspace_too_small, ns::status_code::unsupported,
                            ns::status_code::cuda_error}));
static_assert(count_from_0({ns::schedule::automatic, ns::schedule::two_kernels, ns::schedule::block,
                            ns::schedule::cluster, ns::schedule::grid}));
static_assert(count_from_0({ns::residual_mode::none, ns::residual_mode::before_activation,
                            ns::residual_mode::after_activation}));
static_assert(count_from_0({ns::variance_kind::population, ns::variance_kind::unbiased}));
static_assert(NORMSHIFT_VERSION_MAJOR * 10000 + NORMSHIFT_VERSION_MINOR * 100 + NORMSHIFT_VERSION_PATCH >= 100);
static_assert(ns::max_rank >= 5 && ns::max_spatial_axes >= 3 && ns::status::max_message_bytes >= 192);
static_assert(std::is_same_v<ns::statistic_t<__half>, float> && std::is_same_v<ns::statistic_t<double>, double>);
static_assert(sizeof(ns::moments<float>) == 12 && sizeof(ns::gradient_sums<float>) == 8);

constexpr ns::tensor_desc desc = ns::make_desc<ns::channels_first>({1, 2, 2});
constexpr ns::tensor_desc literal = {3, {1, 2, 2}, {4, 2, 1}};
constexpr int sizes[] = {1, 2, 2};
static_assert(literal.rank == desc.rank && literal.sizes[1] == desc.sizes[1] && literal.strides[0] == desc.strides[0]);
static_assert(ns::make_desc({1, 2}, {5, 1}).strides[0] == 5 && ns::make_desc(3, sizes, sizes).strides[1] == 2);
static_assert(ns::make_desc<ns::channels_last>(3, sizes).strides[2] == 2);

std::array<float, 32> places;
std::uint8_t mask;
ns::plan_report report;
constexpr auto after = ns::residual_mode::after_activation;
constexpr auto unbiased = ns::variance_kind::unbiased;

float* p(std::size_t index) { return &places.at(index); }
ns::options chosen() { return {ns::schedule::block, false, 3, 4, &report}; }

template <class Args>
void check_common(const Args& a) {
  EXPECT(a.x.data == p(0) && a.x.desc.rank == 3 && a.gamma == p(1) && a.beta == p(2) && a.mean == p(3) &&
         a.rstd == p(4));
  EXPECT(a.residual.data == p(5) && a.residual_mode == after && a.relu_mask == &mask);
  EXPECT(a.options.schedule == ns::schedule::block && !a.options.allow_grid_barrier && a.options.reserved_sms == 3 &&
         a.options.plan_variant == 4 && a.options.report == &report);
  EXPECT(ns::workspace_bytes(a) <= 65536 + 16);
}

template <class Args>
void check_forward(const Args& a) {
  check_common(a);
  EXPECT(a.y.data == p(6) && a.epsilon == 0.5 && a.running_mean == p(7) && a.running_var == p(8));
  EXPECT(ns::relu_mask_bytes(a) == 4 && Args{}.epsilon == 1e-5);
}

template <class Args>
void check_backward(const Args& a) {
  check_common(a);
  EXPECT(a.dy.data == p(6) && a.dx.data == p(7) && a.dgamma == p(8) && a.dbeta == p(9) && a.dresidual.data == p(10));
  EXPECT(a.frozen_statistics && !a.accumulate && a.gradient_scale == 0.5 && Args{}.gradient_scale == 1);
}

template <class Args>
void check_group(const Args& a) {
  EXPECT(a.groups == 2 && a.variance == unbiased && a.bias.data == p(11) && a.bias.row_stride == 7);
  EXPECT(a.scale.data == p(12) && a.shift.data == p(13) && Args{}.variance == ns::variance_kind::population);
}

void check_norm_fields() {
  const ns::group_norm_forward_args<float> group = {
      {p(0), desc}, {p(6), desc}, 2,     0.5,        p(1),       p(2),       p(3), p(4), chosen(), unbiased,
      {p(5), desc}, after,        &mask, {p(11), 7}, {p(12), 0}, {p(13), 0}, p(7), p(8), 0.25,     true};
  check_forward(group);
  check_group(group);
  EXPECT(group.momentum == 0.25 && group.frozen_statistics && decltype(group){}.momentum == 0.1);

  const ns::group_norm_backward_args<float, float> gradients = {
      {p(0), desc},  {p(6), desc}, {p(7), desc}, 2,          p(1),       p(2),       p(3),         p(4),  p(8),
      p(9),          chosen(),     unbiased,     true,       false,      0.5,        {p(5), desc}, after, &mask,
      {p(10), desc}, {p(11), 7},   {p(12), 0},   {p(13), 0}, {p(14), 2}, {p(15), 2}, {p(16), 2}};
  check_backward(gradients);
  check_group(gradients);
  EXPECT(gradients.dbias.data == p(14) && gradients.dscale.data == p(15) && gradients.dshift.data == p(16));

  const ns::batch_norm_forward_args<float> batch = {{p(0), desc}, {p(6), desc}, 0.5,      p(1),
                                                    p(2),         p(3),         p(4),     p(7),
                                                    p(8),         0.25,         chosen(), ns::variance_kind::population,
                                                    {p(5), desc}, after,        &mask};
  check_forward(batch);
  EXPECT(batch.momentum == 0.25 && batch.running_variance == ns::variance_kind::population);
  EXPECT(decltype(batch){}.momentum == 0.1 && decltype(batch){}.running_variance == unbiased);
  check_forward(ns::batch_norm_inference_args<float>{
      {p(0), desc}, {p(6), desc}, 0.5, p(1), p(2), p(7), p(8), chosen(), p(3), p(4), {p(5), desc}, after, &mask});
  check_backward(ns::batch_norm_backward_args<float>{{p(0), desc},
                                                     {p(6), desc},
                                                     {p(7), desc},
                                                     p(1),
                                                     p(2),
                                                     p(3),
                                                     p(4),
                                                     p(8),
                                                     p(9),
                                                     chosen(),
                                                     true,
                                                     false,
                                                     0.5,
                                                     {p(5), desc},
                                                     after,
                                                     &mask,
                                                     {p(10), desc}});
}

void check_other_fields() {
  ns::moments<float> moments[2] = {{1, 2, 3}};
  const ns::gradient_sums<float> sums = {4, 5};
  const ns::shared_sums<float> whole = {&sums, 6, moments};
  EXPECT(moments->count == 1 && moments->mean == 2 && moments->m2 == 3 && sums.plain == 4 && sums.centred == 5);
  EXPECT(whole.sums == &sums && whole.parts == 6 && whole.merged == moments);
  const ns::merge_moments_args<float> m = {moments, 2,    3,    0.5,  unbiased, moments + 1,
                                           p(0),    p(1), p(2), p(3), 0.25,     ns::variance_kind::population};
  EXPECT(m.local == moments && m.parts == 2 && m.statistics == 3 && m.epsilon == 0.5 && m.variance == unbiased);
  EXPECT(m.merged == moments + 1 && m.mean == p(0) && m.rstd == p(1) && m.running_mean == p(2) &&
         m.running_var == p(3));
  EXPECT(m.momentum == 0.25 && m.running_variance == ns::variance_kind::population);

  const ns::workspace scratch = {p(0), 5};
  const ns::plan_report plan = {ns::schedule::grid, true, 2, "text"};
  const ns::status status(ns::status_code::unsupported, "why");
  EXPECT(scratch.data == p(0) && scratch.bytes == 5);
  EXPECT(plan.schedule == ns::schedule::grid && plan.tuned && plan.variants == 2 && plan.text[0] == 't');
  EXPECT(ns::status{}.ok() && status.code() == ns::status_code::unsupported &&
         std::strcmp(status.message(), "why") == 0);

  const ns::shift_forward_args<float> forward = {{p(0), desc}, {p(1), desc}};
  const ns::shift_backward_args<float> backward = {{p(0), desc}, {p(1), desc}, {p(2), desc}};
  EXPECT(forward.x.data == p(0) && forward.y.data == p(1) && ns::workspace_bytes(forward) == 0);
  EXPECT(backward.dy.data == p(0) && backward.dx.data == p(1) && backward.x.data == p(2) &&
         ns::workspace_bytes(backward) == 0);

  const ns::shift_domain domain = {24, 2};
  const ns::shiftnet window = {3, 2};
  const ns::axial_shift axial = {1, 3, 2};
  const std::int32_t offset = 0;
  const ns::offset_table table = {&offset, 5};
  EXPECT(domain.channels == 24 && domain.spatial_axes == 2 && ns::shift_hint{{{1, 2}}}.reach.along[1] == 2);
  EXPECT(window.kernel_size == 3 && window.dilation == 2 && window(0, domain).along[0] == -2);
  EXPECT(axial.axis == 1 && axial.shift_size == 3 && axial.dilation == 2 && axial(0, domain).along[1] == 2);
  EXPECT(ns::temporal_shift{4}.divisor == 4 && ns::temporal_shift{}(0, domain).along[0] == 1);
  EXPECT(ns::four_way_shift{4}.divisor == 4 && ns::four_way_shift{}(0, domain).along[1] == 1);
  EXPECT(table.offsets == &offset && table.reach == 5 && table.check(domain).ok() &&
         table.hint(domain).reach.along[0] == 5);
}

/// A user's activation on top of all the built-in ones, whose members are public. It is the identity.
struct own_activation {
  ns::leaky_relu leaky{0.2};

  __device__ float value(float z) const { return ns::identity{}.value(z) + 0 * all(z); }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): this is the documented form.
  __device__ float derivative(float z) const { return ns::identity{}.derivative(z); }

  template <class... Activations>
  __device__ static float sum(float z, Activations... each) {
    return ((each.value(z) + each.derivative(z)) + ...);
  }
  __device__ float all(float z) const {
    return sum(z, ns::relu{}, ns::leaky_relu{}, leaky, ns::relu6{}, ns::silu{}, ns::gelu{}, ns::gelu_tanh{},
               ns::hardswish{}, ns::mish{});
  }
};

__global__ void activate(own_activation own, float* z) { *z = own.value(*z) * own.derivative(*z); }

struct own_pattern {
  __device__ ns::shift_offset operator()(std::int64_t /*channel*/, ns::shift_domain /*domain*/) const { return {{1}}; }
};

/// Arrays of four values, and a workspace.
class device_arrays {
public:
  device_arrays() { EXPECT(cudaMalloc(&memory_, 1 << 18) == cudaSuccess); }
  float* operator()(std::array<float, 4> values = {}) {
    cudaMemcpy(memory_ + used_, values.data(), sizeof values, cudaMemcpyHostToDevice);
    return memory_ + std::exchange(used_, used_ + 16);
  }
  ns::workspace workspace() const { return {memory_ + 4096, 1 << 17}; }

private:
  float* memory_ = nullptr;
  int used_ = 0;
};

/// Also wipes the array, so that the next call has to write it again.
bool gives(const ns::status& result, float* array, std::array<float, 4> wanted) {
  std::array<float, 4> got = {};
  cudaMemcpy(got.data(), array, sizeof got, cudaMemcpyDeviceToHost);
  cudaMemset(array, 0xff, sizeof got);
  for (std::size_t i = 0; i < 4; ++i) {
    if (!(std::fabs(got.at(i) - wanted.at(i)) < 1e-5F)) return false;
  }
  return result.ok();
}

/// Once with an activation, and once without.
template <class... Activation>
void make_calls(Activation... activation) {
  using last = ns::channels_last;
  device_arrays array;
  const ns::workspace w = array.workspace();
  const float *x = array({0, 4, 4, 0}), *dy = array({2, 0, 0, 0});
  float *out = array(), *mean = array(), *rstd = array();
  auto* const local = reinterpret_cast<ns::moments<float>*>(array());
  auto* const sums = reinterpret_cast<ns::gradient_sums<float>*>(array());
  const std::array<float, 4> y = {-1, 1, 1, -1}, dx = {0.5, 0, 0, -0.5};

  const ns::group_norm_forward_args<float> group = {{x, desc}, {out, desc}, 1, 0, nullptr, nullptr, mean, rstd};
  const ns::group_norm_backward_args<float> back = {{x, desc}, {dy, desc}, {out, desc}, 1,
                                                    nullptr,   nullptr,    mean,        rstd};
  const ns::merge_moments_args<float> merge = {local, 1, 1, 0, ns::variance_kind::population, local, mean, rstd};
  EXPECT(gives(ns::group_norm_forward<last>(group, activation..., w, nullptr), out, y));
  EXPECT(gives(ns::group_norm_backward<last>(back, activation..., w, nullptr), out, dx));
  EXPECT(ns::group_norm_moments<last>(group, local, w, nullptr).ok() && ns::merge_moments(merge, nullptr).ok());
  EXPECT(gives(ns::group_norm_apply<last>(group, activation..., nullptr), out, y));
  EXPECT(ns::group_norm_backward_reduce<last>(back, sums, activation..., w, nullptr).ok());
  EXPECT(gives(ns::group_norm_backward_apply<last>(back, {sums, 1, local}, activation..., w, nullptr), out, dx));

  const ns::tensor_desc column = ns::make_desc<last>({4, 1});
  const ns::batch_norm_forward_args<float> batch = {{x, column}, {out, column}, 0, nullptr, nullptr, mean, rstd};
  const ns::batch_norm_backward_args<float> batch_back = {{x, column}, {dy, column}, {out, column}, nullptr,
                                                          nullptr,     mean,         rstd};
  EXPECT(gives(ns::batch_norm_forward<last>(batch, activation..., w, nullptr), out, y));
  EXPECT(gives(ns::batch_norm_backward<last>(batch_back, activation..., w, nullptr), out, dx));
  EXPECT(ns::batch_norm_moments<last>(batch, local, w, nullptr).ok() && ns::merge_moments(merge, nullptr).ok());
  EXPECT(gives(ns::batch_norm_apply<last>(batch, activation..., nullptr), out, y));
  EXPECT(ns::batch_norm_backward_reduce<last>(batch_back, sums, activation..., w, nullptr).ok());
  EXPECT(gives(ns::batch_norm_backward_apply<last>(batch_back, {sums, 1, local}, activation..., w, nullptr), out, dx));

  EXPECT(ns::variance_from_rstd(rstd, rstd, 1, 0.0, nullptr).ok());
  const ns::batch_norm_inference_args<float> inference = {{x, column}, {out, column}, 0, nullptr, nullptr, mean, rstd};
  EXPECT(gives(ns::batch_norm_inference<last>(inference, activation..., nullptr), out, y));
  EXPECT(gives(ns::batch_norm_inference<last>(inference, activation..., w, nullptr), out, y));

  const ns::shift_forward_args<float> shift = {{x, desc}, {out, desc}};
  const ns::shift_backward_args<float> shift_back = {{dy, desc}, {out, desc}, {x, desc}};
  EXPECT(gives(ns::shift_forward<ns::any_layout>(shift, own_pattern{}, activation..., nullptr), out, {4, 0, 0, 0}));
  EXPECT(gives(ns::shift_backward(shift_back, own_pattern{}, activation..., nullptr), out, {0, 2, 0, 0}));

  float* const z = array({1, 2, 3, 4});
  activate<<<1, 1>>>({}, z);
  EXPECT(gives({}, z, {1, 2, 3, 4}));
}

} // namespace

int main(int count, char** /*arguments*/) {
  check_norm_fields();
  check_other_fields();
  if (count > 1 || faults > 0) return faults;
  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  make_calls();
  make_calls(ns::identity{});
  return faults;
}
