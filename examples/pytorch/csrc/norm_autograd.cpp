// The autograd of fused_norm and fused_norm_update. It is a node like those that PyTorch generates for its own
// operators, since a torch::autograd::Function would cost the host more than the norm that this replaces.
#include "norm_call.hpp"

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

constexpr std::size_t tensor_arguments = input_count + 2; // With the running statistics.

void call_below_autograd(const c10::OperatorHandle& op, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  op.callBoxed(stack);
}

/// Whether the gradient itself will be differentiated, or comes from vmap.
bool needs_torch_operators(const Tensor& dy) {
  constexpr c10::DispatchKeySet transformed(
      {c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  return at::GradMode::is_enabled() || dy.key_set().has_any(transformed) || dy._fw_grad(0).defined();
}

/// `saved` is what `norm_backward::unpack` gives.
variable_list norm_gradients(const variable_list& outputs, Stack saved) {
  static const c10::OperatorHandle fused = find_operator("normshift::fused_norm_backward");
  static const c10::OperatorHandle unfused = find_operator("normshift::unfused_norm_backward");
  const Tensor& dy = outputs[0];
  variable_list gradients(input_count);
  if (!dy.defined()) return gradients;

  const bool passes_dy = torch::jit::pop(saved).toBool();
  // A hook that offloads saved tensors may bring x back in another layout than the mask was made for.
  if (const c10::IValue format = torch::jit::pop(saved); !format.isNone())
    saved[x_input] = saved[x_input].toTensor().contiguous(format.toMemoryFormat());
  saved[norm_call::arguments] = dy;
  if (needs_torch_operators(dy)) {
    unfused.callBoxed(saved);
    saved = saved.back().toList().vec();
  } else {
    call_below_autograd(fused, saved);
  }
  std::transform(saved.begin(), saved.end(), gradients.begin(), norm_call::tensor_of);
  if (passes_dy) gradients[residual_input] = dy;
  return gradients;
}

class norm_backward : public torch::autograd::TraceableFunction {
public:
  /// Takes the operator's arguments.
  norm_backward(const per_input& inputs, const c10::IValue* arguments)
      : TraceableFunction(torch::autograd::collect_next_edges(c10::ArrayRef<Tensor>(inputs))),
        settings_(arguments + tensor_arguments, arguments + norm_call::arguments) {}

  void save(const norm_call& call, const Tensor& statistics, const Tensor& mask) {
    per_input inputs = call.inputs();
    // Backward needs the residual only to recompute the activation's input.
    residual_takes_dy_ = call.residual_after_activation || call.has_activation("identity");
    if (residual_takes_dy_ || mask.defined()) inputs[residual_input] = Tensor();
    if (mask.defined()) masked_format_ = call.x.suggest_memory_format();
    for (std::size_t i = 0; i < input_count; ++i) saved_[i] = SavedVariable(inputs[i], /*is_output=*/false);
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
    for (const SavedVariable& tensor : saved_) key.collect(tensor, /*is_output=*/false);
    for (const c10::IValue& setting : settings_) key.collect(setting, /*nested=*/true);
    key.collect(masked_format_);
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

  /// The arguments of fused_norm_backward with None for dy, then `masked_format_`, and whether dy is wanted as the
  /// residual's gradient.
  Stack unpack() const {
    Stack stack;
    stack.reserve(norm_call::arguments + backward_inputs::arguments + 2);
    c10::List<bool> wanted;
    wanted.reserve(input_count);
    for (std::size_t i = 0; i < input_count; ++i) {
      stack.push_back(norm_call::value_of(saved_[i].unpack()));
      wanted.push_back(task_should_compute_output(i) && (i != residual_input || !residual_takes_dy_));
    }
    stack.resize(tensor_arguments);
    stack.insert(stack.end(), settings_.begin(), settings_.end());
    torch::jit::push(stack, c10::IValue(), saved_[saved_statistics].unpack(),
                     norm_call::value_of(saved_[saved_mask].unpack()), std::move(wanted), masked_format_,
                     residual_takes_dy_ && task_should_compute_output(residual_input));
    return stack;
  }

  std::array<SavedVariable, saved_count> saved_;
  Stack settings_;
  std::optional<at::MemoryFormat> masked_format_; // That of x, if there is a mask.
  bool residual_takes_dy_ = false;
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
  for (const Tensor& input : inputs) {
    TORCH_CHECK_NOT_IMPLEMENTED(!input.defined() || !input._fw_grad(0).defined(),
                                "this operator has no forward-mode derivative; normshift_torch.functional has");
  }
  if (!torch::autograd::compute_requires_grad(c10::ArrayRef<Tensor>(inputs))) {
    call_below_autograd(op, *stack);
    return;
  }

  const auto node = make_node<norm_backward>(inputs, arguments);
  stack->back() = true; // `saves`
  call_below_autograd(op, *stack);
  const auto results = stack->end() - 3;
  torch::autograd::set_history(results[0].toTensor(), node);
  node->save(call, results[1].toTensor(), norm_call::tensor_of(results[2]));
}

} // namespace

TORCH_LIBRARY_IMPL(normshift, Autograd, library) {
  library.impl("fused_norm", torch::CppFunction::makeFromBoxedFunction<differentiable_norm>());
  library.impl("fused_norm_update", torch::CppFunction::makeFromBoxedFunction<differentiable_norm>());
  library.impl("fused_norm_backward", torch::autograd::autogradNotImplementedFallback());
}

} // namespace normshift_torch
