#include "elements.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstring>

namespace harness {
namespace {

template <class T>
void put(T value, void* element) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T get(const void* element) {
  T value;
  std::memcpy(static_cast<void*>(&value), element, sizeof value);
  return value;
}

} // namespace

void encode(dtype type, double value, void* element) {
  if (type == dtype::f16) put(__double2half(value), element);
  if (type == dtype::bf16) put(__double2bfloat16(value), element);
  if (type == dtype::f32) put(static_cast<float>(value), element);
  if (type == dtype::f64) put(value, element);
  if (type == dtype::e4m3) put(__nv_fp8_e4m3(value), element);
  if (type == dtype::e5m2) put(__nv_fp8_e5m2(value), element);
}

double decode(dtype type, const void* element) {
  if (type == dtype::f16) return __half2float(get<__half>(element));
  if (type == dtype::bf16) return __bfloat162float(get<__nv_bfloat16>(element));
  if (type == dtype::e4m3) return static_cast<float>(get<__nv_fp8_e4m3>(element));
  if (type == dtype::e5m2) return static_cast<float>(get<__nv_fp8_e5m2>(element));
  return type == dtype::f32 ? get<float>(element) : get<double>(element);
}

double round_to(dtype type, double value) {
  double element = 0;
  encode(type, value, &element);
  return decode(type, &element);
}

} // namespace harness
