// The autograd of fused_norm and fused_norm_update. It is a node like those that PyTorch generates for its own
// operators, since a torch::autograd::Function would cost the host more than the norm that this replaces.
#include "norm_arguments.hpp"
#include "shared_rows.hpp"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>
#include <torch/library.h>

namespace normshift_torch {
namespace {

namespace compiled = torch::dynamo::autograd;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
using torch::jit::Stack;

constexpr std::size_t skip_edge = input_count;

/// The gradients that a node takes. It has the last only once y has been forked.
enum output : uint32_t { y_output, sum_output, forked_output };

/// Of a tensor with y's sizes, or by a `sign` of 1 the other way.
Tensor without_border(const Tensor& tensor, const Stack& saved, int64_t sign = -1) {
  std::vector<int64_t> pad = norm_call::read(saved.data()).pad;
  for (int64_t& width : pad) width *= sign;
  return pad.empty() ? tensor : at::constant_pad_nd(tensor, pad);
}

void call_below_autograd(const c10::OperatorHandle& op, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  op.callBoxed(stack);
}

/// Whether the gradient itself will be differentiated, or comes from vmap.
bool needs_torch_operators(const Tensor& dy) {
  constexpr c10::DispatchKeySet transformed(
      {c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  return at::GradMode::is_enabled() ||
         (dy.defined() && (dy.key_set().has_any(transformed) || dy._fw_grad(0).defined()));
}

/// `saved` is what `norm_backward::unpack` gives.
variable_list norm_gradients(const variable_list& outputs, Stack saved) {
  static const c10::OperatorHandle fused = find_operator("normshift::fused_norm_backward");
  static const c10::OperatorHandle unfused = find_operator("normshift::unfused_norm_backward");
  Tensor dy = outputs[y_output];
  Tensor dy2 = outputs.size() > forked_output ? outputs[forked_output] : Tensor();
  const Tensor& dsum = outputs[sum_output];
  variable_list gradients(input_count + 1);
  if (!dy.defined()) std::swap(dy, dy2);
  if (!dy.defined() && !dsum.defined()) return gradients;
  // Then the norm took no part in the loss, and its parameters get no gradient rather than one of zeros.
  const bool has_only_dsum = !dy.defined();
  if (has_only_dsum) dy = without_border(at::zeros_like(dsum), saved, 1);
  const norm_call call = norm_call::read(saved.data());
  if (!call.then_shift.empty()) {
    static const c10::OperatorHandle shift = find_operator("normshift::shift");
    const shift_settings settings = shift_of(call.then_shift, true);
    Stack stack = {dy2.defined() ? dy.add(std::exchange(dy2, {})) : dy,
                   std::string(settings.pattern),
                   settings.size,
                   settings.dilation,
                   settings.axis,
                   true};
    shift.callBoxed(stack);
    dy = stack.back().toTensor();
    saved[norm_call::then_shift_position] = c10::IValue();
  }
  const at::ScalarType type = call.x.scalar_type();
  const bool reads_narrow_dy = type == at::kFloat && dy.element_size() == 2 && !dy2.defined() && !call.folds_border();
  for (Tensor* given : {&dy, &dy2}) {
    if (!reads_narrow_dy && given->defined() && given->scalar_type() != type) *given = given->to(type);
  }

  const bool sums_dx = torch::jit::pop(saved).toBool();
  const bool passes_dx = torch::jit::pop(saved).toBool();
  const bool passes_dy = torch::jit::pop(saved).toBool();
  if (passes_dy && dy2.defined()) dy = dy.add(std::exchange(dy2, {}));
  const Tensor passed = passes_dy ? without_border(dy, saved) : Tensor();
  // A hook that offloads saved tensors may bring x back in another layout than the mask was made for.
  if (const c10::IValue format = torch::jit::pop(saved); !format.isNone())
    saved[x_input] = saved[x_input].toTensor().contiguous(format.toMemoryFormat());
  std::optional<folded_modulation> folded;
  if (folded_modulation::suits(call, saved.back().toBoolList())) {
    saved.back() = saved.back().toBoolList().copy();
    folded.emplace(call, saved.data(), saved.back().toBoolList());
  }
  saved[norm_call::arguments] = dy;
  torch::jit::push(saved, norm_call::value_of(dy2), norm_call::value_of(dsum));
  if (needs_torch_operators(dy) || needs_torch_operators(dy2) || needs_torch_operators(dsum)) {
    unfused.callBoxed(saved);
    saved = saved.back().toList().vec();
  } else {
    call_below_autograd(fused, saved);
  }
  std::transform(saved.begin(), saved.end(), gradients.begin(), norm_call::tensor_of);
  if (folded) folded->unfold(gradients);
  if (sums_dx) gradients[input_bias_input] = gradient_of_shared_bias(gradients[x_input], gradients[x2_input]);
  if (passes_dy) gradients[residual_input] = passed;
  if (passes_dx) gradients[skip_edge] = gradients[x_input];
  if (has_only_dsum) {
    for (const input unused :
         {weight_input, bias_input, residual_input, scale_input, shift_input, scale_map_input, shift_map_input})
      gradients[unused] = Tensor();
  }
  return gradients;
}

class norm_backward : public torch::autograd::TraceableFunction {
public:
  /// Takes the operator's arguments.
  norm_backward(const per_input& inputs, const Tensor& skip, const c10::IValue* arguments)
      : TraceableFunction(torch::autograd::collect_next_edges(c10::ArrayRef<Tensor>(inputs), skip)),
        settings_(norm_call::arguments) {
    std::transform(arguments, arguments + norm_call::arguments, settings_.begin(),
                   [](const c10::IValue& value) { return value.isTensor() ? c10::IValue() : value; });
  }

  void save(const norm_call& call, const Tensor& statistics, const Tensor& mask, const Tensor& sum) {
    per_input inputs = call.inputs();
    is_summed_ = sum.defined();
    if (is_summed_ && call.x2.defined()) join_ = call.x.sym_size(1).guard_int(__FILE__, __LINE__);
    if (is_summed_) inputs[x_input] = inputs[x2_input] = inputs[input_bias_input] = Tensor();
    folds_border_ = call.folds_border();
    shares_bias_ = is_shared_by_pixels(call.input_bias, call);
    // Backward needs the residual only to recompute the activation's input.
    residual_takes_dy_ = !folds_border_ && (call.residual_after_activation || call.has_activation("identity"));
    if (residual_takes_dy_ || mask.defined()) inputs[residual_input] = Tensor();
    if (mask.defined()) masked_format_ = call.x.suggest_memory_format();
    for (std::size_t i = 0; i < input_count; ++i) saved_[i] = SavedVariable(inputs[i], /*is_output=*/false);
    if (is_summed_) saved_[x_input] = SavedVariable(sum, /*is_output=*/true);
    saved_[saved_statistics] = SavedVariable(statistics, false);
    saved_[saved_mask] = SavedVariable(mask, false);
  }

  std::string name() const override { return "FusedNormBackward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (SavedVariable& tensor : saved_) tensor.reset_data();
  }

  // Compiled autograd takes what tells one graph from another, and then records a call of `norm_gradients`.

  void compiled_args(compiled::CompiledNodeArgs& key) const override {
    for (std::size_t i = 0; i < saved_count; ++i) key.collect(saved_[i], /*is_output=*/is_summed_ && i == x_input);
    for (const c10::IValue& setting : settings_) key.collect(setting, /*nested=*/true);
    key.collect(masked_format_);
    key.collect(join_);
    key.collect(shares_bias_);
  }

  variable_list apply_with_saved(const variable_list& outputs, compiled::SwapSavedVariables& swap) override {
    for (SavedVariable& tensor : saved_) swap.before(tensor);
    const Stack saved = unpack();
    std::vector<at::TypePtr> types;
    for (const c10::IValue& value : saved) types.push_back(value.isTensor() ? at::TensorType::get() : value.type());
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function =
        compiler->bind_function(swap.get_py_compiler(), name(), norm_gradients, types, /*is_custom_function=*/true);
    variable_list gradients = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", function, outputs, saved,
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges())));
    for (SavedVariable& tensor : saved_) swap.after(tensor);
    return gradients;
  }

protected:
  variable_list apply(variable_list&& outputs) override {
    const std::scoped_lock lock(mutex_);
    return norm_gradients(outputs, unpack());
  }

private:
  enum : std::size_t { saved_statistics = input_count, saved_mask, saved_count };

