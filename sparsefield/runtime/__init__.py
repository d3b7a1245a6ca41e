"""Running compiled code: the cache, the loader, the thread pool and CUDA launches."""
