// Splits a kernel's arguments into those that a shape fixes and those that change from call to call.
//
// A pointer or a padding byte that is not dealt with here gives no wrong result, but a new kernel for each call. The
// tests of `jit.constants` look for both.
#pragma once

#include "../norm/device/pixels/parameters.hpp"
#include "../norm/device/small_groups/parameters.hpp"
#include "../norm/host/launch/kernels.hpp"
#include "../shift/device/parameters.hpp"
#include "launcher.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

class split_arguments {
public:
  /// Of a `common_arguments`, as far as its records go.
  split_arguments(const kernel_choice& which, const void* arguments, std::size_t bytes)
      : given_(static_cast<const char*>(arguments)), bytes_(bytes) {
    std::memcpy(constants_, arguments, bytes);
    if (which.kind == kernel_kind::pixels) {
      take_all<pixel_parameters, patch_operand>();
    } else if (which.kind == kernel_kind::small_groups) {
      take_all<small_group_parameters, group_operand>();
    } else if (which.walker == walker_kind::strided) {
      take_all<strided_parameters, strided_record>();
    } else {
      take_all<norm_parameters, packed_record>();
    }
  }

  template <class Plan>
  explicit split_arguments(const shift_parameters<Plan>& all)
      : given_(reinterpret_cast<const char*>(&all)), bytes_(sizeof all) {
    std::memcpy(constants_, &all, sizeof all);
    const shift_norm& norm = all.geometry.norm;
    take(all.geometry.source.base, all.geometry.target.base, all.geometry.x.base);
    take(norm.mean, norm.spread, norm.gamma, norm.beta, norm.epsilon);
    if constexpr (std::is_same_v<Plan, shift_box_plan>) take(all.plan.head.base);
  }

  /// Has 1 in place of each word that changes.
  [[nodiscard]] std::string_view constants() const { return {reinterpret_cast<const char*>(constants_), bytes_}; }
  /// The words that change.
  [[nodiscard]] argument_bytes arguments() const { return {words_, count_ * sizeof(uint64_t)}; }
  [[nodiscard]] std::size_t count() const { return count_; }

  /// The `Constants` of `with_constants`.
  [[nodiscard]] std::string definition() const {
    std::string text = "struct constants { template <class Put> static void set(void* const* words, Put put) {\n";
    for (std::size_t place = 0; place < bytes_ / 8; ++place) {
      const auto word = static_cast<std::size_t>(std::find(places_, places_ + count_, place) - places_);
      const std::string value =
          word == count_ ? "0x" + in_hex(constants_[place]) : "words[" + std::to_string(word) + "]";
      const bool is_pointer = word < count_ && are_pointers_[word];
      text += "put(" + std::to_string(8 * place) + (is_pointer ? ", (" : ", uint64_t(") + value + "));\n";
    }
    return text + "} };\n";
  }

private:
  template <class Parameters, class Record>
  void take_all() {
    static_assert(sizeof(common_arguments<Parameters, Record>) <= sizeof constants_);
    const auto& all = *reinterpret_cast<const common_arguments<Parameters, Record>*>(given_);
    take_from(all.parameters);
    for (std::size_t i = 0; i < (bytes_ - sizeof(Parameters)) / sizeof(Record); ++i) take_from(all.records[i]);
  }

  template <class... Fields>
  void take(const Fields&... fields) {
    static_assert(((sizeof(Fields) == 8) && ...)); // NOLINT(bugprone-sizeof-expression)
    (take_word(reinterpret_cast<const char*>(&fields), std::is_pointer_v<Fields>), ...);
  }

  /// A null stays a constant, so that the compiler drops the code behind it.
  void take_word(const char* field, bool is_pointer) {
    const auto place = static_cast<std::size_t>(field - given_) / 8;
    if (constants_[place] == 0) return;
    places_[count_] = place;
    are_pointers_[count_] = is_pointer;
    words_[count_++] = std::exchange(constants_[place], 1);
  }

  template <class Parameters>
  void take_small_arrays(const Parameters& all, const matrix_sources& matrices) {
    take(all.sources.gamma, all.sources.beta, all.sources.mean, all.sources.spread);
    take(all.saved.mean, all.saved.rstd, all.constants.epsilon, all.mask);
    take(all.conversion.device_scale, all.conversion.amax, all.conversion.scale);
    for (const auto& matrix : matrices.matrices) take(matrix.data);
  }

  void take_from(const norm_parameters& all) {
    take(all.x.base, all.result.base, all.dy.base);
    take_small_arrays(all, all.matrices);
    take(all.messages, all.shared_totals, all.partials.pairs, all.gradients.dgamma, all.gradients.dbeta,
         all.gradients.gradient_scale);
    for (const auto& matrix : all.gradients.plane_sums) take(matrix.data);
    const domain_statistics& own = all.statistics;
    take(own.running_mean, own.running_var, own.momentum, own.totals, own.given_sums, own.given_moments);
    take(own.epsilon, own.mean, own.rstd, own.given_mean, own.given_rstd, own.given_variance);
  }

  void take_from(const small_group_parameters& all) {
    take(all.x_head.base, all.dy_head.base, all.pairs);
    take_small_arrays(all, all.matrices);
    for (const auto& matrix : all.plane_sums) take(matrix.data);
  }

  void take_from(const pixel_parameters& all) {
    take(all.pairs);
    take_small_arrays(all, all.shared_rows);
  }

  void take_from(const packed_record& record) { take(record.layout.base, record.last_pack); }
  void take_from(const strided_record& record) { take(record.layout.base, record.lines.base); }
  void take_from(const group_operand& record) { take(record.lines.base); }
  void take_from(const patch_operand& record) { take(record.base); }

  static constexpr std::size_t most_words = 96;

  const char* given_;
  std::size_t bytes_;
  // NOLINTBEGIN(*-member-init)
  uint64_t constants_[640];
  uint64_t words_[most_words];
  std::size_t places_[most_words];
  bool are_pointers_[most_words];
  // NOLINTEND(*-member-init)
  std::size_t count_ = 0;
};

/// The text of a kernel, with these `constants` unless they are null.
inline program_text text_with(const split_arguments* constants, const std::string& header, const std::string& type,
                              const std::string& functions, const std::string& definitions = "") {
  if (constants == nullptr) return text_of(header, type, functions, definitions);
  program_text text =
      text_of(header, "with_constants<" + type + ", constants, " + std::to_string(constants->count()) + ">", functions,
              definitions + constants->definition());
  text.source.insert(0, "#define NORMSHIFT_CONSTANT_SHAPES true\n");
  return text;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
