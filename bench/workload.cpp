#include "workload.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream(text + separator);
  for (std::string field; std::getline(stream, field, separator);) fields.push_back(field);
  return fields;
}

template <std::size_t Count>
int index_in(const std::array<std::string_view, Count>& names, const std::string& name, const char* column) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::runtime_error("unknown " + std::string(column) + " '" + name + "'");
  return static_cast<int>(found - names.begin());
}

/// Frames stored as (N * T, C, ...) become the view (N, C, T, ...).
ns::tensor_desc as_clips(const ns::tensor_desc& frames, int64_t clip_length) {
  if (frames.rank == ns::max_rank || clip_length < 1 || frames.sizes[0] % clip_length != 0) {
    throw std::runtime_error("temporal_shift needs at most two spatial axes, and a kernel_size that divides n");
  }
  std::vector<int64_t> sizes = {frames.sizes[0] / clip_length, frames.sizes[1], clip_length};
  std::vector<int64_t> strides = {frames.strides[0] * clip_length, frames.strides[1], frames.strides[0]};
  sizes.insert(sizes.end(), frames.sizes + 2, frames.sizes + frames.rank);
  strides.insert(strides.end(), frames.strides + 2, frames.strides + frames.rank);
  return ns::make_desc(frames.rank + 1, sizes.data(), strides.data());
}

template <class Args>
Args with_common(Args args, const workload& job, const buffers& set, const ns::options& options) {
  args.x = {set.x, job.desc};
  args.gamma = set.gamma;
  args.beta = set.beta;
  args.options = options;
  args.relu_mask = static_cast<std::uint8_t*>(set.mask);
  if (job.residual) {
    args.residual = {set.residual, job.desc};
    args.residual_mode = ns::residual_mode::before_activation;
  }
  if (job.op != op::batch_norm_inference) {
    args.mean = static_cast<float*>(set.mean);
    args.rstd = static_cast<float*>(set.rstd);
  }
  return args;
}

template <class T>
ns::sample_channel_view<T> half_of(void* embedding, const workload& job, int half) {
  return {static_cast<char*>(embedding) + half * job.channels() * static_cast<int64_t>(size_of(job.element)),
          2 * job.channels()};
}

template <class Args>
Args with_groups(Args args, const workload& job, const buffers& set) {
  args.groups = job.groups;
  if (job.op == op::group_norm_bias) args.bias = half_of<const void>(set.embedding, job, 0);
  if (job.op == op::group_norm_modulated) {
    args.scale = half_of<const void>(set.embedding, job, 0);
    args.shift = half_of<const void>(set.embedding, job, 1);
  }
  return args;
}

template <class Args>
Args forward_args(const workload& job, const buffers& set, const ns::options& options) {
  Args args;
  args.y = {set.y, job.desc};
  args.running_mean = static_cast<float*>(set.running_mean);
  args.running_var = static_cast<float*>(set.running_var);
  return with_common(args, job, set, options);
}

template <class Args>
Args backward_args(const workload& job, const buffers& set, const ns::options& options) {
  Args args;
  args.dy = {set.dy, job.desc};
  args.dx = {set.dx, job.desc};
  args.dresidual = {set.dresidual, job.desc};
  args.dgamma = set.dgamma;
  args.dbeta = set.dbeta;
  return with_common(args, job, set, options);
}

} // namespace

csv_table read_csv(const std::string& path) {
  std::ifstream file(path);
  const auto next_line = [&](std::string& line) {
    const bool read = static_cast<bool>(std::getline(file, line));
    if (!line.empty() && line.back() == '\r') line.pop_back();
    return read;
  };
  csv_table table;
  if (!next_line(table.header)) throw std::runtime_error("cannot read " + path);
  const std::vector<std::string> columns = split(table.header, ',');
  for (std::string line; next_line(line);) {
    if (line.empty()) continue;
    const std::vector<std::string> fields = split(line, ',');
    if (fields.size() != columns.size()) throw std::runtime_error("wrong number of fields in: " + line);
    table.lines.push_back(line);
    auto& row = table.rows.emplace_back();
    for (std::size_t i = 0; i < columns.size(); ++i) row[columns[i]] = fields[i];
  }
  return table;
}

