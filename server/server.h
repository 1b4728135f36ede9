// A running server: the gRPC service, its batcher, its health and its metrics. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "narrowcast/engine/devices/device.h"
#include "narrowcast/proto/tls_files.h"
#include "narrowcast/server/options.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace narrowcast::server {

struct Backend;
class Service;

class Server {
 public:
  // A GPU fetches the messages that lie in `receive_memory` by itself.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      Options options, engine::Devices devices,
      std::unique_ptr<engine::SharedMemory> receive_memory = nullptr);
  ~Server();

  // What is served where: "listening", "health" or "metrics", and an address.
  const std::vector<std::pair<std::string, std::string>>& addresses() const { return addresses_; }

  // Not OK once a device is lost. All calls have then been failed, and health has turned.
  absl::Status fault() const;

  // Turns readiness off, and keeps serving.
  void StopBeingReady();
  // Takes no more calls, and returns once those accepted are finished or out of time.
  void Shutdown();

 private:
  Server(Options options, engine::Devices devices,
         std::unique_ptr<engine::SharedMemory> receive_memory);
  absl::Status Open();
  void OnFault(const absl::Status& status);
  absl::Status WatchCertificates();
  void SetReady(bool ready);
  void Sweep();
  void EvictSlowConnections();

  std::unique_ptr<Backend> backend_;
  std::shared_ptr<wire::TlsFiles> tls_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<Service> health_service_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<grpc::Server> health_grpc_;
  std::vector<std::pair<std::string, std::string>> addresses_;

  mutable absl::Mutex mutex_;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);

  absl::Notification stopped_;
  std::thread sweeper_;
};

}  // namespace narrowcast::server