  /// The arguments of fused_norm_backward up to `wanted`, with None for dy. Then `masked_format_`, whether dy is wanted
  /// as the residual's gradient, whether dx is as the skip's, and whether its sum is as the bias's.
  Stack unpack() {
    Stack stack;
    stack.reserve(norm_call::arguments + backward_inputs::arguments + 1);
    stack = settings_;
    c10::List<bool> wanted;
    wanted.reserve(input_count);
    for (std::size_t i = 0; i < input_count; ++i) {
      const bool is_sum = is_summed_ && i == x_input;
      stack[norm_call::position_of(i)] = norm_call::value_of(is_sum ? saved_[i].unpack(getptr()) : saved_[i].unpack());
      wanted.push_back(is_sum || (task_should_compute_output(i) && (i != residual_input || !residual_takes_dy_)));
    }
    c10::IValue& x2 = stack[norm_call::position_of(x2_input)];
    if (join_ != 0) {
      const Tensor sum = stack[x_input].toTensor();
      stack[x_input] = sum.slice(1, 0, join_);
      x2 = sum.slice(1, join_);
    }
    const bool sums_dx = shares_bias_ && wanted.get(input_bias_input);
    if (sums_dx) wanted.set(input_bias_input, false);
    // dx comes in both parts or in neither, and a folded dy waits in it.
    if (folds_border_ || sums_dx || wanted.get(x2_input)) wanted.set(x_input, true);
    wanted.set(x2_input, !x2.isNone() && wanted.get(x_input));
    torch::jit::push(stack, c10::IValue(), saved_[saved_statistics].unpack(),
                     norm_call::value_of(saved_[saved_mask].unpack()), std::move(wanted), masked_format_,
                     residual_takes_dy_ && task_should_compute_output(residual_input),
                     task_should_compute_output(skip_edge), sums_dx);
    return stack;
  }

