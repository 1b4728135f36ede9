// Preloaded into the CLI. With KILL_AT="rename 3", it is killed just before its third rename.
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace {

template <typename Result, typename... Arguments>
Result Intercept(const char* name, Arguments... arguments) {
  static std::atomic<int64_t> calls = 0;
  const std::string_view setting = std::getenv("KILL_AT");
  const std::string_view count = setting.substr(setting.find(' '));
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it ends where the variable does.
  if (setting.starts_with(name) && ++calls >= std::strtol(count.data(), nullptr, 10))
    raise(SIGKILL);
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return Intercept<ssize_t>("pwrite", file, data, size, offset);
}
int fdatasync(int file) { return Intercept<int>("fdatasync", file); }
int rename(const char* from, const char* to) { return Intercept<int>("rename", from, to); }
}
