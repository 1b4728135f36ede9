// Certificates that are read again while the program runs, so that they can be rotated.
// Thread-safe.
//
// The files of a rotation never change at the same instant. So what is read replaces what is in use
// only if all of it is valid, and the key belongs to the certificate.
#pragma once

#include <grpcpp/security/tls_certificate_provider.h>
#include <openssl/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace narrowcast::wire {

class TlsFiles {
 public:
  // Paths of PEM files, or what those hold. `cert` and `key` go together; they or `ca` may be
  // empty.
  struct Set {
    std::string cert;
    std::string key;
    std::string ca;

    friend bool operator==(const Set&, const Set&) = default;
  };
  // Told of each reload that changed something or failed.
  using OnReload = std::function<void(const absl::Status&)>;

  // Fails if the files cannot be used now.
  static absl::StatusOr<std::shared_ptr<TlsFiles>> Watch(Set paths, absl::Duration interval,
                                                         OnReload on_reload = nullptr);
  ~TlsFiles();
  TlsFiles(const TlsFiles&) = delete;
  TlsFiles& operator=(const TlsFiles&) = delete;

  // For gRPC's own TLS. It follows the files for as long as this object lives.
  std::shared_ptr<grpc::experimental::CertificateProviderInterface> provider() const {
    return provider_;
  }
  // For accepting one HTTP/2 connection. With a `ca`, it demands a certificate of the client.
  std::shared_ptr<SSL_CTX> server_context() const;

 private:
  explicit TlsFiles(Set paths) : paths_(std::move(paths)) {}

  // Returns whether the files have changed.
  absl::StatusOr<bool> Reload();

  const Set paths_;
  Set contents_;  // Only one thread at a time reloads.
  const std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_ =
      std::make_shared<grpc::experimental::InMemoryCertificateProvider>();

  mutable absl::Mutex mutex_;
  std::shared_ptr<SSL_CTX> context_ ABSL_GUARDED_BY(mutex_);

  absl::Notification stopping_;
  std::jthread reloader_;
};

// Describes this thread's last OpenSSL error, and forgets them all.
std::string TakeTlsError();

}  // namespace narrowcast::wire
