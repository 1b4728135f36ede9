// jemalloc's settings. MALLOC_CONF in the environment overrides them.
//
// Each arena keeps its own peak of free pages, and with four the process grew to three times its
// budget. So there is one, with sharded bins and thread caches that hold gRPC's read buffers.
extern "C" {
const char* malloc_conf =
    "narenas:1,bin_shards:1-8192:8,tcache_max:131072,oversize_threshold:0,background_thread:true";
}
