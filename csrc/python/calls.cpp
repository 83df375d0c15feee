// The Python module `calls`, which calls an operator about as quickly as torch calls its own.
//
// Torch's route to a custom operator tries each overload until one throws no exception, and its
// conversion of arguments serves every type of TorchScript. Together they take longer than a small
// call's arithmetic. A Caller knows only ordinary arguments, and hands any other call to that
// route.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Size.h>
#include <torch/csrc/autograd/python_variable.h>

#include <span>

namespace myops {
namespace {

using c10::IValue;
using c10::TypeKind;

// A mode or a tracer may treat the call or its arguments in a way of its own.
bool is_intercepted() {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kKeys(
      {DispatchKey::Python, DispatchKey::PreDispatch, DispatchKey::Tracer});
  return at::impl::torch_function_mode_enabled() ||
         !(c10::impl::tls_local_dispatch_key_set().included_ & kKeys).empty();
}

// Each of these converts a Python object, or gives nothing if that is not of its ordinary kind.

std::optional<at::Tensor> as_tensor(PyObject* object) {
  // This is true of a Tensor and a Parameter, and of no other subclass.
  return THPVariable_CheckExact(object) ? std::optional(THPVariable_Unpack(object)) : std::nullopt;
}

std::optional<int64_t> as_integer(PyObject* object) {
  if (!PyLong_CheckExact(object)) {
    return std::nullopt;
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow ? std::nullopt : std::optional(value);
}

std::optional<double> as_float(PyObject* object) {
  if (PyFloat_Check(object)) {
    return PyFloat_AS_DOUBLE(object);
  }
  return as_integer(object);
}

std::optional<bool> as_bool(PyObject* object) {
  return PyBool_Check(object) ? std::optional(object == Py_True) : std::nullopt;
}

std::optional<at::Scalar> as_number(PyObject* object) {
  if (PyFloat_Check(object)) {
    return PyFloat_AS_DOUBLE(object);
  }
  if (PyComplex_CheckExact(object)) {
    return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  if (const auto flag = as_bool(object)) {
    return *flag;
  }
  return as_integer(object);
}

std::optional<at::ScalarType> as_dtype(PyObject* object) {
  if (!THPDtype_Check(object)) {
    return std::nullopt;
  }
  return reinterpret_cast<THPDtype*>(object)->scalar_type;
}

template <class T>
std::optional<c10::List<T>> as_list(PyObject* object, std::optional<T> (*as_item)(PyObject*)) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object) && !THPSize_Check(object)) {
    return std::nullopt;
  }
  const std::span items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
  c10::List<T> list;
  list.reserve(items.size());
  for (PyObject* item : items) {
    std::optional<T> value = as_item(item);
    if (!value) {
      return std::nullopt;
    }
    list.push_back(std::move(*value));
  }
  return list;
}

// Pushes the object as a value of the schema's type. Returns false if it is no ordinary one.
bool push(const c10::Type& type, PyObject* object, c10::Stack& stack) {
  const auto push_value = [&](auto value) {
    if (value) {
      stack.emplace_back(std::move(*value));
    }
    return value.has_value();
  };
  switch (type.kind()) {
    case TypeKind::TensorType:
      return push_value(as_tensor(object));
    case TypeKind::NumberType:
      return push_value(as_number(object));
    case TypeKind::FloatType:
      return push_value(as_float(object));
    case TypeKind::IntType:
      return push_value(as_integer(object));
    case TypeKind::BoolType:
      return push_value(as_bool(object));
    case TypeKind::ScalarTypeType:
      return push_value(as_dtype(object));
    case TypeKind::OptionalType:
      if (object == Py_None) {
        stack.emplace_back();
        return true;
      }
      return push(*type.castRaw<c10::OptionalType>()->getElementType(), object, stack);
    case TypeKind::ListType: {
      const TypeKind item = type.castRaw<c10::ListType>()->getElementType()->kind();
      if (item == TypeKind::TensorType) {
        return push_value(as_list(object, as_tensor));
      }
      return item == TypeKind::SymIntType && push_value(as_list(object, as_integer));
    }
    default:
      return false;
  }
}

// The arguments of a call, as Python's vectorcall protocol passes them.
struct Arguments {
  PyObject* const* values;  // those given by position, and then those given by keyword
  size_t positional;
  PyObject* keywords;  // a tuple of names, or null

  size_t keyword_count() const { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }

  // The argument that is given for the schema's parameter `index`, or null.
  PyObject* find(size_t index, const c10::Argument& parameter) const {
    if (index < positional) {
      return parameter.kwarg_only() ? nullptr : values[index];
    }
    for (size_t i = 0; i < keyword_count(); ++i) {
      PyObject* name = PyTuple_GET_ITEM(keywords, i);
      if (PyUnicode_CompareWithASCIIString(name, parameter.name().c_str()) == 0) {
        return values[positional + i];
      }
    }
    return nullptr;
  }
};

// Fills the stack with the arguments and the defaults. Returns false unless they fit the schema.
bool bind(const c10::FunctionSchema& schema, const Arguments& arguments, c10::Stack& stack) {
  stack.clear();
  stack.reserve(schema.arguments().size());
  size_t used = 0;
  for (const c10::Argument& parameter : schema.arguments()) {
    if (PyObject* object = arguments.find(stack.size(), parameter)) {
      if (!push(*parameter.real_type(), object, stack)) {
        return false;
      }
      ++used;
    } else if (parameter.default_value()) {
      stack.push_back(*parameter.default_value());
    } else {
      return false;
    }
  }
  return used == arguments.positional + arguments.keyword_count();
}

// Our operators return a tensor, a list of sizes or nothing.
PyObject* result_of(c10::Stack& stack) {
  if (stack.empty()) {
    Py_RETURN_NONE;
  }
  if (stack[0].isTensor()) {
    return THPVariable_Wrap(std::move(stack[0]).toTensor());
  }
  return py::cast(stack[0].toIntVector()).release().ptr();
}

struct Caller {
  std::vector<c10::OperatorHandle> overloads;
  py::object fallback;
};

PyObject* call(PyObject* capsule, PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  HANDLE_TH_ERRORS
  const auto& caller = *static_cast<const Caller*>(PyCapsule_GetPointer(capsule, nullptr));
  if (!is_intercepted()) {
    const Arguments arguments = {values, size_t(count), keywords};
    c10::Stack stack;
    for (const c10::OperatorHandle& overload : caller.overloads) {
      if (bind(overload.schema(), arguments, stack)) {
        {
          const py::gil_scoped_release release;
          overload.callBoxed(stack);
        }
        return result_of(stack);
      }
    }
  }
  return PyObject_Vectorcall(caller.fallback.ptr(), values, count, keywords);
  END_HANDLE_TH_ERRORS
}

// Python's table of methods holds every signature as a PyCFunction.
PyMethodDef kCall = {"__call__", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                     METH_FASTCALL | METH_KEYWORDS,
                     "__call__($module, /, *args, **kwargs)\n--\n\n"};

// Makes a function that calls the first of the overloads that fits its arguments, or else the
// fallback.
py::object make_caller(const std::string& name, const std::vector<std::string>& overloads,
                       py::object fallback) {
  auto caller = std::make_unique<Caller>();
  caller->fallback = std::move(fallback);
  for (const std::string& overload : overloads) {
    caller->overloads.push_back(
        c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str()));
  }
  const py::capsule owner(caller.release(), [](void* held) { delete static_cast<Caller*>(held); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&kCall, owner.ptr()));
}

}  // namespace
}  // namespace myops

PYBIND11_MODULE(calls, module) {
  module.def("make_caller", myops::make_caller);
}
