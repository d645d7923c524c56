// Plans of problems far too large to run, held to every launch limit and to the workspace bound.
#include "../cpu/made_up_devices.hpp"
#include "../harness/planning.hpp"
#include "../support/chooser.hpp"
#include "fake_arguments.hpp"

#include <normshift/detail/norm/host/launch/small_group_parameters.hpp>
#include <normshift/detail/norm/host/plan/batch_parts.hpp>
#include <normshift/detail/shift/host/box_plan.hpp>
#include <normshift/detail/shift/host/pixel_plan.hpp>

#include <catch2/catch_test_macros.hpp>

using namespace support;
using namespace ns::detail;
using harness::plan_on;

namespace {

ns::tensor_desc random_desc(chooser& choose, int min_rank) {
  shape sizes(static_cast<std::size_t>(choose.between(min_rank, 5)));
  int64_t room = choose.up_to(int64_t{1} << 40);
  for (int64_t& size : sizes) {
    size = choose.up_to(room);
    if (size >= 8 && !choose.one_in(3)) size -= size % 8;
    room /= size;
  }
  std::shuffle(sizes.begin(), sizes.end(), choose.engine());
  const placement place = choose.placement_for(sizes, static_cast<int>(choose.between(0, 6)));
  return ns::make_desc(static_cast<int>(sizes.size()), sizes.data(), place.strides.data());
}

template <class T>
norm_request random_request(chooser& choose, const ns::tensor_desc& desc) {
  const int64_t groups = choose.among({int64_t{1}, std::gcd(desc.sizes[1], int64_t{32}), desc.sizes[1]});
  auto forward = fake_forward<ns::group_norm_forward_args<T>>(desc);
  auto backward = fake_backward<ns::group_norm_backward_args<T>>(desc);
  forward.groups = backward.groups = groups;
  if (choose.one_in(3)) backward.dbias = {fake_pointer<T>(7), desc.sizes[1]};
  auto inference = fake_forward<ns::batch_norm_inference_args<T>>(desc);
  inference.running_mean = inference.running_var = fake_pointer<ns::statistic_t<T>>(3);
  norm_request request = choose.among({lower(forward), lower(backward), lower(inference),
                                       lower(fake_forward<ns::batch_norm_forward_args<T>>(desc)),
                                       lower(fake_backward<ns::batch_norm_backward_args<T>>(desc))});
  request.own.identity = choose.one_in(2);
  if (choose.one_in(8)) {
    const shape sizes(desc.sizes, desc.sizes + desc.rank);
    const placement other = desc.strides[1] == 1 ? channels_first(sizes) : channels_last(sizes);
    request.operands[result_operand].desc = ns::make_desc(desc.rank, sizes.data(), other.strides.data());
  }
  if (choose.one_in(4)) {
    request.bind(residual_operand, {fake_pointer<T>(8), desc});
    request.residual_mode = ns::residual_mode::before_activation;
  }
  return request;
}

norm_request random_request_of_any_type(chooser& choose, const ns::tensor_desc& desc) {
  return choose.among({random_request<std::uint16_t>(choose, desc), random_request<float>(choose, desc),
                       random_request<double>(choose, desc)});
}

/// The same call with another of its plans.
planned_call with_plan(planned_call call, const norm_plan& plan) {
  call.plan = plan;
  call.launches = list_launches(call.input, plan);
  return call;
}

/// Null if the plan is sound.
const char* broken_limit(const planned_call& call) {
  const planner_input& input = call.input;
  const norm_plan& plan = call.plan;
  const norm_problem& problem = input.problem;
  const int shared = lay_out_shared(problem, plan).bytes;
  const int64_t tile_columns = int64_t{plan.threads_across} * problem.thread_columns;
  if (plan.threads() < 32 || plan.threads() > max_block_threads) return "threads";
  if (plan.blocks() < 1 || plan.blocks() > int32_limit || plan.teams > ceil_div(problem.domains, plan.slice_domains))
    return "blocks";
  if (!is_supported(problem, plan, call.launches)) return "a build that lacks what the call needs";
  if (shared != plan.shared_bytes || shared > input.device.shared_bytes_per_block) return "shared memory";
  if (tile_columns * plan.column_splits < plan.slice_domains * problem.domain_columns) return "columns left out";
  if (problem.has(feature::transposed) && plan.threads_down % problem.step_elements != 0) return "a split pack";
  if (tile_columns * (plan.column_splits - 1) >= problem.domain_columns) return "an empty column part";
  if (problem.rows > int64_t{128} * 128 * plan.threads_down * plan.row_splits) return "a sum too long to be accurate";
  if (plan.schedule == ns::schedule::block && problem.has(feature::reduces) && plan.team_size() > 1)
    return "no exchange";
  if (plan.schedule == ns::schedule::cluster && plan.team_size() > input.kernel.max_cluster_blocks) return "cluster";
  if (plan.schedule == ns::schedule::grid) {
    const int64_t per_sm = ceil_div(call.launches.tiles[0].shape.blocks, input.device.sms);
    if (per_sm * plan.threads() > input.device.threads_per_sm ||
        per_sm * plan.threads() * input.kernel.registers > input.device.registers_per_sm ||
        per_sm * (shared + input.device.reserved_shared_bytes) > input.device.shared_bytes_per_sm) {
      return "a grid that is not resident";
    }
    if (plan.stash > 0 && (per_sm > 1 || plan.threads() > stashing_threads)) return "a stash that has no registers";
    if (plan.stash > (std::min)(most_stashed_steps(problem.backward, problem.element_bytes),
                                (std::max)(0, plan.depth - lookahead_of(problem.backward, *plan.build))))
      return "a stash that is too large";
  }
  return nullptr;
}

/// Follows the addresses that a kernel is given as the kernel does, in a workspace at the worst alignment. Null if its
/// parts come one after another, and end within what the caller was told to provide.
const char* workspace_fault(const planned_call& call) {
  const norm_request& request = *call.geometry.request;
  const norm_problem& problem = call.input.problem;
  const norm_plan& plan = call.plan;
  const ns::workspace given = {fake_pointer<char>(9) + 1, tile_workspace_bound(request)};
  norm_parameters told;
  share_out_workspace(call, given, told);
  const int64_t real = request.element_bytes == 8 ? 8 : 4;
  int64_t used = 0;
  const auto follows = [&](const void* start, int64_t bytes) {
    const int64_t offset =
        start == nullptr ? -1 : static_cast<const char*>(start) - static_cast<const char*>(given.data);
    return offset >= std::exchange(used, offset + bytes);
  };
  const int64_t statistics = request.x().sizes[request.batch_norm ? 1 : 0] * (request.batch_norm ? 1 : request.groups);
  const int64_t team = int64_t{plan.row_splits} * plan.column_splits;
  const bool posts = plan.schedule == ns::schedule::two_kernels || (plan.schedule == ns::schedule::grid && team > 1);
  if (call.launches.blanked_bytes > 0 &&
      !follows(reinterpret_cast<const grid_counters*>(told.messages) - 1, sizeof(grid_counters)))
    return "counters";
  if (posts && !follows(told.messages, statistics * team * 4 * real)) return "messages";
  if (scatters_reduction(plan) && !follows(told.shared_totals, statistics * 4 * real)) return "shared totals";
  const int64_t part_bytes = request.x().sizes[0] * request.x().sizes[1] * 2 * real;
  const auto shares = [&](gradient_kind kind) {
    return follows(reinterpret_cast<const char*>(told.partials.pairs) + told.partials.first_pairs[kind] * 2 * real,
                   plan.row_splits * part_bytes);
  };
  if (problem.has(feature::sums_affine) && !shares(affine_gradients)) return "shares of dgamma";
  if (problem.has(feature::sums_dx) && plan.row_splits > 1 && !shares(dx_gradients)) return "shares of dbias";
  return used <= static_cast<int64_t>(given.bytes) ? nullptr : "past the workspace's end";
}

const char* fault_of(const planned_call& call) {
  const char* const broken = broken_limit(call);
  return broken != nullptr ? broken : workspace_fault(call);
}

auto fields_of(const norm_plan& plan) {
  return std::tuple(plan.schedule, plan.slice_domains, plan.column_splits, plan.row_splits, plan.threads_across,
                    plan.threads_down, plan.teams, plan.depth, plan.stash, plan.slices, plan.steps, plan.build,
                    plan.shared_bytes);
}

std::string describe(const ns::tensor_desc& desc) {
  return to_text({desc.sizes, desc.sizes + desc.rank}) + " strides " +
         to_text({desc.strides, desc.strides + desc.rank});
}

} // namespace

