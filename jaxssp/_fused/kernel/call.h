// XLA's call of the kernel: its arrays by their pytree paths, and its errors.
//
// A handler asks for its arrays in an order that never varies. It lists the paths once, when it is
// loaded, and each call then brings their places in that order. So a call compares no text.
//
// This uses XLA's C interface. Its C++ one would double the time to compile, and tie the library
// to a C++ runtime that may be newer than the one that Python has loaded.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "xla/ffi/api/c_api.h"

#define NOT_INLINED __attribute__((noinline))

namespace jaxssp {

// Its letters end with a 0, and what does not fit is left out.
template <int kSize>
struct Text {
  int length = 0;
  char letters[kSize];

  NOT_INLINED void append(const char* more) {
    while (*more && length < kSize - 1) letters[length++] = *more++;
    letters[length] = 0;
  }
};

// The arguments of a call. Those that the kernel changes share their memory with its results.
struct Leaves {
  void* const* buffers;   // Null while the paths are being listed.
  const int32_t* places;  // Of the paths yet to be asked for: −1 for one that the call lacks.
  Text<4096> text;        // The list of paths, or else those that were missing or of another type.
};

// The arrays under one path.
struct Branch {
  Leaves& leaves;
  const Branch* parent = nullptr;
  const char* last_part = nullptr;

  Branch operator[](const char* name) const& { return {leaves, this, name}; }

  NOT_INLINED void write_path(const char* name, const char* end) const {
    if (parent) parent->write_path(last_part, ".");
    leaves.text.append(name);
    leaves.text.append(end);
  }

  NOT_INLINED const XLA_FFI_Buffer* buffer(const char* name) const {
    if (!leaves.buffers) write_path(name, " ");
    const int place = leaves.buffers ? *leaves.places++ : -1;
    return place < 0 ? nullptr : static_cast<const XLA_FFI_Buffer*>(leaves.buffers[place]);
  }

  int length(const char* name, int axis) const {
    const XLA_FFI_Buffer* found = buffer(name);
    return found ? found->dims[axis < 0 ? found->rank + axis : axis] : 0;
  }

  // Whether a setting of the agent is that word, as in `has_option("replan=doubling")`.
  bool has_option(const char* setting) const { return buffer(setting); }

  NOT_INLINED void* data(const char* name, XLA_FFI_DataType type, bool is_needed) const {
    const XLA_FFI_Buffer* found = buffer(name);
    if (found && found->dtype == type) return found->data;
    if (leaves.buffers && (found || is_needed)) write_path(name, " ");
    return nullptr;
  }

  // An array of another type fails the call, and so does a missing one that is needed.
  template <class T>
  void find(const char* name, T*& pointer, bool is_needed = true) const {
    using Entry = std::remove_const_t<T>;
    constexpr XLA_FFI_DataType type = std::is_same_v<Entry, bool>       ? XLA_FFI_DataType_PRED
                                      : std::is_same_v<Entry, char>     ? XLA_FFI_DataType_U8
                                      : std::is_same_v<Entry, int32_t>  ? XLA_FFI_DataType_S32
                                      : std::is_same_v<Entry, uint32_t> ? XLA_FFI_DataType_U32
                                      : std::is_same_v<Entry, float>    ? XLA_FFI_DataType_F32
                                                                        : XLA_FFI_DataType_F64;
    pointer = static_cast<T*>(data(name, type, is_needed));
  }

  template <class T>
  void find_if_present(const char* name, T*& pointer) const {
    find(name, pointer, false);
  }

  // The two arrays of a `_numerics.Sum`.
  template <class Sum>
  void find_sum(const char* name, Sum& sum) const {
    const Branch own = (*this)[name];
    own.find("value", sum.value);
    own.find("remainder", sum.remainder);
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
  own.traits = XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;  // It may join a CUDA graph.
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

// A `Call` holds pointers to the arrays, which its `find` sets. Its `run` does the work.
template <class Call>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  if (tell_version(frame)) return nullptr;
  Leaves leaves;
  leaves.buffers = frame->args.args;
  leaves.places = static_cast<int32_t*>(static_cast<XLA_FFI_Array*>(frame->attrs.attrs[0])->data);
  Call call = {};
  call.find({leaves});
  if (!leaves.text.length) return call.run(*frame);
  leaves.text.append("must be given to the kernel, with the right type");
  return failure(*frame, leaves.text.letters);
}

template <class Call>
const char* paths_of() {
  static Leaves leaves = {};
  if (!leaves.text.length) Call{}.find({leaves});
  return leaves.text.letters;
}

}  // namespace jaxssp

#define EXPORT extern "C" __attribute__((visibility("default")))

#define EXPORT_HANDLER(name, Call)                                                             \
  EXPORT XLA_FFI_Error* name(XLA_FFI_CallFrame* frame) { return jaxssp::handle<Call>(frame); } \
  EXPORT const char* name##_paths() { return jaxssp::paths_of<Call>(); }

#define QUOTED(text) #text
#define HEADER_OF(name) QUOTED(name.h)
