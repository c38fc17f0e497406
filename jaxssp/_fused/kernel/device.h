// The clock of a device, and launching a kernel on a GPU.
#pragma once

#include <chrono>

#include "call.h"
#include "lanes.h"

namespace jaxssp {

#ifdef __CUDACC__

INLINE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Runs `kernel(call)` on XLA's stream, in blocks of one warp.
template <class Call>
XLA_FFI_Error* launch(const XLA_FFI_CallFrame& frame, void (*kernel)(Call), int64_t threads,
                      const Call& call) {
  XLA_FFI_Stream_Get_Args asked = {};
  asked.struct_size = XLA_FFI_Stream_Get_Args_STRUCT_SIZE;
  asked.ctx = frame.ctx;
  if (XLA_FFI_Error* error = frame.api->XLA_FFI_Stream_Get(&asked)) return error;
  const auto stream = static_cast<cudaStream_t>(asked.stream);
  kernel<<<(threads - 1) / kGroup + 1, kGroup, 0, stream>>>(call);
  const cudaError_t error = cudaGetLastError();
  return error ? failure(frame, cudaGetErrorString(error)) : nullptr;
}

#else

inline uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

#endif

INLINE uint64_t deadline_in(Real seconds) { return nanoseconds() + uint64_t(seconds * Real(1e9)); }

}  // namespace jaxssp