TEST_CASE("100,000 norms of up to 2^40 elements each get a plan that holds every limit") {
  chooser choose(1);
  int faults = 0;
  for (int i = 0; i < 100000 && faults < 10; ++i) {
    const ns::tensor_desc desc = random_desc(choose, 2);
    norm_request request = random_request_of_any_type(choose, desc);
    request.options.allow_grid_barrier = !choose.one_in(4);
    const planned_call call = plan_on(request, emulator::made_up_devices().at(static_cast<std::size_t>(i % 4)));
    const char* fault =
        validate(request, {fake_pointer<char>(9), workspace_bound(request)}).ok() ? fault_of(call) : "refused";
    for_each_candidate(call.input, search_scope::everything, [&](const norm_plan& plan, const workspace_layout&) {
      if (fault == nullptr) fault = fault_of(with_plan(call, plan));
    });
    if (fault == nullptr) continue;
    ++faults;
    UNSCOPED_INFO(fault << ": problem " << i << ' ' << describe(desc) << " groups " << request.groups);
  }
  CHECK(faults == 0);
}

TEST_CASE("a batch invariant plan holds every limit for any batch") {
  chooser choose(4);
  int faults = 0;
  for (int i = 0; i < 20000 && faults < 10; ++i) {
    const ns::tensor_desc desc = random_desc(choose, 2);
    norm_request request = random_request<float>(choose, desc);
    if (request.batch_norm || element_count(desc) > int64_t{1} << 34) continue;
    request.options.batch_invariant = true;
    if (walker_for_one_sample(request, {}) != make_geometry(request).problem.walker) continue;
    const planned_call call = plan_on(request, {});
    const char* fault = fault_of(call);
    for_each_candidate(question_for(call), search_scope::everything, [&](norm_plan plan, const workspace_layout&) {
      if (fault == nullptr && fit_teams_to_batch(call.input.problem, plan)) fault = fault_of(with_plan(call, plan));
    });
    if (fault == nullptr) continue;
    ++faults;
    UNSCOPED_INFO(fault << ": problem " << i << ' ' << describe(desc) << " groups " << request.groups);
  }
  CHECK(faults == 0);
}

