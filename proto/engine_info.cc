#include "narrowcast/proto/engine_info.h"

#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/proto/tensors.h"

namespace narrowcast::wire {

v1::GetServerInfoResponse DescribeEngine(const engine::Devices& devices) {
  v1::GetServerInfoResponse info;
  info.set_version(kVersion);
  for (const std::unique_ptr<engine::Device>& device : devices) {
    v1::Device& entry = *info.add_devices();
    entry.set_name(device->info().name);
    entry.set_description(device->info().description);
    entry.set_streams(static_cast<int32_t>(device->lanes().size()));
    entry.set_memory_bytes(device->info().memory_bytes);
    entry.set_uuid(device->info().uuid);
  }
  for (const Format& format : kFormats) {
    v1::Format& entry = *info.add_formats();
    entry.set_dtype(ToProto(format.type));
    entry.set_name(format.name);
    entry.set_bits(format.bits);
    entry.set_max_value(ElementToString(format.type, &format.max_code, 0));
    entry.set_has_infinity(format.has_infinity);
    entry.set_has_nan(format.has_nan());
  }
  return info;
}

}  // namespace narrowcast::wire
