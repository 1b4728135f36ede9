// What the process may use, by its cgroup and its CPU affinity.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace narrowcast {

// `root` stands for "/". Both cgroup versions are read, and the tightest ancestor counts.
std::optional<int64_t> MemoryLimit(const std::filesystem::path& root = "/");
int UsableCores(const std::filesystem::path& root = "/");

int64_t OpenFileLimit();
// To its hard limit. Container runtimes often set a soft one of 1024.
void RaiseOpenFileLimit();

// The cgroup's limit, or else the machine's memory.
int64_t UsableMemory();
int64_t ResidentBytes();

}  // namespace narrowcast
