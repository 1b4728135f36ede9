// Writes a kernel's output a block at a time. Output too large for the caches goes around them,
// which saves reading each line of it from memory first.
#if defined(NARROWCAST_KERNELS_CPU_BLOCK_WRITER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_KERNELS_CPU_BLOCK_WRITER_INL_H_
#undef NARROWCAST_KERNELS_CPU_BLOCK_WRITER_INL_H_
#else
#define NARROWCAST_KERNELS_CPU_BLOCK_WRITER_INL_H_
#endif

#include <array>
#include <cstdint>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "narrowcast/kernels/cpu/tuning.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {

class BlockWriter {
 public:
  // Kept apart from the writer, whose own fields can then stay in registers.
  struct alignas(kCacheLineBytes) Scratch : std::array<uint8_t, kBlockElements * sizeof(float)> {};

  BlockWriter(Scratch& scratch, uint8_t* output, int64_t size)
      : block_(scratch.data()),
        output_(output),
        streams_(size >= kLargeOutputBytes &&
                 reinterpret_cast<uintptr_t>(output) % kCacheLineBytes == 0) {}
  ~BlockWriter() {
    if (streams_) hwy::FlushStream();
  }
  BlockWriter(const BlockWriter&) = delete;
  BlockWriter& operator=(const BlockWriter&) = delete;

  // Where to put the next block.
  HWY_INLINE uint8_t* Begin() { return streams_ ? block_ : output_; }

  template <size_t kBytes>
  HWY_INLINE void End() {
    namespace hn = hwy::HWY_NAMESPACE;
    static_assert(kBytes % kCacheLineBytes == 0 && kBytes <= sizeof(Scratch));
    if (streams_) {
      const hn::CappedTag<uint8_t, kCacheLineBytes> bytes;
      HWY_UNROLL(8)
      for (size_t i = 0; i < kBytes; i += hn::Lanes(bytes)) {
        hn::Stream(hn::Load(bytes, block_ + i), bytes, output_ + i);
      }
    }
    output_ += kBytes;
  }

 private:
  uint8_t* block_;
  uint8_t* output_;
  bool streams_;
};

// The hardware prefetcher stops at each page's end; this one does not.
HWY_INLINE void PrefetchAhead(const uint8_t* input) { hwy::Prefetch(input + kPrefetchBytes); }

}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