  std::array<SavedVariable, saved_count> saved_;
  Stack settings_;                                // The arguments, without their tensors.
  std::optional<at::MemoryFormat> masked_format_; // That of x, if there is a mask.
  bool residual_takes_dy_ = false;
  bool folds_border_ = false;
  bool shares_bias_ = false;
  bool is_summed_ = false; // Then the sum is saved in place of x,
  int64_t join_ = 0;       // and has x2 from this channel on.
};

/// Newer versions of PyTorch count the references inside a node. Older ones have a deleter that frees a long chain of
/// nodes without recursion.
template <class Node, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(arguments...);
  } else {
    return std::shared_ptr<Node>(new Node(arguments...), [](Node* node) { deleteNode(node); });
  }
}

void differentiable_norm(const c10::OperatorHandle& op, Stack* stack) {
  const c10::IValue* const arguments = &*(stack->end() - norm_call::arguments - 1);
  const norm_call call = norm_call::read(arguments);
  const per_input inputs = call.inputs();
  const auto has_tangent = [](const Tensor& input) { return input.defined() && input._fw_grad(0).defined(); };
  TORCH_CHECK_NOT_IMPLEMENTED(std::none_of(inputs.begin(), inputs.end(), has_tangent) && !has_tangent(call.skip),
                              "this operator has no forward-mode derivative; normshift_torch.functional has");
  if (!torch::autograd::compute_requires_grad(c10::ArrayRef<Tensor>(inputs), call.skip, call.cache,
                                              call.device_scale)) {
    call_below_autograd(op, *stack);
    return;
  }

  const bool is_scaled = call.out_scale != 1 || call.device_scale.defined();
  TORCH_CHECK_NOT_IMPLEMENTED(!call.has_caches() && call.upsample.empty() && !is_scaled &&
                                  !(call.x2.defined() && call.skip.defined()),
                              "this operator has no derivative with caches, upsample, out_scale, or both x2 and skip; "
                              "normshift_torch.functional has");
  const auto node = make_node<norm_backward>(inputs, call.skip, arguments);
  stack->back() = true; // `saves`
  call_below_autograd(op, *stack);
  const auto results = stack->end() - 6;
  const Tensor sum = norm_call::tensor_of(results[3]);
  torch::autograd::set_history(results[0].toTensor(), node);
  if (sum.defined()) {
    torch::autograd::set_history(sum, node);
  } else {
    node->add_input_metadata(torch::autograd::Node::undefined_input());
  }
  node->save(call, results[1].toTensor(), norm_call::tensor_of(results[2]), sum);
}

/// A view of y whose gradient goes to the norm by an edge of its own, where autograd would add it to that of y first.
Tensor fork_output(const Tensor& y) {
  const auto& node = y.grad_fn();
  const bool can_fork = at::GradMode::is_enabled() && dynamic_cast<norm_backward*>(node.get()) != nullptr &&
                        y.output_nr() == y_output && node->num_inputs() == forked_output && !y._fw_grad(0).defined();
  if (!can_fork) return y.alias();
  const at::AutoDispatchBelowAutograd below;
  Tensor view = y.alias();
  // As with the views that `split` gives, autograd then refuses a change in place, which it could not follow.
  torch::autograd::impl::get_view_autograd_meta(view)->set_creation_meta(
      torch::autograd::CreationMeta::MULTI_OUTPUT_NODE);
  torch::autograd::set_history(view, node);
  return view;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(normshift, library) { library.def("fork(Tensor(a) y) -> Tensor(a)", fork_output); }

TORCH_LIBRARY_IMPL(normshift, Autograd, library) {
  library.impl("fused_norm", torch::CppFunction::makeFromBoxedFunction<differentiable_norm>());
  library.impl("fused_norm_update", torch::CppFunction::makeFromBoxedFunction<differentiable_norm>());
  library.impl("fused_norm_backward", torch::autograd::autogradNotImplementedFallback());
}

} // namespace normshift_torch
