// What the examples share, so that each can show only its use of the library.
#pragma once

#include <normshift/status.hpp>

#include <cuda_runtime_api.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <vector>

namespace example {

/// What CTest takes to mean that a test was skipped.
inline constexpr int skipped = 77;

inline void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "error: %s\n", message);
  std::exit(EXIT_FAILURE);
}

inline void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
inline void check(const normshift::status& status) { require(status.ok(), status.message()); }

/// Says so if there are none.
inline int count_gpus() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return count;
  std::puts("No CUDA GPU was found. The example was built, but it needs a GPU to run.");
  return 0;
}

/// An array on the current device.
template <class T>
class device_array {
public:
  explicit device_array(std::size_t count) : count_(count) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)));
    memory_.reset(static_cast<T*>(memory), cudaFree);
  }

  explicit device_array(const std::vector<T>& host) : device_array(host.size()) {
    check(cudaMemcpy(data(), host.data(), count_ * sizeof(T), cudaMemcpyHostToDevice));
  }

  [[nodiscard]] T* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return count_; }

  [[nodiscard]] std::vector<T> to_host() const {
    std::vector<T> host(count_);
    check(cudaMemcpy(host.data(), data(), count_ * sizeof(T), cudaMemcpyDeviceToHost));
    return host;
  }

private:
  std::size_t count_;
  std::shared_ptr<T> memory_;
};

template <class T>
std::vector<T> random_values(std::size_t count, float mean, float deviation, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(normal(random));
  return values;
}

template <class Got, class Exact>
double relative_error(const std::vector<Got>& got, const std::vector<Exact>& exact) {
  double squared_error = 0;
  double squared_norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    squared_error += std::pow(static_cast<double>(got[i]) - static_cast<double>(exact[i]), 2);
    squared_norm += std::pow(static_cast<double>(exact[i]), 2);
  }
  return std::sqrt(squared_error / squared_norm);
}

/// The mean of 20 runs after a first.
template <class Work>
double microseconds(Work work) {
  constexpr int runs = 20;
  work();
  check(cudaDeviceSynchronize());
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) work();
  check(cudaDeviceSynchronize());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / runs;
}

} // namespace example