int64_t workload::elements() const { return ns::detail::element_count(desc); }

workload parse_workload(const std::map<std::string, std::string>& row, const std::string& line) {
  const auto text = [&](const char* column) { return row.count(column) == 0 ? std::string() : row.at(column); };
  const auto number = [&](const char* column, int64_t otherwise) {
    return text(column).empty() ? otherwise : std::stoll(text(column));
  };
  constexpr std::array<std::string_view, 7> ops = {"group_norm",    "group_norm_bias",      "group_norm_modulated",
                                                   "batch_norm",    "batch_norm_inference", "shift",
                                                   "temporal_shift"};
  constexpr std::array<std::string_view, 4> layouts = {"channels_first", "channels_last", "strided_first",
                                                       "strided_last"};

  workload job;
  job.line = line;
  job.op = static_cast<op>(index_in(ops, text("op"), "op"));
  job.element = static_cast<harness::dtype>(index_in(harness::dtype_names, text("dtype"), "dtype"));
  job.activation =
      static_cast<harness::activation>(index_in(harness::activation_names, text("activation"), "activation"));
  job.groups = number("groups", 1);
  job.residual = number("residual", 0) != 0;
  job.kernel_size = number("kernel_size", 1);
  job.dilation = number("dilation", 1);
  job.name = text("op") + '/' + text("layout") + '/' + text("dtype") + '/' + text("n") + 'x' + text("c") + 'x' +
             text("spatial") + '/' + text("activation") + (job.residual ? "+residual" : "");

  std::vector<int64_t> sizes = {number("n", 0), number("c", 0)};
  for (const std::string& size : split(text("spatial"), 'x')) sizes.push_back(std::stoll(size));
  const int layout = index_in(layouts, text("layout"), "layout");
  const auto rank = static_cast<int>(sizes.size());
  job.desc = layout % 2 == 0 ? ns::make_desc<ns::channels_first>(rank, sizes.data())
                             : ns::make_desc<ns::channels_last>(rank, sizes.data());
  job.misalignment = layout / 2;
  if (job.elements() <= 0) throw std::runtime_error("not the sizes of a tensor with elements: " + line);
  if (job.op == op::temporal_shift) job.desc = as_clips(job.desc, job.kernel_size);
  return job;
}

harness::norm_call make_norm_call(const workload& job, const buffers& set, bool backward, const ns::options& options) {
  harness::norm_call call;
  call.element = job.element;
  call.float_parameters = job.parameter() == harness::dtype::f32;
  call.activation = job.activation;
  if (job.op == op::batch_norm_inference) {
    call.args = forward_args<harness::batch_inference>(job, set, options);
  } else if (job.op == op::batch_norm && backward) {
    call.args = backward_args<harness::batch_backward>(job, set, options);
  } else if (job.op == op::batch_norm) {
    call.args = forward_args<harness::batch_forward>(job, set, options);
  } else if (backward) {
    auto args = with_groups(backward_args<harness::group_backward>(job, set, options), job, set);
    if (job.op == op::group_norm_bias) args.dbias = half_of<void>(set.dembedding, job, 0);
    if (job.op == op::group_norm_modulated) {
      args.dscale = half_of<void>(set.dembedding, job, 0);
      args.dshift = half_of<void>(set.dembedding, job, 1);
    }
    call.args = args;
  } else {
    call.args = with_groups(forward_args<harness::group_forward>(job, set, options), job, set);
  }
  return call;
}

harness::shift_call make_shift_call(const workload& job, const buffers& set, bool backward) {
  harness::shift_call call;
  call.element = job.element;
  call.activation = job.activation;
  call.pattern = {harness::pattern_kind::shiftnet, job.kernel_size, job.dilation};
  if (job.op == op::temporal_shift) call.pattern = {harness::pattern_kind::temporal, 8};
  call.args = ns::shift_forward_args<void>{{set.x, job.desc}, {set.y, job.desc}};
  if (backward) call.args = ns::shift_backward_args<void>{{set.dy, job.desc}, {set.dx, job.desc}, {set.x, job.desc}};
  return call;
}

} // namespace bench
