// Certificates that are read again while the program runs, so that they can be rotated.
#pragma once

#include <grpcpp/security/tls_certificate_provider.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace narrowcast::wire {

using CertificateProvider = std::shared_ptr<grpc::experimental::CertificateProviderInterface>;

// The files are PEM. `cert` and `key` go together; they or `ca` may be empty. Fails if a file
// cannot be used now, which gRPC would otherwise show only as failed handshakes.
absl::StatusOr<CertificateProvider> WatchTlsFiles(const std::string& cert, const std::string& key,
                                                  const std::string& ca,
                                                  absl::Duration reload_interval);

}  // namespace narrowcast::wire
