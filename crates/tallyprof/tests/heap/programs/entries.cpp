// Calls every entry of one allocator, each from a function of its own. Each `hundred_` function allocates 100 bytes in
// one block, each `resized_` one 100 and then 200, and none of them leaks.
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

void *volatile block;
int scenes;

#define SCENE(name, ...)                                                                                               \
    extern "C" __attribute__((noipa, constructor)) void name() {                                                       \
        void *p = nullptr;                                                                                             \
        __VA_ARGS__;                                                                                                   \
        block = nullptr, scenes++;                                                                                     \
    }
#define PAIR(free, get, ...) SCENE(hundred_##get, p = get(__VA_ARGS__), FREE_##free)
#define FREES(get, free, ...) SCENE(hundred_##free, p = get, free(__VA_ARGS__))
#define RESIZE(free, get, resize, ...) SCENE(resized_##resize, p = get, p = resize(__VA_ARGS__), FREE_##free)

#if defined MIMALLOC
#include <mimalloc.h>
#define FREE_mi mi_free(p)
#define HEAP mi_heap_get_default()
#define GETS(name, ...) PAIR(mi, mi_##name, __VA_ARGS__) PAIR(mi, mi_heap_##name, HEAP, __VA_ARGS__)
#define GROWS(name, ...)                                                                                               \
    RESIZE(mi, mi_malloc(100), mi_##name, p, __VA_ARGS__) RESIZE(mi, mi_malloc(100), mi_heap_##name, HEAP, p, __VA_ARGS__)
#define TEN "123456789/"
#define TEXT TEN TEN TEN TEN TEN TEN TEN TEN TEN "123456789"
GETS(malloc, 100) GETS(zalloc, 100) GETS(calloc, 4, 25) GETS(mallocn, 4, 25) GETS(malloc_small, 100)
GETS(malloc_aligned, 100, 64) GETS(zalloc_aligned, 100, 64) GETS(calloc_aligned, 4, 25, 64)
GETS(malloc_aligned_at, 100, 64, 8) GETS(zalloc_aligned_at, 100, 64, 8) GETS(calloc_aligned_at, 4, 25, 64, 8)
GETS(strdup, TEXT) GETS(strndup, TEXT TEN, 99)
GROWS(realloc, 200) GROWS(reallocf, 200) GROWS(rezalloc, 200) GROWS(reallocn, 8, 25) GROWS(recalloc, 8, 25)
GROWS(realloc_aligned, 200, 64) GROWS(rezalloc_aligned, 200, 64) GROWS(recalloc_aligned, 8, 25, 64)
GROWS(realloc_aligned_at, 200, 64, 8) GROWS(rezalloc_aligned_at, 200, 64, 8) GROWS(recalloc_aligned_at, 8, 25, 64, 8)
PAIR(mi, mi_zalloc_small, 100) PAIR(mi, mi_memalign, 64, 100) PAIR(mi, mi_aligned_alloc, 4, 100) PAIR(mi, mi_valloc, 100)
PAIR(mi, mi_pvalloc, 100) PAIR(mi, mi_new, 100) PAIR(mi, mi_new_nothrow, 100) PAIR(mi, mi_new_n, 4, 25)
PAIR(mi, mi_new_aligned, 100, 64) PAIR(mi, mi_new_aligned_nothrow, 100, 64) PAIR(mi, mi_heap_alloc_new, HEAP, 100)
PAIR(mi, mi_heap_alloc_new_n, HEAP, 4, 25) PAIR(mi, mi_mbsdup, (const unsigned char *)TEXT)
PAIR(mi, mi_wcsdup, (const unsigned short *)u"\u0100" TEN TEN TEN TEN "12345678")
RESIZE(mi, mi_malloc(100), mi_new_realloc, p, 200) RESIZE(mi, mi_malloc(100), mi_new_reallocn, p, 8, 25)
RESIZE(mi, mi_malloc(100), mi_reallocarray, p, 8, 25) RESIZE(mi, mi_malloc(100), mi_aligned_recalloc, p, 8, 25, 64)
RESIZE(mi, mi_malloc(100), mi_aligned_offset_recalloc, p, 8, 25, 64, 8)
FREES(mi_malloc(100), mi_cfree, p) FREES(mi_malloc(100), mi_free_size, p, 100)
FREES(mi_malloc(100), mi_free_aligned, p, 4) FREES(mi_malloc(100), mi_free_size_aligned, p, 100, 4)
SCENE(hundred_posix, (void)!mi_posix_memalign(&p, 64, 100), FREE_mi)
SCENE(hundred_dupenv, char *text; mi_dupenv_s(&text, nullptr, "HUNDRED"), p = text, FREE_mi)
SCENE(hundred_failing, p = mi_reallocf(mi_malloc(100), -4096ul))
SCENE(resized_reallocarr, p = mi_malloc(100), (void)!mi_reallocarr(&p, 8, 25), FREE_mi)
SCENE(resized_expand, p = mi_malloc(200), (void)!mi_expand(p, 5000), (void)!mi_expand(p, 100), FREE_mi)
SCENE(paths, char buffer[4096]; mi_realpath("/", buffer), p = mi_realpath("/", nullptr), FREE_mi)
SCENE(hundred_destroyed, mi_heap_t *heap = mi_heap_new(); p = mi_heap_malloc(heap, 100), mi_heap_destroy(heap))
SCENE(resized_in_default_heap, mi_heap_t *heap = mi_heap_new(), *old = mi_heap_set_default(heap);
      p = mi_realloc(mi_malloc(100), 200), mi_heap_set_default(old), mi_heap_destroy(heap))
SCENE(hundred_outliving, mi_heap_t *heap = mi_heap_new(); p = mi_heap_malloc(heap, 100), mi_heap_delete(heap),
      mi_heap_destroy(mi_heap_new()), FREE_mi)

#elif defined JEMALLOC
#include <jemalloc/jemalloc.h>
#define FREE_je dallocx(p, 0)
PAIR(je, mallocx, 100, MALLOCX_ZERO) RESIZE(je, mallocx(100, 0), rallocx, p, 200, 0)
FREES(mallocx(100, 0), sdallocx, p, 100, 0)
SCENE(resized_in_place, p = mallocx(100, 0), xallocx(p, 5000, 0, 0), FREE_je, p = mallocx(200, 0), FREE_je)
SCENE(widened, p = mallocx(100, 0), xallocx(p, 104, 4, 0), FREE_je)

#elif defined TCMALLOC
#include <gperftools/tcmalloc.h>
#define FREE_tc tc_free(p)
#define WIDE std::align_val_t(64)
#define OPERATORS(get, free)                                                                                           \
    PAIR(tc, get, 100) PAIR(tc, get##_nothrow, 100, std::nothrow) PAIR(tc, get##_aligned, 100, WIDE)                   \
    PAIR(tc, get##_aligned_nothrow, 100, WIDE, std::nothrow) FREES(get(100), free, p)                                  \
    FREES(get(100), free##_sized, p, 100) FREES(get(100), free##_nothrow, p, std::nothrow)                             \
    FREES(get##_aligned(100, WIDE), free##_aligned, p, WIDE)                                                           \
    FREES(get##_aligned(100, WIDE), free##_sized_aligned, p, 100, WIDE)                                                \
    FREES(get##_aligned(100, WIDE), free##_aligned_nothrow, p, WIDE, std::nothrow)
OPERATORS(tc_new, tc_delete) OPERATORS(tc_newarray, tc_deletearray)
PAIR(tc, tc_malloc, 100) PAIR(tc, tc_malloc_skip_new_handler, 100) PAIR(tc, tc_calloc, 4, 25)
PAIR(tc, tc_memalign, 64, 100) PAIR(tc, tc_valloc, 100) PAIR(tc, tc_pvalloc, 100)
RESIZE(tc, tc_malloc(100), tc_realloc, p, 200)
FREES(tc_malloc(100), tc_cfree, p) FREES(tc_malloc(100), tc_free_sized, p, 100)
SCENE(hundred_posix, tc_posix_memalign(&p, 64, 100), FREE_tc)
#endif

int main(int argc, char **) {
#ifdef JEMALLOC
    if (argc > 1) {
        unsigned arena;
        size_t size = sizeof arena;
        mallctl("arenas.create", &arena, &size, nullptr, 0);
        block = mallocx(100, MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE), block = nullptr;
        mallctl(("arena." + std::to_string(arena) + ".reset").c_str(), nullptr, nullptr, nullptr, 0);
    }
#endif
    printf("%d", scenes);
}