TEST_CASE("shifts of up to 2^40 elements each get a plan that holds every limit") {
  chooser choose(2);
  int faults = 0;
  for (int i = 0; i < 100000 && faults < 10; ++i) {
    const ns::tensor_desc desc = random_desc(choose, 3);
    shift_request request = lower(fake_forward<ns::shift_forward_args<float>>(desc));
    request.element_bytes = choose.among({2, 4, 8});
    const shift_geometry geometry = canonicalise(request);
    const device_limits device = emulator::made_up_devices().at(static_cast<std::size_t>(i % 4)).device;
    const auto fits = [&](const auto& plan) {
      return plan.threads >= 32 && plan.threads <= 512 && plan.blocks >= 1 && plan.blocks <= int32_limit &&
             plan.shared_bytes <= device.shared_bytes_per_block;
    };
    const ns::shift_hint hint = {{{choose.up_to(1000) - 1, choose.up_to(1000) - 1, choose.up_to(1000) - 1}}};
    if (fits(plan_box_shift(request, geometry, hint, device)) &&
        (!suits_plane_kernel(request, geometry) || fits(plan_plane_shift(request, geometry, device))) &&
        (!suits_pixel_kernel(request, geometry) || fits(plan_pixel_shift(request, geometry, hint, device)))) {
      continue;
    }
    ++faults;
    UNSCOPED_INFO("problem " << i << ' ' << describe(desc));
  }
  CHECK(faults == 0);
}

