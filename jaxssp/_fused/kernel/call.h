// XLA's call of the kernel: its arrays by their pytree paths, and its errors.
//
// This uses XLA's C interface. Its C++ one would double the time to compile, and tie the library
// to a C++ runtime that may be newer than the one that Python has loaded.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <type_traits>

#include "xla/ffi/api/c_api.h"

#define ONCE_A_CALL __attribute__((noinline))

namespace jaxssp {

struct Text {
  char letters[160];
};

ONCE_A_CALL inline Text joined(const char* first, const char* second, const char* third = "") {
  Text text;
  if (std::snprintf(text.letters, sizeof text, "%s%s%s", first, second, third) < 0) text = {};
  return text;
}

// Each attribute is a path, with the place of its array. The arrays that the kernel changes come
// first, and are its results too. The last result is the workspace.
struct Leaves {
  const XLA_FFI_CallFrame& frame;
  Text error;  // Empty, or else of an array that is missing or of another type.

  ONCE_A_CALL const void* attribute(const char* name) const {
    for (int64_t n = 0; n < frame.attrs.size; n++) {
      const XLA_FFI_ByteSpan& own = *frame.attrs.names[n];
      if (own.len == std::strlen(name) && !std::memcmp(own.ptr, name, own.len)) {
        return static_cast<const XLA_FFI_Scalar*>(frame.attrs.attrs[n])->value;
      }
    }
    return nullptr;
  }

  ONCE_A_CALL const XLA_FFI_Buffer* buffer(const Text& path) const {
    const auto* place = static_cast<const int64_t*>(attribute(path.letters));
    if (!place) return nullptr;
    void** buffers = *place + 1 < frame.rets.size ? frame.rets.rets : frame.args.args;
    return static_cast<const XLA_FFI_Buffer*>(buffers[*place]);
  }

  void* workspace() const {
    return static_cast<XLA_FFI_Buffer*>(frame.rets.rets[frame.rets.size - 1])->data;
  }
};

// The arrays under one path.
struct Branch {
  Leaves& leaves;
  Text path;

  ONCE_A_CALL Branch operator[](const char* name) const {
    return {leaves, joined(path.letters, name, ".")};
  }

  ONCE_A_CALL const XLA_FFI_Buffer* buffer(const char* name) const {
    return leaves.buffer(joined(path.letters, name));
  }

  bool has(const char* name) const { return buffer(name); }

  ONCE_A_CALL int length(const char* name, int axis) const {
    const XLA_FFI_Buffer* found = buffer(name);
    return found ? found->dims[axis < 0 ? found->rank + axis : axis] : 0;
  }

  // Whether a setting of the agent is that word, as in `has_option("replan=doubling")`.
  bool has_option(const char* setting) const { return leaves.attribute(setting); }

  ONCE_A_CALL void* data(const char* name, XLA_FFI_DataType type) const {
    const XLA_FFI_Buffer* found = buffer(name);
    if (found && found->dtype == type) return found->data;
    leaves.error = joined("the kernel has no argument of the right type at ", path.letters, name);
    return nullptr;
  }

  // A missing array, or one of another type, fails the call.
  template <class T>
  void find(const char* name, T*& pointer) const {
    using Entry = std::remove_const_t<T>;
    constexpr XLA_FFI_DataType type = std::is_same_v<Entry, bool>       ? XLA_FFI_DataType_PRED
                                      : std::is_same_v<Entry, int32_t>  ? XLA_FFI_DataType_S32
                                      : std::is_same_v<Entry, uint32_t> ? XLA_FFI_DataType_U32
                                      : std::is_same_v<Entry, float>    ? XLA_FFI_DataType_F32
                                                                        : XLA_FFI_DataType_F64;
    pointer = static_cast<T*>(data(name, type));
  }

  // The two arrays of a `_numerics.Sum`.
  template <class Sum>
  void find_sum(const char* name, Sum& sum) const {
    const Branch own = (*this)[name];
    own.find("value", sum.value);
    own.find("remainder", sum.remainder);
  }

  template <class T>
  void find_if_present(const char* name, T*& pointer) const {
    if (has(name)) find(name, pointer);
  }
};

// Before any run, XLA calls a handler to ask its version. This answers, if the call is that one.
inline bool tell_version(XLA_FFI_CallFrame* frame) {
  auto* extension = frame->extension_start;
  if (!extension || extension->type != XLA_FFI_Extension_Metadata) return false;
  XLA_FFI_Metadata& own = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
  own.api_version = {};
  own.api_version.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE;
  own.api_version.major_version = XLA_FFI_API_MAJOR;
  own.api_version.minor_version = XLA_FFI_API_MINOR;
  own.traits = 0;
  own.state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
  return true;
}

inline XLA_FFI_Error* failure(const XLA_FFI_CallFrame& frame, const char* message) {
  XLA_FFI_Error_Create_Args error = {};
  error.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE;
  error.message = message;
  error.errc = XLA_FFI_Error_Code_INTERNAL;
  return frame.api->XLA_FFI_Error_Create(&error);
}

}  // namespace jaxssp
