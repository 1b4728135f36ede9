#include "narrowcast/proto/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::wire {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

absl::Status ReadPemFile(const std::string& path, std::string& contents) {
  if (path.empty()) return absl::OkStatus();
  const std::ifstream file(path);
  if (!file) {
    return absl::ErrnoToStatus(
        errno, absl::StrCat("cannot read the TLS file ", absl::Utf8SafeCHexEscape(path)));
  }
  contents = (std::ostringstream() << file.rdbuf()).str();
  return absl::OkStatus();
}

Owned<BIO> PemReader(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree};
}

// So that an encrypted key is an error, and not a prompt.
int NoPassword(char* /*password*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::Status NotValid(const std::string& path) {
  return Invalid("the TLS file ", absl::Utf8SafeCHexEscape(path),
                 " is not valid PEM: ", TakeTlsError());
}

// Empty if there is none, or one is damaged or cut short.
std::vector<Owned<X509>> ParseCertificates(const std::string& pem) {
  const Owned<BIO> reader = PemReader(pem);
  std::vector<Owned<X509>> certificates;
  while (X509* const next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  if (!certificates.empty()) ERR_clear_error();
  return certificates;
}

absl::Status UseIdentity(SSL_CTX* context, const TlsFiles::Set& paths, const TlsFiles::Set& pem) {
  const std::vector<Owned<X509>> chain = ParseCertificates(pem.cert);
  if (chain.empty() || SSL_CTX_use_certificate(context, chain.front().get()) != 1) {
    return NotValid(paths.cert);
  }
  for (size_t i = 1; i < chain.size(); ++i) {
    if (SSL_CTX_add1_chain_cert(context, chain[i].get()) != 1) return NotValid(paths.cert);
  }
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(PemReader(pem.key).get(), nullptr, NoPassword, nullptr),
      EVP_PKEY_free);
  if (key == nullptr) return NotValid(paths.key);
  if (X509_check_private_key(chain.front().get(), key.get()) == 1 &&
      SSL_CTX_use_PrivateKey(context, key.get()) == 1) {
    return absl::OkStatus();
  }
  return Invalid("the TLS key ", absl::Utf8SafeCHexEscape(paths.key),
                 " does not belong to the certificate ", absl::Utf8SafeCHexEscape(paths.cert), ": ",
                 TakeTlsError());
}

absl::Status UseAuthorities(SSL_CTX* context, const std::string& path, const std::string& pem) {
  const std::vector<Owned<X509>> authorities = ParseCertificates(pem);
  if (authorities.empty()) return NotValid(path);
  X509_STORE* const store = SSL_CTX_get_cert_store(context);
  for (const Owned<X509>& authority : authorities) {
    if (X509_STORE_add_cert(store, authority.get()) != 1) return NotValid(path);
  }
  // As in gRPC, an intermediate authority is trusted without its root.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return absl::OkStatus();
}

int ChooseHttp2(SSL* /*tls*/, const uint8_t** chosen, uint8_t* chosen_size, const uint8_t* offered,
                unsigned offered_size, void* /*data*/) {
  static constexpr uint8_t kHttp2[] = {2, 'h', '2'};
  const int outcome = SSL_select_next_proto(const_cast<uint8_t**>(chosen), chosen_size, kHttp2,
                                            sizeof(kHttp2), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

// Making it is also how a client's files are checked.
absl::StatusOr<std::shared_ptr<SSL_CTX>> MakeServerContext(const TlsFiles::Set& paths,
                                                           const TlsFiles::Set& pem) {
  const std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  // What HTTP/2 requires (RFC 9113, section 9.2).
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) != 1 ||
      SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") != 1) {
    return absl::InternalError(TakeTlsError());
  }
  SSL_CTX_set_alpn_select_cb(context, ChooseHttp2, nullptr);
  // No session is resumed, so every connection is checked against today's authorities. HTTP/2 has
  // its own framing, so an end with no TLS alert truncates nothing unnoticed.
  SSL_CTX_set_options(context,
                      SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS |
                                SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_read_ahead(context, 1);
  if (!paths.cert.empty()) ABSL_RETURN_IF_ERROR(UseIdentity(context, paths, pem));
  if (!paths.ca.empty()) ABSL_RETURN_IF_ERROR(UseAuthorities(context, paths.ca, pem.ca));
  return owner;
}

}  // namespace

absl::StatusOr<std::shared_ptr<TlsFiles>> TlsFiles::Watch(Set paths, absl::Duration interval,
                                                          OnReload on_reload) {
  if (paths.cert.empty() != paths.key.empty()) {
    return Invalid("a TLS certificate and its key go together");
  }
  std::shared_ptr<TlsFiles> files(new TlsFiles(std::move(paths)));
  ABSL_RETURN_IF_ERROR(files->Reload().status());
  files->reloader_ = std::jthread([self = files.get(), interval, tell = std::move(on_reload)] {
    while (!self->stopping_.WaitForNotificationWithTimeout(interval)) {
      const absl::StatusOr<bool> changed = self->Reload();
      if (tell != nullptr && changed.value_or(true)) tell(changed.status());
    }
  });
  return files;
}

TlsFiles::~TlsFiles() { stopping_.Notify(); }

std::shared_ptr<SSL_CTX> TlsFiles::server_context() const {
  const absl::MutexLock lock(mutex_);
  return context_;
}

absl::StatusOr<bool> TlsFiles::Reload() {
  Set pem;
  ABSL_RETURN_IF_ERROR(ReadPemFile(paths_.cert, pem.cert));
  ABSL_RETURN_IF_ERROR(ReadPemFile(paths_.key, pem.key));
  ABSL_RETURN_IF_ERROR(ReadPemFile(paths_.ca, pem.ca));
  if (pem == contents_ && server_context() != nullptr) return false;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<SSL_CTX> context, MakeServerContext(paths_, pem));
  if (!pem.ca.empty()) ABSL_RETURN_IF_ERROR(provider_->UpdateRoot(pem.ca));
  if (!pem.cert.empty()) {
    using Identity = grpc::experimental::IdentityKeyOrSignerCertPair;
    ABSL_RETURN_IF_ERROR(
        provider_->UpdateIdentityKeyCertPair(std::vector<Identity>{{pem.key, pem.cert}}));
  }
  contents_ = std::move(pem);
  const absl::MutexLock lock(mutex_);
  context_ = std::move(context);
  return true;
}

std::string TakeTlsError() {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "no reason is known" : reason;
}

}  // namespace narrowcast::wire