TEST_CASE("the parts of a batch cover it, and each fits the caller's workspace") {
  chooser choose(5);
  int in_parts = 0;
  int faults = 0;
  for (int i = 0; i < 20000; ++i) {
    const ns::tensor_desc desc = random_desc(choose, 2);
    const norm_request request = random_request_of_any_type(choose, desc);
    const ns::workspace given = {fake_pointer<char>(9) + 1, workspace_bound(request)};
    if (samples_at_once(request) == desc.sizes[0]) {
      faults += given.bytes < tile_workspace_bound(request) ? 1 : 0;
      continue;
    }
    int64_t samples = 0;
    const auto check_part = [&](const norm_request& part, const ns::workspace& room) {
      const bool ends_with_given =
          static_cast<char*>(room.data) + room.bytes == static_cast<char*>(given.data) + given.bytes;
      faults += ends_with_given && room.bytes <= given.bytes && room.bytes >= tile_workspace_bound(part) ? 0 : 1;
      samples += part.x().sizes[0];
      in_parts += part.part.is_first && !part.part.is_last ? 1 : 0;
      return ns::status{};
    };
    faults += for_each_batch_part(request, given, check_part).ok() && samples == desc.sizes[0] ? 0 : 1;
  }
  CHECK(faults == 0);
  CHECK(in_parts > 100);
}

TEST_CASE("small groups get a plan that holds every limit") {
  chooser choose(6);
  int planned = 0;
  int faults = 0;
  for (int i = 0; i < 50000; ++i) {
    const ns::tensor_desc desc = random_desc(choose, 2);
    const norm_request request = random_request_of_any_type(choose, desc);
    const stage_choice stages = {0, request.stages()};
    const std::optional<group_shape> group = find_small_group(request, stages, {});
    const launch_limits limits = emulator::made_up_devices().at(static_cast<std::size_t>(i % 4));
    const std::optional<small_group_plan> plan = group ? plan_small_groups(request, *group, limits) : std::nullopt;
    if (!plan) continue;
    ++planned;
    const bool launches =
        plan->threads <= most_group_threads(request.backward, request.element_bytes, plan->group.takes_packs, stages) &&
        plan->blocks() <= int32_limit && plan->shared_bytes <= limits.device.shared_bytes_per_block &&
        group->blocks <= limits.kernel.max_cluster_blocks;
    const bool covers = plan->steps * plan->step_samples() >= desc.sizes[0] &&
                        plan->group_tiles * plan->tile_groups >= request.groups * group->blocks &&
                        plan->steps <= chunk_steps;
    const int64_t shares =
        request.backward ? plan->splits * desc.sizes[1] * 2 * statistic_bytes(request.element_bytes) : 0;
    faults += launches && covers && shares < static_cast<int64_t>(workspace_bound(request)) ? 0 : 1;
  }
  CHECK(faults == 0);
  CHECK(planned > 500);
}

TEST_CASE("a batch of one fills the device") {
  for (const ns::tensor_desc& desc :
       {ns::make_desc<ns::channels_last>({1, 512, 128, 128}), ns::make_desc<ns::channels_first>({1, 512, 128, 128})}) {
    for (const int64_t groups : {1, 32}) {
      auto args = fake_forward<ns::group_norm_forward_args<std::uint16_t>>(desc);
      args.groups = groups;
      CHECK(plan_on(lower(args), {}).plan.blocks() >= 120);
    }
  }
}

