#include "narrowcast/wire/tls_files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/escaping.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::wire {

absl::StatusOr<CertificateProvider> WatchTlsFiles(const std::string& cert, const std::string& key,
                                                  const std::string& ca,
                                                  absl::Duration reload_interval) {
  if (cert.empty() != key.empty()) return Invalid("a TLS certificate and its key go together");
  for (const std::string& path : {cert, key, ca}) {
    if (!path.empty() && access(path.c_str(), R_OK) != 0) {
      return absl::ErrnoToStatus(
          errno, absl::StrCat("cannot read the TLS file ", absl::Utf8SafeCHexEscape(path)));
    }
  }
  const auto provider = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      key, cert, ca, std::max<int64_t>(1, absl::ToInt64Seconds(reload_interval)));
  NARROWCAST_RETURN_IF_ERROR(
      Prefixed(provider->ValidateCredentials(), "the TLS files are not valid PEM: "));
  return provider;
}

}  // namespace narrowcast::wire
