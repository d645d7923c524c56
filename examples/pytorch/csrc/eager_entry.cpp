// The Python module: a short way into the norm operators for the usual eager call. torch.ops parses arguments by their
// schema, and Python's own checks come on top, which together takes longer than launching the kernel.
#include "norm_call.hpp"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

namespace normshift_torch {
namespace {

/// Whether a tracer, a mode or a torch.func transform has to see the call.
bool is_watched() {
  constexpr c10::DispatchKeySet watchers({c10::DispatchKey::Tracer, c10::DispatchKey::Python,
                                          c10::DispatchKey::PreDispatch,
                                          c10::DispatchKey::FuncTorchDynamicLayerFrontMode});
  return c10::impl::tls_local_dispatch_key_set().included_.has_any(watchers) || at::impl::torch_function_mode_enabled();
}

/// False for anything but None, a plain CUDA tensor, or a bool, int, float or str.
bool push(torch::jit::Stack& stack, PyObject* object, const c10::Argument& formal) {
  if (object == Py_None) {
    stack.emplace_back();
    return formal.type()->kind() == c10::TypeKind::OptionalType;
  }
  switch (formal.type()->kind()) {
  case c10::TypeKind::BoolType: stack.emplace_back(object == Py_True); return PyBool_Check(object);
  case c10::TypeKind::IntType:
    return PyLong_CheckExact(object) && (stack.emplace_back(py::cast<int64_t>(object)), true);
  case c10::TypeKind::FloatType:
    return PyFloat_CheckExact(object) && (stack.emplace_back(py::cast<double>(object)), true);
  case c10::TypeKind::StringType:
    return PyUnicode_CheckExact(object) && (stack.emplace_back(py::cast<std::string>(object)), true);
  default: break;
  }
  if (!THPVariable_CheckExact(object)) return false;
  const Tensor& tensor = THPVariable_Unpack(object);
  stack.emplace_back(tensor);
  return tensor.is_cuda() && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._fw_grad(0).defined();
}

bool fuses_whole(const norm_call& call) {
  const Tensor &x = call.x, &residual = call.residual;
  const bool alike =
      !residual.defined() || (residual.scalar_type() == x.scalar_type() && residual.sizes() == x.sizes());
  const bool is_plain =
      !call.is_summed() && !call.x2.defined() && !call.has_maps() && !call.has_caches() && !call.return_mean;
  return alike && is_plain && x.dim() >= 2 && x.dim() <= ns::max_rank && call.eps > 0 && has_kernels(x.scalar_type());
}

/// Takes a `NormCall`, and adds 1 to `batches` if that is given. Returns y, or None if it has done nothing and leaves
/// the call to functional.py.
std::optional<Tensor> run_eagerly(const py::tuple& arguments, const py::handle& batches) {
  static const c10::OperatorHandle reading = find_operator("normshift::fused_norm");
  static const c10::OperatorHandle updating = find_operator("normshift::fused_norm_update");
  if (is_watched() || arguments.size() != norm_call::arguments) return std::nullopt;
  const std::vector<c10::Argument>& formals = reading.schema().arguments();
  torch::jit::Stack stack;
  stack.reserve(formals.size());
  for (std::size_t i = 0; i < norm_call::arguments; ++i) {
    if (!push(stack, PyTuple_GET_ITEM(arguments.ptr(), i), formals[i])) return std::nullopt;
  }
  stack.emplace_back(false);
  const norm_call call = norm_call::read(stack.data());
  if (!fuses_whole(call)) return std::nullopt;
  Tensor count;
  if (!batches.is_none()) {
    if (!THPVariable_CheckExact(batches.ptr())) return std::nullopt;
    count = THPVariable_Unpack(batches.ptr());
    if (count.device() != call.x.device() || count.scalar_type() != at::kLong || count.numel() != 1)
      return std::nullopt;
  }

  const py::gil_scoped_release unlocked;
  (call.writes_inputs() ? updating : reading).callBoxed(stack);
  if (count.defined()) {
    const c10::cuda::CUDAGuard guard(count.device());
    check(add_one(pointer<int64_t>(count), c10::cuda::getCurrentCUDAStream()));
  }
  return std::move(stack.front()).toTensor();
}

void compile_for(const py::function& make_calls) {
  const py::gil_scoped_release unlocked;
  check(compile_side_by_side([&] {
    const py::gil_scoped_acquire locked;
    make_calls();
  }));
}

} // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { // NOLINT: pybind11's own code.
  module.def("run_eagerly", torch::wrap_pybind_function(run_eagerly));
  module.def("compile_side_by_side", torch::wrap_pybind_function(compile_for));
  module.def("set_tuning", [](bool wanted) { return tunes.exchange(wanted); });
  module.def("cache_stamp", cache_stamp);
  module.def("activity", activity);
}

} // namespace normshift_torch