TEST_CASE("joined pixels take most of the device, where the workspace has no room for all") {
  const ns::tensor_desc desc = ns::make_desc<ns::channels_last>({64, 255, 19, 19});
  CHECK(plan_on(lower(fake_forward<ns::batch_norm_forward_args<std::uint16_t>>(desc)), {}).plan.blocks() >= 90);
  CHECK(plan_on(lower(fake_backward<ns::batch_norm_backward_args<std::uint16_t>>(desc)), {}).plan.blocks() >= 90);
}

TEST_CASE("a batch norm joins pixels only if each channel has enough of them, or for the ReLU mask") {
  const auto joined_pixels = [](int64_t samples, int64_t channels, bool has_mask = false) {
    auto args = fake_forward<ns::batch_norm_forward_args<std::uint16_t>>(
        ns::make_desc<ns::channels_last>({samples, channels, 19, 19}));
    norm_request request = lower(args);
    std::uint8_t mask = 0;
    if (has_mask) request.relu_mask = &mask;
    return make_geometry(request).problem.joined_pixels;
  };
  CHECK(joined_pixels(63, 255) == 8);
  CHECK(joined_pixels(8, 255) == 1);
  CHECK(joined_pixels(7, 255, true) == 8);
  CHECK(joined_pixels(8, 58) == 4);
  CHECK(joined_pixels(7, 58) == 1);
}

TEST_CASE("the cache returns the plan that a search would") {
  chooser choose(3);
  std::vector<planner_input> inputs;
  while (inputs.size() < 400)
    inputs.push_back(plan_on(random_request<float>(choose, random_desc(choose, 2)), {}).input);
  const auto cache = std::make_unique<plan_cache>();
  int wrong = 0;
  for (int i = 0; i < 1500; ++i) {
    planner_input input = inputs[static_cast<std::size_t>(choose.up_to(400) - 1)];
    input.variant = choose.among({0, 0, 5});
    const bool is_same = fields_of(cache->plan_for(input).value()) == fields_of(choose_plan(input).value());
    wrong += is_same && cache->count_for(input) == count_plans(input) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("an operand reaches only the builds that name it") {
  auto args = fake_forward<ns::batch_norm_forward_args<float>>(ns::make_desc<ns::channels_last>({64, 256, 14, 14}));
  CHECK_FALSE(plan_on(lower(args), {}).plan.build->is_general());
  args.residual = {fake_pointer<float>(8), args.x.desc};
  args.residual_mode = ns::residual_mode::before_activation;
  const norm_request request = lower(args);
  planned_call call = plan_on(request, {});
  CHECK(call.plan.build->is_general());

  // Forward has no dresidual, so this stands for the operand of a stage that no build has.
  call.input.problem.stages |= bit_of(dresidual_operand);
  CHECK_FALSE(complete_plan(call, *std::make_unique<plan_cache>()));
}

TEST_CASE("planes with a broadcast dy get the build for that") {
  auto args = fake_backward<ns::group_norm_backward_args<float>>(ns::make_desc<ns::channels_first>({32, 256, 32, 32}));
  args.groups = 32;
  std::fill_n(args.dy.desc.strides, 4, 0);
  CHECK(plan_on(lower(args), {}).plan.build->kind == build_kind::broadcasting);
}

TEST_CASE("only batch norm with the ReLU mask gets a residual build") {
  const auto has_own_build = [](auto args, bool has_mask) {
    args.residual = {fake_pointer<float>(8), args.x.desc};
    args.residual_mode = ns::residual_mode::before_activation;
    if (has_mask) args.relu_mask = fake_pointer<std::uint8_t>(9);
    norm_request request = lower(args);
    request.own.relu = true;
    return !plan_on(request, {}).plan.build->is_general();
  };
  const ns::tensor_desc x = ns::make_desc<ns::channels_first>({64, 256, 28, 28});
  auto group = fake_forward<ns::group_norm_forward_args<float>>(x);
  group.groups = 32;
  CHECK(has_own_build(fake_forward<ns::batch_norm_forward_args<float>>(x), true));
  CHECK_FALSE(has_own_build(fake_forward<ns::batch_norm_forward_args<float>>(x), false));
  CHECK_FALSE(has_own_build(group, true));
}
