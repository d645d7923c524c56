// The norm operators: their schemas, and their kernels for CUDA and meta tensors.
#include "norm_launcher.hpp"

#include <torch/library.h>

namespace normshift_torch {
namespace {

using torch::jit::Stack;

/// Takes an operator's arguments off the stack, and puts its results there.
class frame {
public:
  frame(const c10::OperatorHandle& op, Stack* stack)
      : stack_(*stack), first_(stack->size() - op.schema().arguments().size()),
        call_(norm_call::read(&stack_[first_])) {}

  const norm_call& call() const { return call_; }
  /// Those after the call.
  const c10::IValue* further(std::size_t index = 0) const { return &stack_[first_ + norm_call::arguments + index]; }

  void give(std::initializer_list<Tensor> results) {
    stack_.resize(first_);
    stack_.insert(stack_.end(), results.begin(), results.end());
  }
  void give(const per_input& gradients) {
    stack_.resize(first_);
    stack_.insert(stack_.end(), gradients.begin(), gradients.end());
  }

private:
  Stack& stack_;
  std::size_t first_;
  norm_call call_;
};

template <bool WritesRunning>
void forward(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const norm_call& call = in.call();
  TORCH_CHECK_VALUE(WritesRunning || !call.writes_inputs(),
                    "only fused_norm_update updates running statistics and amax");
  const forward_outputs outputs(call, in.further()->toBool());
  launch(call, [&](const auto& launcher) { launcher.forward(outputs); });
  in.give({outputs.y, outputs.statistics, outputs.mask, outputs.sum, outputs.next_cache, outputs.plane_mean});
}

void backward(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const auto inputs = backward_inputs::read(in.further());
  const per_input gradients = allocate_gradients(in.call(), inputs.wanted);
  launch(in.call(), [&](const auto& launcher) { launcher.backward(inputs, gradients); });
  in.give(gradients);
}

void moments(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const Tensor local = new_statistics(in.call(), 3);
  launch(in.call(), [&](const auto& launcher) { launcher.moments(local); });
  in.give({local});
}

void merge_and_apply(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const forward_outputs outputs(in.call(), /*saves=*/true);
  const Tensor merged = new_statistics(in.call(), 3);
  launch(in.call(), [&](const auto& launcher) { launcher.merge_and_apply(in.further()->toTensor(), merged, outputs); });
  in.give({outputs.y, outputs.statistics, outputs.mask, outputs.sum, outputs.next_cache, merged});
}

void backward_reduce(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const auto inputs = backward_inputs::read(in.further());
  const per_input gradients = allocate_gradients(in.call(), inputs.wanted);
  const Tensor sums = new_statistics(in.call(), 2);
  launch(in.call(), [&](const auto& launcher) { launcher.backward_reduce(inputs, sums, gradients); });
  in.give(gradients);
  stack->emplace_back(sums);
}

void backward_apply(const c10::OperatorHandle& op, Stack* stack) {
  frame in(op, stack);
  const auto inputs = backward_inputs::read(in.further());
  const c10::IValue* const whole = in.further(backward_inputs::arguments);
  const per_input gradients = allocate_gradients(in.call(), inputs.wanted);
  launch(in.call(), [&](const auto& launcher) {
    launcher.backward_apply(inputs, whole[0].toTensor(), whole[1].toTensor(), gradients);
  });
  in.give(gradients);
}

template <void (*Kernel)(const c10::OperatorHandle&, Stack*)>
void define(torch::Library& library, const std::string& name, const std::string& signature) {
  library.def((name + '(' + signature).c_str(), {at::Tag::pt2_compliant_tag});
  const auto implement = [&](c10::DispatchKey key) {
    library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<Kernel>()));
  };
  implement(c10::DispatchKey::CUDA);
  implement(c10::DispatchKey::Meta);
}

} // namespace

TORCH_LIBRARY_FRAGMENT(normshift, library) {
  const std::string call = norm_call::schema(false);
  const std::string updating_call = norm_call::schema(true);
  const std::string backward_call = call + backward_inputs::schema;
  const std::string gives_y = ", bool saves=False) -> (Tensor y, Tensor statistics, Tensor mask, Tensor sum, Tensor "
                              "next_cache, Tensor plane_mean)";

  // A compiler has to be told which calls write their inputs, so those have an operator of their own.
  define<forward<false>>(library, "fused_norm", norm_call::schema(false, true) + gives_y);
  define<forward<true>>(library, "fused_norm_update", norm_call::schema(true, true) + gives_y);
  const std::string gives_gradients =
      ") -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor";
  define<backward>(library, "fused_norm_backward", backward_call + gives_gradients + ")");
  // The same from torch's own operators, so that it can be differentiated or batched. Python implements it.
  library.def(("unfused_norm_backward(" + backward_call + ") -> Tensor?[]").c_str());

  // The phases of a norm over several processes. They have no autograd of their own, and each of backward's must be
  // asked only for the gradients that it has. Python puts them together, as an operator that gives what fused_norm
  // does.
  library.def(
      ("synchronised_norm(" + updating_call + ") -> (Tensor, Tensor?, Tensor?, Tensor?, Tensor?, Tensor?)").c_str());
  define<moments>(library, "sync_moments", call + ") -> Tensor");
  define<merge_and_apply>(library, "sync_apply",
                          updating_call + ", Tensor moments) -> (Tensor y, Tensor statistics, Tensor mask, Tensor sum, "
                                          "Tensor next_cache, Tensor merged)");
  define<backward_reduce>(library, "sync_backward_reduce", backward_call + gives_gradients + ", Tensor sums)");
  define<backward_apply>(library, "sync_backward_apply",
                         backward_call + ", Tensor sums, Tensor merged" + gives_gradients + ")");
}

} // namespace normshift_torch
