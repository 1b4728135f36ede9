#include "narrowcast/engine/tensor_bytes.h"

#include <algorithm>

#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

uint8_t* Past(uint8_t* start, int64_t offset) {
  return start == nullptr ? nullptr : start + offset;
}

}  // namespace

TensorBytes::TensorBytes(const SharedMemory& memory, int64_t offset, int64_t size)
    : size_(size), host_(Past(memory.view().host, offset)), shared_(&memory), offset_(offset) {}

uint8_t* TensorBytes::gpu() const {
  return shared() ? Past(shared_->view().gpu, offset_) : nullptr;
}

const uint8_t* TensorBytes::OnGpu(std::string_view chunk) const {
  if (received_in_ == nullptr) return nullptr;
  const SharedMemory::View& view = received_in_->view();
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(chunk.data()) - reinterpret_cast<uintptr_t>(view.host);
  const bool inside = std::cmp_less(offset, view.size) && chunk.size() <= view.size - offset;
  return inside ? Past(view.gpu, static_cast<int64_t>(offset)) : nullptr;
}

TensorBytes TensorBytes::Subrange(int64_t offset, int64_t size) const {
  if (size == size_) return *this;
  if (shared()) return {*shared_, offset_ + offset, size};
  if (host_ != nullptr) return {host_ + offset, size};
  return TensorBytes(chunks_.Subcord(offset, size), received_in_);
}

absl::Status TensorBytes::CopyTo(uint8_t* to) const {
  if (shared()) return shared_->Read(offset_, size_, to);
  if (host_ != nullptr) std::copy_n(host_, size_, to);
  for (const std::string_view chunk : chunks_.Chunks()) {
    to = std::copy_n(reinterpret_cast<const uint8_t*>(chunk.data()), chunk.size(), to);
  }
  return absl::OkStatus();
}

absl::Status TensorBytes::CopyFrom(const uint8_t* from) const {
  if (shared()) return shared_->Write(offset_, size_, from);
  std::copy_n(from, size_, host_);
  return absl::OkStatus();
}

absl::Status TensorBytes::CopyRowsTo(const Rows& rows, uint8_t* to) const {
  absl::Cord::ChunkIterator chunk = chunks_.chunk_begin();
  int64_t chunk_start = 0;
  for (int64_t row = 0; row < rows.count; ++row, to += rows.width) {
    const int64_t start = rows.offset + row * rows.stride;
    if (host_ != nullptr) {
      std::copy_n(host_ + start, rows.width, to);
    } else if (shared()) {
      ABSL_RETURN_IF_ERROR(shared_->Read(offset_ + start, rows.width, to));
    } else {
      for (int64_t done = 0; done < rows.width;) {
        while (chunk_start + std::ssize(*chunk) <= start + done) {
          chunk_start += std::ssize(*chunk);
          ++chunk;
        }
        done += static_cast<int64_t>(chunk->copy(reinterpret_cast<char*>(to + done),
                                                 rows.width - done, start + done - chunk_start));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status TensorBytes::CopyRowsFrom(const Rows& rows, const uint8_t* from) const {
  for (int64_t row = 0; row < rows.count; ++row, from += rows.width) {
    const int64_t start = rows.offset + row * rows.stride;
    if (host_ != nullptr) {
      std::copy_n(from, rows.width, host_ + start);
    } else {
      ABSL_RETURN_IF_ERROR(shared_->Write(offset_ + start, rows.width, from));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const uint8_t*> TensorBytes::Flat(std::vector<uint8_t>& scratch) const {
  if (host_ != nullptr) return host_;
  if (const auto flat = chunks_.TryFlat(); flat.has_value() && !shared()) {
    return reinterpret_cast<const uint8_t*>(flat->data());
  }
  if (std::ssize(scratch) < size_) scratch.resize(size_);
  ABSL_RETURN_IF_ERROR(CopyTo(scratch.data()));
  return scratch.data();
}

}  // namespace narrowcast::engine
