# Where large buffers live. On Linux they ask for huge pages, which spare most page faults, and most
# TLB misses in a table that is read at random. A mapping also grows without being copied.

cdef extern from *:
    """
    #if defined(__linux__)
    #include <sys/mman.h>
    #define HUGE_PAGE ((size_t) 2 << 20)
    #define is_mapped(capacity) ((capacity) >= HUGE_PAGE)

    static size_t fitting_capacity(size_t size) {
        return size < HUGE_PAGE / 2 ? size : (size + HUGE_PAGE - 1) & ~(HUGE_PAGE - 1);
    }

    static void* reallocate(void* data, size_t before, size_t after) {
        void* mapped;
        if (!is_mapped(after)) return realloc(data, after);
        mapped = is_mapped(before)
            ? mremap(data, before, after, MREMAP_MAYMOVE)
            : mmap(NULL, after, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) return NULL;
        madvise(mapped, after, MADV_HUGEPAGE);
        if (data && !is_mapped(before)) {
            memcpy(mapped, data, before);
            free(data);
        }
        return mapped;
    }

    static void deallocate(void* data, size_t capacity) {
        if (is_mapped(capacity)) munmap(data, capacity); else free(data);
    }
    #else
    #define fitting_capacity(size) (size)
    #define reallocate(data, before, after) realloc(data, after)
    #define deallocate(data, capacity) free(data)
    #endif
    """
    size_t fitting_capacity(size_t size) noexcept
    void* reallocate(void* data, size_t before, size_t after) noexcept
    void deallocate(void* data, size_t capacity) noexcept
