// The planner's arithmetic, against brute force.
#include "../support/chooser.hpp"

#include <normshift/detail/host/overlap.hpp>

#include <catch2/catch_test_macros.hpp>

#include <set>

using namespace support;

namespace {

std::multiset<int64_t> addresses(const ns::tensor_desc& desc, int64_t start) {
  std::multiset<int64_t> all;
  for (int64_t i = 0; i < ns::detail::element_count(desc); ++i) {
    all.insert(start + i % desc.sizes[0] * desc.strides[0] + i / desc.sizes[0] % desc.sizes[1] * desc.strides[1] +
               i / desc.sizes[0] / desc.sizes[1] * desc.strides[2]);
  }
  return all;
}

template <class Unsigned>
bool divides_exactly(chooser& choose) {
  constexpr int bits = std::numeric_limits<Unsigned>::digits;
  constexpr int64_t largest = std::numeric_limits<std::make_signed_t<Unsigned>>::max();
  const int64_t by = choose.up_to(largest / 2);
  const int64_t multiple = choose.between(1, largest / by) * by;
  const auto divisor = ns::detail::make_divisor<Unsigned>(by);
  const auto exact = [&](int64_t value) {
    const auto high = static_cast<Unsigned>(__uint128_t{divisor.multiplier} * static_cast<Unsigned>(value) >> bits);
    return static_cast<int64_t>(static_cast<Unsigned>(high + static_cast<Unsigned>(value)) >> divisor.shift) ==
           value / by;
  };
  return exact(0) && exact(multiple - 1) && exact(multiple) && exact(largest);
}

} // namespace

TEST_CASE("prepared divisors divide exactly") {
  chooser choose(1);
  int wrong = 0;
  for (int i = 0; i < 100000; ++i)
    wrong += divides_exactly<std::uint32_t>(choose) && divides_exactly<std::uint64_t>(choose) ? 0 : 1;
  CHECK(wrong == 0);
}

TEST_CASE("overlap is decided exactly") {
  chooser choose(2);
  const std::vector<char> memory(1000);
  const auto draw = [&] {
    return ns::make_desc({choose.between(1, 4), choose.between(1, 4), choose.between(1, 4)},
                         {choose.between(0, 20), choose.between(0, 20), choose.between(0, 20)});
  };
  int wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const ns::tensor_desc a = draw();
    const ns::tensor_desc b = draw();
    const int64_t start = choose.between(0, 60);
    const std::multiset<int64_t> in_a = addresses(a, 30);
    const std::multiset<int64_t> in_b = addresses(b, start);
    const bool repeats = std::adjacent_find(in_a.begin(), in_a.end()) != in_a.end();
    const bool shares = std::any_of(in_b.begin(), in_b.end(), [&](int64_t address) { return in_a.count(address) > 0; });
    wrong += ns::detail::overlaps_itself(a) != repeats ? 1 : 0;
    wrong += ns::detail::overlap({memory.data() + 30, a}, {memory.data() + start, b}, 1) != shares ? 1 : 0;
  }
  CHECK(wrong == 0);
}
