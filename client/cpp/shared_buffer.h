// Memory that a server on this machine reads and writes in place.
//
//     auto buffer = SharedBuffer::Allocate(*client, 5 * count);
//     Fill((*buffer)->data(), 4 * count);
//     auto request = CastRequest((*buffer)->Tensor(DataType::kFloat32, {count}), DataType::kInt8);
//     *request.mutable_output_region() = (*buffer)->Span(4 * count, count);
//     client->Convert(request);
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "narrowcast/client/cpp/client.h"

namespace narrowcast {

// The client must have one server, on a Unix socket, that was started with --region_dir. If that
// server restarts, the client's next call shares the memory again. Its address and contents stay,
// and so do the requests that name it.
class SharedBuffer {
 public:
  // Host memory, filled with zeros.
  static absl::StatusOr<std::unique_ptr<SharedBuffer>> Allocate(Client& client, int64_t size);

  // A cudaMalloc allocation, by the bytes of its cudaIpcMemHandle_t and of its GPU's cudaUUID_t.
  // It must outlive the buffer. Work that fills an input must have ended before the call to
  // convert it. cuda_buffer.h has a shorter way to call this.
  static absl::StatusOr<std::unique_ptr<SharedBuffer>> OfCudaMemory(Client& client,
                                                                    std::string_view ipc_handle,
                                                                    std::string_view device_uuid);

  // Returns once the server has released the region.
  ~SharedBuffer();
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;

  // Null for CUDA memory.
  uint8_t* data() const { return data_; }
  int64_t size() const { return size_; }

  // For ConvertRequest.output_region. The server checks the range.
  v1::RegionSpan Span(int64_t offset, int64_t length) const;
  // For ConvertRequest.input.
  v1::Tensor Tensor(DataType type, ShapeView shape, int64_t offset = 0) const;

 private:
  SharedBuffer() = default;

  uint8_t* data_ = nullptr;
  int64_t size_ = 0;
  std::string path_;  // Of the file, which the mapping keeps locked. Empty for CUDA memory.
  int creator_ = 0;   // A forked child leaves the file to this process.
  std::shared_ptr<internal::RegionLease> lease_;
};

}  // namespace narrowcast
