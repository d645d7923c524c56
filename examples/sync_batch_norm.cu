// Batch norm + ReLU over a batch that is spread unevenly across every GPU of this machine, with NCCL.
// Each direction takes one collective, and the host never waits for a count.
#include "support.cuh"

#include <normshift/batch_norm.cuh>

#include <nccl.h>

namespace ns = normshift;
using example::check;
using example::device_array;

namespace {

constexpr std::size_t channels = 64, side = 28, sample_elements = channels * side * side;

void check_nccl(ncclResult_t result) { example::require(result == ncclSuccess, ncclGetErrorString(result)); }

/// One GPU's part of the layer.
struct shard {
  device_array<float> x, dy, y, dx;
  device_array<float> mean{channels}, rstd{channels};
  device_array<ns::moments<float>> local{channels}, merged{channels}, gathered;
  device_array<ns::gradient_sums<float>> sums{channels};
  ns::batch_norm_forward_args<float> forward;
  ns::batch_norm_backward_args<float> backward;
  device_array<char> scratch{0};

  shard(const std::vector<float>& own_x, const std::vector<float>& own_dy, std::size_t gpus)
      : x(own_x), dy(own_dy), y(own_x.size()), dx(own_x.size()), gathered(gpus * channels) {
    const auto samples = static_cast<std::int64_t>(own_x.size() / sample_elements);
    const ns::tensor_desc desc = ns::make_desc<ns::channels_last>({samples, channels, side, side});
    forward.x = {x.data(), desc};
    forward.y = {y.data(), desc};
    forward.mean = mean.data();
    forward.rstd = rstd.data();
    backward = ns::make_backward_args(forward);
    backward.dy = {dy.data(), desc};
    backward.dx = {dx.data(), desc};
    scratch = device_array<char>(std::max(ns::workspace_bytes(forward), ns::workspace_bytes(backward)));
  }

  [[nodiscard]] ns::workspace workspace() const { return {scratch.data(), scratch.size()}; }
};

void run_synchronised(const std::vector<shard>& shards) {
  const auto gpus = static_cast<int>(shards.size());
  std::vector<ncclComm_t> communicators(shards.size());
  check_nccl(ncclCommInitAll(communicators.data(), gpus, nullptr));
  const auto on_each_gpu = [&](auto step) {
    for (std::size_t gpu = 0; gpu < shards.size(); ++gpu) {
      check(cudaSetDevice(static_cast<int>(gpu)));
      step(shards[gpu], communicators[gpu]);
    }
  };
  const auto together = [&](auto collective) {
    check_nccl(ncclGroupStart());
    on_each_gpu(collective);
    check_nccl(ncclGroupEnd());
  };

  on_each_gpu([](const shard& own, ncclComm_t) {
    check(ns::batch_norm_moments<ns::channels_last>(own.forward, own.local.data(), own.workspace(), nullptr));
  });
  together([](const shard& own, ncclComm_t communicator) {
    check_nccl(ncclAllGather(own.local.data(), own.gathered.data(), 3 * channels, ncclFloat, communicator, nullptr));
  });
  on_each_gpu([&](const shard& own, ncclComm_t) {
    auto merge = ns::make_merge_args(own.forward, own.gathered.data(), gpus);
    merge.merged = own.merged.data();
    check(ns::merge_moments(merge, nullptr));
    check(ns::batch_norm_apply<ns::channels_last>(own.forward, ns::relu{}, nullptr));
    check(ns::batch_norm_backward_reduce<ns::channels_last>(own.backward, own.sums.data(), ns::relu{}, own.workspace(),
                                                            nullptr));
  });
  together([](const shard& own, ncclComm_t communicator) {
    check_nccl(
        ncclAllReduce(own.sums.data(), own.sums.data(), 2 * channels, ncclFloat, ncclSum, communicator, nullptr));
  });
  on_each_gpu([](const shard& own, ncclComm_t communicator) {
    const ns::shared_sums<float> whole = {own.sums.data(), 1, own.merged.data()};
    check(ns::batch_norm_backward_apply<ns::channels_last>(own.backward, whole, ns::relu{}, own.workspace(), nullptr));
    check(cudaDeviceSynchronize());
    check_nccl(ncclCommDestroy(communicator));
  });
}

void append(std::vector<float>& all, const std::vector<float>& part) {
  all.insert(all.end(), part.begin(), part.end());
}

} // namespace

int main() {
  const auto gpus = static_cast<unsigned>(example::count_gpus());
  if (gpus == 0) return example::skipped;
  std::vector<shard> shards;
  std::vector<float> x, dy, y, dx;
  for (unsigned gpu = 0; gpu < gpus; ++gpu) {
    const auto own_x = example::random_values<float>((4 + gpu) * sample_elements, static_cast<float>(gpu) / 4, 2, gpu);
    const auto own_dy = example::random_values<float>(own_x.size(), 0, 1, 100 + gpu);
    append(x, own_x);
    append(dy, own_dy);
    check(cudaSetDevice(static_cast<int>(gpu)));
    shards.emplace_back(own_x, own_dy, gpus);
  }
  run_synchronised(shards);
  for (const shard& own : shards) {
    append(y, own.y.to_host());
    append(dx, own.dx.to_host());
  }

  // Backward takes the shared statistics, so that both runs agree on which side of ReLU's kink each element lies.
  const shard whole(x, dy, 1);
  check(ns::batch_norm_forward<ns::channels_last>(whole.forward, ns::relu{}, whole.workspace(), nullptr));
  ns::batch_norm_backward_args<float> backward = whole.backward;
  backward.mean = shards.back().mean.data();
  backward.rstd = shards.back().rstd.data();
  check(ns::batch_norm_backward<ns::channels_last>(backward, ns::relu{}, whole.workspace(), nullptr));
  const double y_difference = example::relative_error(y, whole.y.to_host());
  const double dx_difference = example::relative_error(dx, whole.dx.to_host());
  std::printf("%u GPU(s) differ from one that has the whole batch by %.1e in y and %.1e in dx\n", gpus, y_difference,
              dx_difference);
  example::require(y_difference < 1e-6 && dx_difference < 1e-5, "the results do not match");
}
